# The tests of a folder make one program, but for the files whose names ask for their own.

# The kernels under test are precompiled, so the tests themselves are built for a short compile.
add_compile_options(${CONTRAFLOW_O1})
set(io $<TARGET_NAME_IF_EXISTS:contraflow::io>)

function(contraflow_add_test name)
  set(libraries contraflow::testing ${io} GTest::gtest_main)
  set(command ${name})
  set(environment GTEST_BRIEF=1)
  if(NOT name MATCHES header_only)
    list(APPEND libraries contraflow::precompiled)
  endif()
  if(name STREQUAL "core_test")
    list(APPEND libraries $<TARGET_NAME_IF_EXISTS:hwy::hwy_contrib>)  # for a host's thread pool
  endif()
  if(name MATCHES mpi_test)
    list(APPEND libraries contraflow::mpi)
    set(command "${MPIEXEC_EXECUTABLE}" ${MPIEXEC_NUMPROC_FLAG} 2 $<TARGET_FILE:${name}>)
    list(APPEND environment OMPI_ALLOW_RUN_AS_ROOT=1 OMPI_ALLOW_RUN_AS_ROOT_CONFIRM=1
                            OMPI_MCA_rmaps_base_oversubscribe=1)
  endif()
  contraflow_add_program(${name} SOURCES ${ARGN} LIBRARIES ${libraries}
                         OPTIONS $<$<STREQUAL:${name},released_test>:${CONTRAFLOW_O0}>)
  add_test(NAME ${name} COMMAND ${command} WORKING_DIRECTORY "${PROJECT_SOURCE_DIR}")
  set_tests_properties(${name} PROPERTIES ENVIRONMENT "${environment}")
endfunction()

file(GLOB test_files CONFIGURE_DEPENDS RELATIVE "${CMAKE_CURRENT_SOURCE_DIR}" */*_test.cc)
if(NOT CONTRAFLOW_IO)
  list(FILTER test_files EXCLUDE REGEX "^(io|released)/")
endif()
if(NOT CONTRAFLOW_MPI)
  list(FILTER test_files EXCLUDE REGEX "mpi_test")
endif()
foreach(file IN LISTS test_files)
  if(file MATCHES "(header_only|allocation|mpi)_test")
    string(REGEX REPLACE "/(.*)[.]cc" "_\\1" program "${file}")
  else()
    string(REGEX REPLACE "/.*" "_test" program "${file}")
  endif()
  list(APPEND programs ${program})
  list(APPEND ${program}_sources "${file}")
endforeach()
list(REMOVE_DUPLICATES programs)
foreach(program IN LISTS programs)
  contraflow_add_test(${program} ${${program}_sources})
endforeach()

# The same op and model tests run on each matrix library.
foreach(library IN LISTS CONTRAFLOW_FOUND_MATRIX_LIBRARIES)
  contraflow_add_program(ops_test_on_${library} SOURCES support/use_matrix_library.cc
    LIBRARIES contraflow_matrix_libraries ops_test_objects OPTIONS -DCONTRAFLOW_TESTED="${library}")
  target_link_libraries(ops_test_on_${library} PRIVATE ops_test_objects)
  add_executable(model_test_on_${library} $<TARGET_OBJECTS:ops_test_on_${library}_objects>)
  target_link_libraries(model_test_on_${library} PRIVATE model_test_objects contraflow_matrix_libraries)
  foreach(name ops_test_on_${library} model_test_on_${library})
    add_test(NAME ${name} COMMAND ${name} WORKING_DIRECTORY "${PROJECT_SOURCE_DIR}")
    set_tests_properties(${name} PROPERTIES ENVIRONMENT GTEST_BRIEF=1)
  endforeach()
endforeach()

# Each example is a test, and each tool serves the tests in python/.
if(CONTRAFLOW_IO)
  file(GLOB small_programs CONFIGURE_DEPENDS ../examples/*.cc tools/*.cc)
  foreach(file IN LISTS small_programs)
    cmake_path(GET file STEM name)
    contraflow_add_program(${name} SOURCES "${file}" LIBRARIES contraflow::precompiled ${io})
    if(NOT file MATCHES "/tools/[^/]*$")
      add_test(NAME example_${name} COMMAND ${name} WORKING_DIRECTORY "${PROJECT_SOURCE_DIR}")
    endif()
  endforeach()
endif()

# The tests in python/ run it.
if(CONTRAFLOW_PYTHON)
  add_subdirectory(../examples/c c)
  target_compile_options(tune PRIVATE ${CONTRAFLOW_O0})
endif()

if(CONTRAFLOW_COMMAND)
  # The Python tests start it thousands of times, some of them with little address space.
  add_executable(contraflow_without_libraries ../apps/trainer/main.cc
                 ../apps/trainer/matrix_libraries.cc)
  target_include_directories(contraflow_without_libraries PRIVATE "${PROJECT_SOURCE_DIR}")
  target_link_libraries(contraflow_without_libraries PRIVATE contraflow_command_objects)

  add_test(NAME command_test WORKING_DIRECTORY "${PROJECT_SOURCE_DIR}"
           COMMAND "${CMAKE_COMMAND}" "-DPROGRAM=${CMAKE_CROSSCOMPILING_EMULATOR};$<TARGET_FILE:contraflow_command>"
                   "-DFOLDER=${CMAKE_CURRENT_BINARY_DIR}/command_test"
                   -P "${CMAKE_CURRENT_SOURCE_DIR}/command/check_command.cmake")
endif()

if(CONTRAFLOW_BENCHMARKS)
  add_test(NAME bench_times_the_job_that_is_named WORKING_DIRECTORY "${PROJECT_SOURCE_DIR}"
           COMMAND "${CMAKE_COMMAND}" "-DBENCH=$<TARGET_FILE:contraflow_bench>"
                   -P "${CMAKE_CURRENT_SOURCE_DIR}/bench/check_jobs.cmake")
endif()

add_subdirectory(packaging)
