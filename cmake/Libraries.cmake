# The targets that users link: contraflow::contraflow, and one for each component.

function(contraflow_add_library name)
  add_library(contraflow_${name} ${ARGN})
  add_library(contraflow::${name} ALIAS contraflow_${name})
  set_target_properties(contraflow_${name} PROPERTIES EXPORT_NAME ${name})
  set(CONTRAFLOW_LIBRARIES ${CONTRAFLOW_LIBRARIES} ${name} PARENT_SCOPE)
endfunction()

contraflow_add_library(contraflow INTERFACE)
target_compile_features(contraflow_contraflow INTERFACE cxx_std_20)
target_include_directories(contraflow_contraflow INTERFACE
  "$<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/include>"
  "$<INSTALL_INTERFACE:${CMAKE_INSTALL_INCLUDEDIR}>")
target_link_libraries(contraflow_contraflow INTERFACE hwy::hwy Threads::Threads)
target_compile_options(contraflow_contraflow INTERFACE
  "$<$<COMPILE_LANG_AND_ID:CXX,MSVC>:/bigobj;/permissive-;/Zc:preprocessor;/utf-8>")
if(MINGW AND CMAKE_CXX_COMPILER_ID STREQUAL "GNU")
  # GCC does not align Windows' stack for the wide vectors that it keeps there.
  target_compile_options(contraflow_contraflow INTERFACE -Wa,-mbig-obj -Wa,-muse-unaligned-vector-move)
endif()
if(CONTRAFLOW_ALLOW_UNTESTED_HIGHWAY)
  target_compile_definitions(contraflow_contraflow INTERFACE CONTRAFLOW_ALLOW_UNTESTED_HIGHWAY)
endif()

contraflow_add_library(precompiled STATIC include/contraflow/simd/precompiled.cc)
target_link_libraries(contraflow_precompiled PUBLIC contraflow::contraflow)
target_compile_definitions(contraflow_precompiled PUBLIC CONTRAFLOW_PRECOMPILED)
# Optimised in every configuration: a host that is being debugged still wants fast kernels.
# MSVC cannot combine that with the checks of its Debug configuration.
target_compile_options(contraflow_precompiled PRIVATE $<$<NOT:$<BOOL:${MSVC}>>:-O2>
                       ${CONTRAFLOW_DETAIL_KERNEL_OPTIONS})
set_target_properties(contraflow_precompiled PROPERTIES POSITION_INDEPENDENT_CODE ON)
if(CONTRAFLOW_TARGETS STREQUAL "all")
  target_compile_definitions(contraflow_precompiled PRIVATE
    CONTRAFLOW_TARGETS=HWY_TARGETS CONTRAFLOW_DETAIL_EMULATE_BF16_DOT)
elseif(CONTRAFLOW_TARGETS)
  # Each target is one bit, and a sum needs no quoting in any shell.
  list(JOIN CONTRAFLOW_TARGETS "+HWY_" bits)
  target_compile_definitions(contraflow_precompiled PRIVATE "CONTRAFLOW_TARGETS=HWY_${bits}")
endif()
if(NOT CONTRAFLOW_INSTALL)
  set_target_properties(contraflow_precompiled PROPERTIES EXCLUDE_FROM_ALL ON)
endif()

contraflow_add_library(testing INTERFACE)
target_link_libraries(contraflow_testing INTERFACE contraflow::contraflow)

if(CONTRAFLOW_IO)
  contraflow_add_library(io INTERFACE)
  target_link_libraries(contraflow_io INTERFACE contraflow::contraflow
    nlohmann_json::nlohmann_json contraflow::detail::pcre2 contraflow::detail::utf8proc)
  if(TARGET ZLIB::ZLIB)
    target_link_libraries(contraflow_io INTERFACE ZLIB::ZLIB)
    target_compile_definitions(contraflow_io INTERFACE CONTRAFLOW_ZLIB)
  endif()
endif()

if(CONTRAFLOW_MATRIX_LIBRARIES AND ContraflowDnnl_FOUND)
  contraflow_add_library(onednn INTERFACE)
  target_link_libraries(contraflow_onednn INTERFACE contraflow::contraflow contraflow::detail::dnnl)
endif()

if(CONTRAFLOW_MATRIX_LIBRARIES AND ContraflowCblas_FOUND)
  contraflow_add_library(cblas INTERFACE)
  target_link_libraries(contraflow_cblas INTERFACE contraflow::contraflow contraflow::detail::cblas)
endif()

if(CONTRAFLOW_MPI)
  contraflow_add_library(mpi INTERFACE)
  target_link_libraries(contraflow_mpi INTERFACE contraflow::contraflow MPI::MPI_CXX)
endif()
