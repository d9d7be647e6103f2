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
if(CONTRAFLOW_ALLOW_UNTESTED_HIGHWAY)
  target_compile_definitions(contraflow_contraflow INTERFACE CONTRAFLOW_ALLOW_UNTESTED_HIGHWAY)
endif()

contraflow_add_library(precompiled STATIC include/contraflow/simd/precompiled.cc)
target_link_libraries(contraflow_precompiled PUBLIC contraflow::contraflow)
target_compile_definitions(contraflow_precompiled PUBLIC CONTRAFLOW_PRECOMPILED)
# Optimised in every configuration: a host that is being debugged still wants fast kernels.
target_compile_options(contraflow_precompiled PRIVATE -O2 ${CONTRAFLOW_DETAIL_KERNEL_OPTIONS})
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

if(CONTRAFLOW_MPI)
  contraflow_add_library(mpi INTERFACE)
  target_link_libraries(contraflow_mpi INTERFACE contraflow::contraflow MPI::MPI_CXX)
endif()
