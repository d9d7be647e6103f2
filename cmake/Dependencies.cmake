# Everything that the build needs, with the least version and the release to fetch.

include("${CMAKE_CURRENT_LIST_DIR}/Require.cmake")

find_package(Threads REQUIRED)

option(CONTRAFLOW_ALLOW_UNTESTED_HIGHWAY "Accept a Highway that is newer than those tested" OFF)
# simd/build_kernels.h refuses versions outside this range, and says why.
set(highway_version 1.2.0...<1.5)
if(CONTRAFLOW_ALLOW_UNTESTED_HIGHWAY)
  set(highway_version 1.2.0)
endif()
contraflow_require(hwy hwy::hwy VERSION ${highway_version}
  ADVICE "CONTRAFLOW_ALLOW_UNTESTED_HIGHWAY=ON accepts a later version."
  INTO "${CONTRAFLOW_BUNDLED}" CONDA libhwy=1.4.0
  URL https://github.com/google/highway/archive/refs/tags/1.4.0.tar.gz
  SHA256 e72241ac9524bb653ae52ced768b508045d4438726a303f10181a38f764a453c
  OPTIONS -DHWY_ENABLE_TESTS=OFF -DHWY_ENABLE_EXAMPLES=OFF)

if((CONTRAFLOW_COMMAND OR CONTRAFLOW_BENCHMARKS) AND NOT CONTRAFLOW_IO)
  message(FATAL_ERROR "CONTRAFLOW_COMMAND and CONTRAFLOW_BENCHMARKS need CONTRAFLOW_IO=ON.")
endif()

if(CONTRAFLOW_PYTHON AND NOT CONTRAFLOW_COMMAND)
  message(FATAL_ERROR "CONTRAFLOW_PYTHON needs CONTRAFLOW_COMMAND=ON.")
endif()

if(CONTRAFLOW_IO)
  contraflow_require(nlohmann_json nlohmann_json::nlohmann_json VERSION 3.11
    INTO "${CONTRAFLOW_BUNDLED}" CONDA nlohmann_json=3.12
    URL https://github.com/nlohmann/json/releases/download/v3.11.3/json.tar.xz
    SHA256 d6c65aca6b1ed68e7a182f4757257b107ae403032760ed6ef121c9d55e81757d
    OPTIONS -DJSON_BuildTests=OFF)
  contraflow_require(ContraflowPcre2 contraflow::detail::pcre2 VERSION 10.40
    INTO "${CONTRAFLOW_BUNDLED}" CONDA "pcre2>=10.40,<11"
    URL https://github.com/PCRE2Project/pcre2/releases/download/pcre2-10.44/pcre2-10.44.tar.bz2
    SHA256 d34f02e113cf7193a1ebf2770d3ac527088d485d4e047ed10e5d217c6ef5de96
    OPTIONS -DPCRE2_SUPPORT_JIT=ON -DPCRE2_STATIC_PIC=ON -DPCRE2_BUILD_TESTS=OFF
            -DPCRE2_BUILD_PCRE2GREP=OFF)
  contraflow_require(ContraflowUtf8proc contraflow::detail::utf8proc
    INTO "${CONTRAFLOW_BUNDLED}" CONDA libutf8proc=2
    URL https://github.com/JuliaStrings/utf8proc/archive/refs/tags/v2.9.0.tar.gz
    SHA256 18c1626e9fc5a2e192311e36b3010bfc698078f692888940f1fa150547abb0c1)
  # Only gzip data needs it, so a project that may not download can do without.
  if(CONTRAFLOW_DOWNLOAD)
    contraflow_require(ZLIB ZLIB::ZLIB INTO "${CONTRAFLOW_BUNDLED}" CONDA zlib=1 libzlib=1
      URL https://github.com/madler/zlib/releases/download/v1.3.1/zlib-1.3.1.tar.gz
      SHA256 9a93b2b7dfdac77ceba5a558a580e74667dd6fede4585b91eefb60f03b72df23
      OPTIONS -DZLIB_BUILD_EXAMPLES=OFF)
  else()
    find_package(ZLIB QUIET GLOBAL)
  endif()
endif()

if(CONTRAFLOW_MPI)
  find_package(MPI REQUIRED COMPONENTS CXX GLOBAL)
endif()

# These are never fetched.
if(CONTRAFLOW_MATRIX_LIBRARIES)
  find_package(ContraflowDnnl QUIET GLOBAL)
  find_package(ContraflowCblas QUIET GLOBAL)
endif()

if(CONTRAFLOW_COMMAND)
  contraflow_require(CLI11 CLI11::CLI11 VERSION 2.1 INTO "${CONTRAFLOW_PRIVATE}/cli11" CONDA cli11=2
    URL https://github.com/CLIUtils/CLI11/archive/refs/tags/v2.4.2.tar.gz
    SHA256 f2d893a65c3b1324c50d4e682c0cdc021dd0477ae2c048544f39eed6654b699a
    OPTIONS -DCLI11_BUILD_TESTS=OFF -DCLI11_BUILD_EXAMPLES=OFF -DCLI11_BUILD_DOCS=OFF)
endif()

# conda-forge builds C++ libraries against its own libstdc++, which may be newer than the system's.
function(contraflow_use_own_runtime target prefix)
  if(EXISTS "${prefix}/lib/libstdc++.so.6")
    target_link_libraries(${target} INTERFACE "${prefix}/lib/libstdc++.so.6")
  endif()
endfunction()

if(CONTRAFLOW_BENCHMARKS)
  contraflow_require(benchmark benchmark::benchmark VERSION 1.7
    INTO "${CONTRAFLOW_PRIVATE}/benchmark" CONDA benchmark=1
    URL https://github.com/google/benchmark/archive/refs/tags/v1.9.1.tar.gz
    SHA256 32131c08ee31eeff2c8968d7e874f3cb648034377dfc32a4c377fa8796d84981
    OPTIONS -DBENCHMARK_ENABLE_TESTING=OFF -DBENCHMARK_ENABLE_WERROR=OFF)
  contraflow_use_own_runtime(benchmark::benchmark "${CONTRAFLOW_PRIVATE}/benchmark")
endif()

if(CONTRAFLOW_TESTS)
  contraflow_require(GTest GTest::gtest_main VERSION 1.12
    INTO "${CONTRAFLOW_PRIVATE}/gtest" CONDA gtest=1
    URL https://github.com/google/googletest/archive/refs/tags/v1.15.2.tar.gz
    SHA256 7b42b4d6ed48810c5362c265a17faebe90dc2373c885e5216439d37927f02926)
  contraflow_use_own_runtime(GTest::gtest_main "${CONTRAFLOW_PRIVATE}/gtest")
endif()
