# Builds and tests the library and the command on each system. `.ci/run` has the other checks.

name: systems

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

jobs:
  test:
    strategy:
      fail-fast: false
      matrix:
        system: [ubuntu-24.04, ubuntu-24.04-arm, macos-15, windows-2022]
    runs-on: ${{ matrix.system }}
    timeout-minutes: 90
    defaults:
      run:
        shell: bash
    steps:
      - run: git config --global core.autocrlf false
      - uses: actions/checkout@v4
      - name: Configure
        run: cmake -S . -B build -DCONTRAFLOW_TESTS=ON -DCONTRAFLOW_BENCHMARKS=OFF -DCONTRAFLOW_MPI=OFF
      - name: Build
        run: >
          cmake --build build --config Release --parallel 3
          --target contraflow_command core_test ops_test model_test io_test
      - name: Test
        run: ctest --test-dir build -C Release --output-on-failure -R '^(command|core|ops|model|io)_test$'
      - name: Report the machine
        run: '"$(find build/bin -type f \( -name contraflow -o -name contraflow.exe \))" report'
