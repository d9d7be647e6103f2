# Distributions ship PCRE2 without a CMake package.

# A validator for find_path, so that the search goes on past a release that is too old.
function(_contraflow_check_pcre2 accepted folder)
  set(version "")
  if(EXISTS "${folder}/pcre2.h")
    file(STRINGS "${folder}/pcre2.h" lines REGEX "^#define +PCRE2_M(AJ|IN)OR +[0-9]+")
    string(REGEX REPLACE ".*MAJOR +([0-9]+).*MINOR +([0-9]+).*" "\\1.\\2" version "${lines}")
  endif()
  if(NOT version OR version VERSION_LESS "${ContraflowPcre2_FIND_VERSION}")
    set(${accepted} FALSE PARENT_SCOPE)
  endif()
endfunction()

# find_path does not validate what an earlier run left in the cache.
set(_contraflow_pcre2_accepted TRUE)
if(ContraflowPcre2_INCLUDE_DIR)
  _contraflow_check_pcre2(_contraflow_pcre2_accepted "${ContraflowPcre2_INCLUDE_DIR}")
endif()
if(NOT _contraflow_pcre2_accepted)
  unset(ContraflowPcre2_INCLUDE_DIR CACHE)
  unset(ContraflowPcre2_LIBRARY CACHE)
endif()

find_path(ContraflowPcre2_INCLUDE_DIR pcre2.h VALIDATOR _contraflow_check_pcre2)
if(ContraflowPcre2_INCLUDE_DIR)
  # The library beside that header comes first, since the usual order may lead to the old one.
  find_library(ContraflowPcre2_LIBRARY NAMES pcre2-8 pcre2-8-static
               PATHS "${ContraflowPcre2_INCLUDE_DIR}/.."
               PATH_SUFFIXES "lib/${CMAKE_LIBRARY_ARCHITECTURE}" lib64 lib
               NO_DEFAULT_PATH NO_CMAKE_FIND_ROOT_PATH)
  find_library(ContraflowPcre2_LIBRARY pcre2-8)
endif()
include(FindPackageHandleStandardArgs)
find_package_handle_standard_args(ContraflowPcre2
  REQUIRED_VARS ContraflowPcre2_LIBRARY ContraflowPcre2_INCLUDE_DIR)

if(ContraflowPcre2_FOUND AND NOT TARGET contraflow::detail::pcre2)
  add_library(contraflow::detail::pcre2 UNKNOWN IMPORTED)
  set_target_properties(contraflow::detail::pcre2 PROPERTIES
    IMPORTED_LOCATION "${ContraflowPcre2_LIBRARY}"
    INTERFACE_INCLUDE_DIRECTORIES "${ContraflowPcre2_INCLUDE_DIR}")
  # On Windows, its header otherwise expects a DLL.
  if(ContraflowPcre2_LIBRARY MATCHES "(-8[.]a|-static[.]lib)$")
    target_compile_definitions(contraflow::detail::pcre2 INTERFACE PCRE2_STATIC)
  endif()
endif()
