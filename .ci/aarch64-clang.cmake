# aarch64.cmake with clang, since Debian's g++ is too old for the target NEON_BF16.

include("${CMAKE_CURRENT_LIST_DIR}/aarch64.cmake")
set(CMAKE_CXX_COMPILER clang++-19)
set(CMAKE_CXX_COMPILER_TARGET aarch64-linux-gnu)
# It reports the calls that libstdc++ 12 makes to its own deprecated functions.
set(CMAKE_CXX_FLAGS_INIT -Wno-deprecated-declarations)
