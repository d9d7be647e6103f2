set(libraries contraflow::precompiled contraflow::io CLI11::CLI11)
set(options "-DCONTRAFLOW_VERSION=\"${PROJECT_VERSION}\"" ${CONTRAFLOW_O2})
if(CONTRAFLOW_MPI)
  list(APPEND libraries contraflow::mpi)
  list(APPEND options -DCONTRAFLOW_WITH_MPI)
endif()
set(sources flags.cc commands.cc)
if(WIN32)
  list(APPEND sources system_windows.cc)
  set_source_files_properties(system_windows.cc PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON)
endif()
contraflow_add_program(contraflow_command SOURCES ${sources} LIBRARIES ${libraries} OPTIONS ${options})
target_sources(contraflow_command PRIVATE main.cc)
target_link_libraries(contraflow_command PRIVATE contraflow_matrix_libraries)
set_target_properties(contraflow_command PROPERTIES OUTPUT_NAME contraflow)
# The Python module links them too.
set_target_properties(contraflow_command_objects contraflow_matrix_libraries PROPERTIES
                      POSITION_INDEPENDENT_CODE ON CXX_VISIBILITY_PRESET hidden)

# The README's first command: train a small model, then let it write.
set(data "${PROJECT_SOURCE_DIR}/examples/data")
set(trained "${PROJECT_BINARY_DIR}/demo-model")
add_custom_target(demo
  COMMAND "${CMAKE_COMMAND}" -E rm -rf "${trained}"
  COMMAND contraflow_command train --model "${data}/tiny-gemma" --data "${data}/sample.txt"
          --out "${trained}" --steps 1200 --batch 4 --seq 192 --lr 3e-3
  COMMAND contraflow_command generate --model "${trained}" --prompt "The " --max-tokens 188
          --temperature 0.7
  USES_TERMINAL VERBATIM)
