# The checks of the source itself. Those that need an installed copy are the Python tests here.

add_test(NAME includes_run_one_way COMMAND "${CMAKE_COMMAND}"
         "-DROOT=${PROJECT_SOURCE_DIR}/include/contraflow"
         -P "${CMAKE_CURRENT_SOURCE_DIR}/check_includes.cmake")

set(folders "$<TARGET_PROPERTY:contraflow::contraflow,INTERFACE_INCLUDE_DIRECTORIES>")
foreach(program wrong_shapes wrong_network)
  add_test(NAME ${program}_must_not_compile COMMAND "${CMAKE_COMMAND}"
           "-DCOMPILER=${CMAKE_CXX_COMPILER}" "-DCOMPILER_ID=${CMAKE_CXX_COMPILER_ID}"
           "-DFOLDERS=${folders}" "-DSOURCE=${CMAKE_CURRENT_SOURCE_DIR}/programs/${program}.cc"
           -P "${CMAKE_CURRENT_SOURCE_DIR}/check_errors.cmake")
endforeach()
