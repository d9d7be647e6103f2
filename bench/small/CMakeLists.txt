# Its baseline is compiled for the CPU that builds it, so it is built only on request.
contraflow_add_program(contraflow_small_bench SOURCES main.cc OPTIONS ${CONTRAFLOW_O2}
                       LIBRARIES contraflow::precompiled)
add_library(contraflow_plain_loops OBJECT plain_loops.cc)
target_include_directories(contraflow_plain_loops PRIVATE "${PROJECT_SOURCE_DIR}")
target_compile_features(contraflow_plain_loops PRIVATE cxx_std_20)
if(NOT MSVC)
  target_compile_options(contraflow_plain_loops PRIVATE -O3 -march=native)
endif()
target_link_libraries(contraflow_small_bench PRIVATE contraflow_plain_loops)
set_target_properties(contraflow_plain_loops contraflow_small_bench PROPERTIES EXCLUDE_FROM_ALL ON)
if(NOT CONTRAFLOW_TESTS)
  set_target_properties(contraflow_small_bench_objects PROPERTIES EXCLUDE_FROM_ALL ON)
endif()
