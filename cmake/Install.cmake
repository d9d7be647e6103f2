# Install and CPack rules. An installed tree can be moved: nothing in it names its prefix.

include(CMakePackageConfigHelpers)
set(package_dir "${CMAKE_INSTALL_LIBDIR}/cmake/contraflow")
set(bundled_dir "${CMAKE_INSTALL_LIBDIR}/contraflow")
if(TARGET ZLIB::ZLIB)
  set(zlib_package ZLIB)
  set(zlib_for_pkg_config zlib:zlib.h:-lz CFLAGS -DCONTRAFLOW_ZLIB)
endif()

install(DIRECTORY include/contraflow DESTINATION "${CMAKE_INSTALL_INCLUDEDIR}")
install(FILES LICENSE README.md DESTINATION "${CMAKE_INSTALL_DOCDIR}")
install(DIRECTORY docs DESTINATION "${CMAKE_INSTALL_DOCDIR}")
foreach(name IN LISTS CONTRAFLOW_LIBRARIES)
  install(TARGETS contraflow_${name} EXPORT ${name}-targets)
  install(EXPORT ${name}-targets NAMESPACE contraflow:: DESTINATION "${package_dir}")
endforeach()

# Dependencies that the system lacked go along, in a folder where they shadow nobody else's.
if(EXISTS "${CONTRAFLOW_BUNDLED}")
  install(DIRECTORY "${CONTRAFLOW_BUNDLED}/" DESTINATION "${bundled_dir}"
          REGEX "/bundled/(bin|conda-meta|man|share/man|share/doc/pcre2/html)$" EXCLUDE
          PATTERN pkgconfig EXCLUDE)
endif()

if(CONTRAFLOW_COMMAND)
  file(RELATIVE_PATH bundled_from_bin "${CMAKE_INSTALL_FULL_BINDIR}" "${CMAKE_INSTALL_FULL_LIBDIR}")
  set(origin "$<IF:$<PLATFORM_ID:Darwin>,@loader_path,$ORIGIN>")
  set_target_properties(contraflow_command PROPERTIES INSTALL_RPATH_USE_LINK_PATH ON
                        INSTALL_RPATH "${origin}/${bundled_from_bin}/contraflow/lib")
  if(NOT (SKBUILD AND CONTRAFLOW_PYTHON))
    install(TARGETS contraflow_command)
  endif()
  install(DIRECTORY examples/data DESTINATION "${CMAKE_INSTALL_DATADIR}/contraflow")
endif()

configure_package_config_file(cmake/contraflow-config.cmake.in contraflow-config.cmake
                              INSTALL_DESTINATION "${package_dir}" PATH_VARS bundled_dir
                              NO_SET_AND_CHECK_MACRO NO_CHECK_REQUIRED_COMPONENTS_MACRO)
write_basic_package_version_file(contraflow-config-version.cmake COMPATIBILITY SameMajorVersion)
install(FILES "${PROJECT_BINARY_DIR}/contraflow-config.cmake"
              "${PROJECT_BINARY_DIR}/contraflow-config-version.cmake"
              cmake/FindContraflowPcre2.cmake cmake/FindContraflowUtf8proc.cmake
              cmake/FindContraflowCblas.cmake cmake/FindContraflowDnnl.cmake
        DESTINATION "${package_dir}")

# Writes name.pc. Each of USES is "pkg-config name:header:flags to link a bundled copy".
function(contraflow_install_pkg_config name)
  cmake_parse_arguments(PARSE_ARGV 1 arg "" "REQUIRES;CFLAGS;LIBS" "USES")
  foreach(dependency IN LISTS arg_USES)
    string(REGEX MATCH "(.*):(.*):(.*)" matched "${dependency}")
    if(EXISTS "${CONTRAFLOW_BUNDLED}/include/${CMAKE_MATCH_2}")
      string(APPEND arg_CFLAGS " -isystem \${bundled}/include")
      string(APPEND arg_LIBS " -L\${bundled}/lib -Wl,-rpath,\${bundled}/lib ${CMAKE_MATCH_3}")
    else()
      string(APPEND arg_REQUIRES " ${CMAKE_MATCH_1}")
    endif()
  endforeach()
  file(RELATIVE_PATH libdir_to_includedir
       "${CMAKE_INSTALL_FULL_LIBDIR}" "${CMAKE_INSTALL_FULL_INCLUDEDIR}")
  configure_file(cmake/contraflow.pc.in ${name}.pc @ONLY)
  install(FILES "${PROJECT_BINARY_DIR}/${name}.pc" DESTINATION "${CMAKE_INSTALL_LIBDIR}/pkgconfig")
endfunction()

set(cflags [[-I${includedir} -pthread]])
if(CONTRAFLOW_ALLOW_UNTESTED_HIGHWAY)
  string(APPEND cflags " -DCONTRAFLOW_ALLOW_UNTESTED_HIGHWAY")
endif()
contraflow_install_pkg_config(contraflow CFLAGS "${cflags}" LIBS -pthread
                              USES "libhwy >= 1.2.0:hwy:-lhwy")
contraflow_install_pkg_config(contraflow-precompiled REQUIRES contraflow
                              CFLAGS -DCONTRAFLOW_PRECOMPILED
                              LIBS [[-L${libdir} -lcontraflow_precompiled]])
if(CONTRAFLOW_IO)
  contraflow_install_pkg_config(contraflow-io REQUIRES contraflow
    USES nlohmann_json:nlohmann: "libpcre2-8 >= 10.40:pcre2.h:-lpcre2-8"
         libutf8proc:utf8proc.h:-lutf8proc ${zlib_for_pkg_config})
endif()

if(PROJECT_IS_TOP_LEVEL)
  set(CPACK_GENERATOR TGZ)
  set(CPACK_PACKAGE_FILE_NAME
      "contraflow-${PROJECT_VERSION}-${CMAKE_SYSTEM_NAME}-${CMAKE_SYSTEM_PROCESSOR}")
  set(CPACK_SOURCE_GENERATOR TGZ)
  set(CPACK_SOURCE_IGNORE_FILES "/[.]git/" "${PROJECT_SOURCE_DIR}/build[^/]*/")
  include(CPack)
endif()
