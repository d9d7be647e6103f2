file(GLOB sources CONFIGURE_DEPENDS *.cc)
# Highway includes this file once for each target.
set_source_files_properties(ceilings.cc PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON)
contraflow_add_program(contraflow_bench SOURCES ${sources} OPTIONS ${CONTRAFLOW_O2}
                       LIBRARIES contraflow::precompiled contraflow::io contraflow_matrix_libraries
                                 benchmark::benchmark)
add_subdirectory(small)
