# Accelerate on a Mac, and OpenBLAS elsewhere. CMake's own module finds no header.

if(APPLE)
  find_path(ContraflowCblas_INCLUDE_DIR Accelerate/Accelerate.h)
  find_library(ContraflowCblas_LIBRARY Accelerate)
else()
  find_path(ContraflowCblas_INCLUDE_DIR openblas_config.h PATH_SUFFIXES openblas)
  find_library(ContraflowCblas_LIBRARY openblas)
endif()
include(FindPackageHandleStandardArgs)
find_package_handle_standard_args(ContraflowCblas
  REQUIRED_VARS ContraflowCblas_LIBRARY ContraflowCblas_INCLUDE_DIR)

if(ContraflowCblas_FOUND AND NOT TARGET contraflow::detail::cblas)
  add_library(contraflow::detail::cblas INTERFACE IMPORTED)
  set_target_properties(contraflow::detail::cblas PROPERTIES
    INTERFACE_LINK_LIBRARIES "${ContraflowCblas_LIBRARY}"
    INTERFACE_INCLUDE_DIRECTORIES "${ContraflowCblas_INCLUDE_DIR}")
endif()
