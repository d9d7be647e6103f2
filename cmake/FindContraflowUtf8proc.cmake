# Distributions ship utf8proc without a CMake package.

find_path(ContraflowUtf8proc_INCLUDE_DIR utf8proc.h)
find_library(ContraflowUtf8proc_LIBRARY NAMES utf8proc utf8proc_static)
include(FindPackageHandleStandardArgs)
find_package_handle_standard_args(ContraflowUtf8proc
  REQUIRED_VARS ContraflowUtf8proc_LIBRARY ContraflowUtf8proc_INCLUDE_DIR)

if(ContraflowUtf8proc_FOUND AND NOT TARGET contraflow::detail::utf8proc)
  add_library(contraflow::detail::utf8proc UNKNOWN IMPORTED)
  set_target_properties(contraflow::detail::utf8proc PROPERTIES
    IMPORTED_LOCATION "${ContraflowUtf8proc_LIBRARY}"
    INTERFACE_INCLUDE_DIRECTORIES "${ContraflowUtf8proc_INCLUDE_DIR}")
  # On Windows, its header otherwise expects a DLL.
  if(ContraflowUtf8proc_LIBRARY MATCHES "(utf8proc[.]a|_static[.]lib)$")
    target_compile_definitions(contraflow::detail::utf8proc INTERFACE UTF8PROC_STATIC)
  endif()
endif()
