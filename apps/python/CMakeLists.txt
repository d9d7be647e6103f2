# The extension module. `pip install` builds it through pyproject.toml; any other build leaves an
# importable package in python/ of the build folder.

find_package(Python 3.11 REQUIRED COMPONENTS Interpreter Development.Module)
execute_process(COMMAND "${Python_EXECUTABLE}" -m nanobind --cmake_dir
                OUTPUT_VARIABLE nanobind_ROOT OUTPUT_STRIP_TRAILING_WHITESPACE)
find_package(nanobind 3 CONFIG REQUIRED)

# nanobind's own sources are not written for our warnings.
get_directory_property(warnings COMPILE_OPTIONS)
set_directory_properties(PROPERTIES COMPILE_OPTIONS "")
file(GLOB sources CONFIGURE_DEPENDS native/*.cc)
nanobind_add_module(contraflow_python NOMINSIZE NB_SUPPRESS_WARNINGS ${sources})
set_target_properties(contraflow_python PROPERTIES
  OUTPUT_NAME _native UNITY_BUILD ON UNITY_BUILD_BATCH_SIZE 0)
target_include_directories(contraflow_python PRIVATE "${PROJECT_SOURCE_DIR}")
target_compile_options(contraflow_python PRIVATE ${warnings} ${CONTRAFLOW_O1}
                       "-DCONTRAFLOW_VERSION=\"${PROJECT_VERSION}\"")
target_link_libraries(contraflow_python PRIVATE contraflow_command_objects)
if(CMAKE_SYSTEM_NAME STREQUAL "Linux")
  # Another extension's copy of the kernels must not take the place of ours.
  target_link_options(contraflow_python PRIVATE LINKER:--exclude-libs,ALL)
  # A RUNPATH would hide conda's C++ runtime, and PyTorch could not load after the system's.
  target_link_options(contraflow_python PRIVATE LINKER:--disable-new-dtags)
endif()

if(SKBUILD)
  target_link_libraries(contraflow_python PRIVATE contraflow_matrix_libraries)
  set_target_properties(contraflow_python PROPERTIES INSTALL_RPATH_USE_LINK_PATH ON
    INSTALL_RPATH "$<IF:$<PLATFORM_ID:Darwin>,@loader_path,$ORIGIN>/lib/contraflow/lib")
  install(TARGETS contraflow_python LIBRARY DESTINATION .)
  # The package's command is a script that calls the module.
  set_target_properties(contraflow_command PROPERTIES EXCLUDE_FROM_ALL ON)
else()
  # Without matrix libraries, whose OpenMP would be a second one beside PyTorch's.
  target_sources(contraflow_python PRIVATE ../trainer/matrix_libraries.cc)
  set(package "${PROJECT_BINARY_DIR}/python/contraflow")
  set_target_properties(contraflow_python PROPERTIES LIBRARY_OUTPUT_DIRECTORY "$<1:${package}>")
  file(MAKE_DIRECTORY "${package}")
  file(GLOB parts CONFIGURE_DEPENDS RELATIVE "${CMAKE_CURRENT_SOURCE_DIR}/contraflow" contraflow/*)
  foreach(part IN LISTS parts)
    file(CREATE_LINK "${CMAKE_CURRENT_SOURCE_DIR}/contraflow/${part}" "${package}/${part}" SYMBOLIC)
  endforeach()
endif()
