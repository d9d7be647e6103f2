# Finds a dependency: an installed package first, else a copy put into the build folder.

# What the library links is kept apart from what only our programs need, because it is installed
# with the library.
set(CONTRAFLOW_BUNDLED "${PROJECT_BINARY_DIR}/deps/bundled")
set(CONTRAFLOW_PRIVATE "${PROJECT_BINARY_DIR}/deps/private")

function(contraflow_run)
  execute_process(COMMAND ${ARGN} RESULT_VARIABLE failed OUTPUT_VARIABLE log ERROR_VARIABLE log)
  if(failed)
    list(JOIN ARGN " " command)
    message(FATAL_ERROR "This command failed: ${command}\n${log}")
  endif()
endfunction()

function(contraflow_get_from_conda prefix packages)
  set(action create)
  if(EXISTS "${prefix}/conda-meta")
    set(action install)
  endif()
  # Bundled libraries run on the system's C++ runtime; conda-forge's would shadow it.
  if(prefix STREQUAL CONTRAFLOW_BUNDLED)
    list(APPEND action --no-deps)
  endif()
  contraflow_run("${CONTRAFLOW_MICROMAMBA}" ${action} --yes --prefix "${prefix}"
                 --override-channels --channel conda-forge ${packages})
endfunction()

function(contraflow_get_from_source prefix name url sha256)
  set(work "${PROJECT_BINARY_DIR}/deps/source/${name}")
  file(DOWNLOAD "${url}" "${work}/archive" EXPECTED_HASH SHA256=${sha256} TLS_VERIFY ON)
  file(ARCHIVE_EXTRACT INPUT "${work}/archive" DESTINATION "${work}/unpacked")
  file(GLOB source "${work}/unpacked/*")
  contraflow_run("${CMAKE_COMMAND}" -S "${source}" -B "${work}/build" -G "${CMAKE_GENERATOR}"
                 "-DCMAKE_CXX_COMPILER=${CMAKE_CXX_COMPILER}"
                 "-DCMAKE_TOOLCHAIN_FILE=${CMAKE_TOOLCHAIN_FILE}"
                 "-DCMAKE_INSTALL_PREFIX=${prefix}" -DCMAKE_INSTALL_LIBDIR=lib
                 -DCMAKE_BUILD_TYPE=Release -DCMAKE_POSITION_INDEPENDENT_CODE=ON
                 -DCMAKE_POLICY_VERSION_MINIMUM=3.5 -DBUILD_TESTING=OFF ${ARGN})
  contraflow_run("${CMAKE_COMMAND}" --build "${work}/build" --config Release --target install)
endfunction()

# Makes `target` exist. The arguments after it say where the package comes from if it is missing.
# VERSION is the least one, or a range.
function(contraflow_require name target)
  cmake_parse_arguments(PARSE_ARGV 2 arg "" "VERSION;ADVICE;INTO;URL;SHA256" "CONDA;OPTIONS")
  if(TARGET ${target})
    return()
  endif()
  list(APPEND CMAKE_PREFIX_PATH "${arg_INTO}")
  list(APPEND CMAKE_FIND_ROOT_PATH "${arg_INTO}")
  set(fetched "${PROJECT_BINARY_DIR}/deps/${name}.fetched")
  set(shipped OFF)
  if(CONTRAFLOW_BUNDLE AND arg_INTO STREQUAL CONTRAFLOW_BUNDLED)
    set(shipped ON)
    list(PREPEND CMAKE_PREFIX_PATH "${arg_INTO}")
  endif()
  if(NOT shipped OR EXISTS "${fetched}")
    find_package(${name} ${arg_VERSION} QUIET GLOBAL)
  endif()
  if(TARGET ${target})
    return()
  endif()

  if(NOT CONTRAFLOW_DOWNLOAD)
    message(FATAL_ERROR "Contraflow needs ${name} ${arg_VERSION}. Install it and add its prefix to "
                        "CMAKE_PREFIX_PATH, or set CONTRAFLOW_DOWNLOAD=ON to have it fetched. "
                        "${arg_ADVICE}")
  endif()
  # CMake remembers a folder's files until its time changes, and counts that in whole seconds.
  contraflow_run("${CMAKE_COMMAND}" -E sleep 1)
  find_program(CONTRAFLOW_MICROMAMBA micromamba)
  if(CONTRAFLOW_MICROMAMBA AND NOT CMAKE_CROSSCOMPILING)
    message(STATUS "Getting ${arg_CONDA} from conda-forge")
    contraflow_get_from_conda("${arg_INTO}" "${arg_CONDA}")
  else()
    message(STATUS "Building ${arg_URL}")
    contraflow_get_from_source("${arg_INTO}" ${name} "${arg_URL}" ${arg_SHA256} ${arg_OPTIONS})
  endif()
  find_package(${name} ${arg_VERSION} REQUIRED GLOBAL)
  file(TOUCH "${fetched}")
endfunction()
