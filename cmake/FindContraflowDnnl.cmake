# oneDNN 3, with the OpenMP through which our threads keep it from starting its own.

find_package(dnnl 3 CONFIG QUIET)
set(ContraflowDnnl_RUNTIME "")
if(dnnl_FOUND AND DNNL_CPU_RUNTIME MATCHES "^(OMP|SEQ)$")
  cmake_path(SET ContraflowDnnl_FOLDER NORMALIZE "${dnnl_DIR}/../../")
  if(EXISTS "${ContraflowDnnl_FOLDER}../conda-meta" AND EXISTS "${ContraflowDnnl_FOLDER}libgomp.so.1")
    # conda-forge builds it against runtimes that may be newer than the system's.
    set(ContraflowDnnl_RUNTIME "${ContraflowDnnl_FOLDER}libgomp.so.1" "${ContraflowDnnl_FOLDER}libstdc++.so.6")
  else()
    find_package(OpenMP QUIET COMPONENTS CXX)
    set(ContraflowDnnl_RUNTIME ${OpenMP_CXX_LIBRARIES})
  endif()
endif()
include(FindPackageHandleStandardArgs)
find_package_handle_standard_args(ContraflowDnnl REQUIRED_VARS dnnl_DIR ContraflowDnnl_RUNTIME)

if(ContraflowDnnl_FOUND AND NOT TARGET contraflow::detail::dnnl)
  add_library(contraflow::detail::dnnl INTERFACE IMPORTED)
  target_link_libraries(contraflow::detail::dnnl INTERFACE DNNL::dnnl ${ContraflowDnnl_RUNTIME})
endif()
