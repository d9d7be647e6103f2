# What run and slow share. Both need Debian 12 on x86-64, root for apt, and micromamba.

set -euo pipefail
script=$(realpath "$0")
cd "$(dirname "$script")/.."

# CI makes warnings errors in the test preset.
export CI=true
export CONTRAFLOW_BUILD="$PWD/build/test"
export PYTHONPATH="$CONTRAFLOW_BUILD/python"
export CONTRAFLOW_BIN="$CONTRAFLOW_BUILD/bin/contraflow_without_libraries"
# Outside the checkout, as a user's are, because the installed command refers to them.
export MATRIX_LIBRARIES="${XDG_CACHE_HOME:-$HOME/.cache}/contraflow/matrix-libraries"
export UBSAN_OPTIONS=print_stacktrace=1 TSAN_OPTIONS=halt_on_error=1

from_debian() {
  if apt-get --simulate --no-upgrade --no-install-recommends install "$@" |
    grep '^0 upgraded, 0 newly installed'; then
    return
  fi
  apt-get update -qq
  DEBIAN_FRONTEND=noninteractive apt-get install -qq --no-install-recommends "$@"
}

install_debian() {
  from_debian clang clang-format-14 clang-tidy-22 libclang-rt-dev g++-aarch64-linux-gnu qemu-user \
    git pkg-config libopenmpi-dev openmpi-bin libbenchmark-dev libcli11-dev libgtest-dev \
    libpcre2-dev libutf8proc-dev nlohmann-json3-dev zlib1g-dev clang-19 libc++-19-dev \
    libc++abi-19-dev strace
}

install_matrix_libraries() {
  from_conda "$MATRIX_LIBRARIES" 'onednn=3.13=omp*' 'openblas=0.3.34=*pthreads*' actionlint
}

install_python() {
  # transformers needs an older one, so this lies in a folder of its own.
  local tokenizers=tokenizers==1.0.1
  # Older and changed environments are made anew.
  cat .ci/environment.yml - <<<"# $tokenizers" | cmp -s - build/ci/python/installed && return
  micromamba create --yes --prefix "$PWD/build/ci/python" --file .ci/environment.yml
  python_tool pip install --no-deps --upgrade --target build/ci/python/newest-tokenizers $tokenizers
  cat .ci/environment.yml - <<<"# $tokenizers" >build/ci/python/installed
}

# That environment stays off PATH, where CMake would find its libraries.
python_tool() {
  build/ci/python/bin/python -m "$@"
}

# from_conda FOLDER ARGUMENTS...: puts packages into FOLDER, counted from build/ci, once.
from_conda() {
  local prefix=$1
  [[ $prefix == /* ]] || prefix="$PWD/build/ci/$1"
  [[ -d $prefix/include ]] || micromamba create --yes --prefix "$prefix" \
    --override-channels --channel conda-forge "${@:2}"
}

# configure FOLDER OPTIONS...: another build of the tests, in build/ci/FOLDER.
configure() {
  cmake -S . -B "build/ci/$1" --log-level=WARNING -DCMAKE_COMPILE_WARNING_AS_ERROR=ON \
    -DCONTRAFLOW_TESTS=ON -DCONTRAFLOW_{COMMAND,BENCHMARKS,INSTALL,MPI,MATRIX_LIBRARIES}=OFF "${@:2}"
}

# build FOLDER PROGRAMS...
build() {
  cmake --build "build/ci/$1" --target "${@:2}"
}

# check FOLDER PROGRAMS...: builds test programs and runs them. One that hangs fails after an hour.
check() {
  build "$@"
  local IFS='|'
  ctest --test-dir "build/ci/$1" --output-on-failure --no-tests=error --timeout 3600 -R "^(${*:2})\$"
}

# build_into PREFIX NAME SOURCE OPTIONS...: builds a dependency for another system, once.
build_into() {
  [[ -f $1/$2.installed ]] && return
  cmake -S "$3" -B "$1-builds/$2" --log-level=WARNING -Wno-deprecated --install-prefix "$1" \
    -DCMAKE_BUILD_TYPE=MinSizeRel -DCMAKE_INSTALL_MESSAGE=NEVER -DBUILD_GMOCK=OFF "${@:4}"
  cmake --build "$1-builds/$2" --target install
  touch "$1/$2.installed"
}

# configure_arm FOLDER TOOLCHAIN OPTIONS...
configure_arm() {
  from_conda arm-libraries --platform linux-aarch64 libhwy=1.3.0 pcre2 libutf8proc zlib
  from_conda header-libraries --no-deps nlohmann_json=3.12 cli11=2
  local packages="$PWD/build/ci/arm-libraries" toolchain="$PWD/.ci/aarch64.cmake"
  build_into "$packages" gtest /usr/src/googletest --toolchain "$toolchain"
  # Those libraries need their own libgcc.
  configure "$1" --toolchain "$PWD/.ci/$2.cmake" "${@:3}" \
    "-DCMAKE_FIND_ROOT_PATH=$packages;$PWD/build/ci/header-libraries" \
    "-DCMAKE_CXX_STANDARD_LIBRARIES=$packages/lib/libgcc_s.so.1"
}

# configure_sanitized FOLDER SANITIZERS OPTIONS...
configure_sanitized() {
  configure "$1" -DCMAKE_CXX_COMPILER=clang++ \
    "-DCMAKE_CXX_FLAGS=-fsanitize=$2 -fno-sanitize-recover=all -gline-tables-only" "${@:3}"
}

# Runs steps two at a time, and prints each one's output in one piece.
two_at_a_time() {
  mkdir -p build/ci/logs
  printf '%s\n' "$@" | xargs -P 2 -I STEP bash -c '
    log=build/ci/logs/STEP.log
    if bash "$0" STEP >"$log" 2>&1; then result=passed; else result=FAILED; fi
    echo "==== STEP $result in $SECONDS s" >>"$log"
    flock build/ci/logs cat "$log"
    [[ $result == passed ]]' "$script"
}

# Runs the steps that the command line names, or else all.
main() {
  for step in "${@:-all}"; do "$step"; done
}
