# A project of its own: libtune is the library that other languages load.

cmake_minimum_required(VERSION 3.25)
project(tune LANGUAGES C CXX)
if(NOT TARGET contraflow::io)
  find_package(contraflow REQUIRED COMPONENTS precompiled io)
endif()

add_library(tune SHARED tune.cc)
target_link_libraries(tune PRIVATE contraflow::precompiled contraflow::io)
set_target_properties(tune PROPERTIES WINDOWS_EXPORT_ALL_SYMBOLS ON)

add_executable(tune_from_c main.c)
target_link_libraries(tune_from_c PRIVATE tune)
