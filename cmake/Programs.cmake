# How our own programs are built. Most of the time goes into headers, so the sources of a program
# are compiled as one file, and as an object library that need not wait for the kernels.

# A release's programs spend their time in the kernels, so less than -O3 does for the rest.
if(NOT MSVC)
  set(CONTRAFLOW_O0 -O0)
  set(CONTRAFLOW_O1 $<$<CONFIG:Release>:-O1>)
  set(CONTRAFLOW_O2 $<$<CONFIG:Release>:-O2>)
endif()

# The list of the matrix libraries that were found, for the command, the benchmarks and the tests.
if(CONTRAFLOW_COMMAND OR CONTRAFLOW_BENCHMARKS OR CONTRAFLOW_TESTS)
  add_library(contraflow_matrix_libraries STATIC EXCLUDE_FROM_ALL apps/trainer/matrix_libraries.cc)
  target_include_directories(contraflow_matrix_libraries PRIVATE "${PROJECT_SOURCE_DIR}")
  target_link_libraries(contraflow_matrix_libraries PRIVATE contraflow::contraflow)
  foreach(library onednn cblas)
    if(TARGET contraflow::${library})
      string(TOUPPER ${library} macro)
      target_link_libraries(contraflow_matrix_libraries PRIVATE contraflow::${library})
      target_compile_definitions(contraflow_matrix_libraries PRIVATE CONTRAFLOW_WITH_${macro})
      list(APPEND CONTRAFLOW_FOUND_MATRIX_LIBRARIES ${library})
    endif()
  endforeach()
endif()

function(contraflow_add_program name)
  cmake_parse_arguments(PARSE_ARGV 1 arg "" "" "SOURCES;LIBRARIES;OPTIONS")
  add_library(${name}_objects OBJECT ${arg_SOURCES})
  set_target_properties(${name}_objects PROPERTIES
                        UNITY_BUILD ON UNITY_BUILD_BATCH_SIZE 0 OPTIMIZE_DEPENDENCIES ON)
  target_include_directories(${name}_objects PRIVATE "${PROJECT_SOURCE_DIR}")
  target_compile_options(${name}_objects PRIVATE ${arg_OPTIONS})
  target_link_libraries(${name}_objects PUBLIC ${arg_LIBRARIES})
  add_executable(${name})
  target_link_libraries(${name} PRIVATE ${name}_objects)
endfunction()
