"""Every header compiles alone, and those of simd declare nothing public."""

import pytest
from toolchain import CHECKOUT, MATRIX_LIBRARIES, Toolchain, attempt, run

INCLUDE = CHECKOUT / "include"
ENTRY_POINTS = {"contraflow.h", "tape.h", "io.h", "testing.h", "mpi.h"}


def headers():
    # The -inl.h files are parts of one per-target unit, which only kernels-inl.h assembles.
    for path in sorted(INCLUDE.rglob("*.h")):
        if not path.name.endswith("-inl.h"):
            marks = [] if path.name in ENTRY_POINTS else [pytest.mark.slow]
            yield pytest.param(str(path.relative_to(INCLUDE)), marks=marks)


@pytest.mark.parametrize("header", list(headers()))
def test_compiles_alone(prefix, tmp_path, header):
    source = tmp_path / "alone.cc"
    source.write_text(f'#include "{header}"\n')
    flags = [f"-idirafter{MATRIX_LIBRARIES}/include"]
    if header.endswith("/mpi.h"):
        folders = run("mpicxx", "--showme:incdirs").split()
        flags = ["-DOMPI_SKIP_MPICXX", *(f"-isystem{folder}" for folder in folders)]
    toolchain = Toolchain.using(prefix, "contraflow-precompiled", "contraflow-io")
    toolchain.compile("-fsyntax-only", source, *flags)


def test_the_names_of_data_sets_do_not_hide_those_of_the_tape(prefix, tmp_path):
    source = tmp_path / "both.cc"
    source.write_text("#include <contraflow/io/dataset.h>\n#include <contraflow/tape.h>\n")
    toolchain = Toolchain.using(prefix, "contraflow-precompiled", "contraflow-io")
    toolchain.compile("-fsyntax-only", source)


@pytest.mark.parametrize(
    ("name", "namespace", "passes"),
    [
        ("args/op.h", "contraflow::detail", True),
        ("args/op.h", "contraflow", False),
        ("op-inl.h", "contraflow::HWY_NAMESPACE", False),
        ("kernels-inl.h", "contraflow::HWY_NAMESPACE", True),
    ],
)
def test_a_public_name_in_simd_is_found(tmp_path, name, namespace, passes):
    (tmp_path / "simd/args").mkdir(parents=True)
    (tmp_path / "simd" / name).write_text(f"namespace {namespace} {{\nstruct Options;\n}}\n")
    check = CHECKOUT / "tests/packaging/check_includes.cmake"
    result = attempt("cmake", f"-DROOT={tmp_path}", "-P", check)
    assert (result.returncode == 0) == passes, result.stdout
    assert ("opens a public namespace" in result.stdout) != passes
