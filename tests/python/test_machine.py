"""The command's choice of a kernel, and its report of the machine."""

from pathlib import Path

import pytest
from command import EXAMPLE_DATA, TEXT, contraflow, figures, run, with_matrix_libraries

MODEL = EXAMPLE_DATA / "tiny-gemma"
BENCH = ("bench", "--model", MODEL, "--steps", 1, "--warmup", 0)
HAS_AMX = "amx_bf16" in Path("/proc/cpuinfo").read_text()


@pytest.fixture(autouse=True)
def libraries(monkeypatch):
    with_matrix_libraries(monkeypatch)


def test_a_library_is_the_default_only_for_a_matrix_unit():
    assert contraflow(*BENCH)["kernel"] == "own"
    assert contraflow(*BENCH, "--precision", "bf16")["kernel"] == ("onednn" if HAS_AMX else "own")
    result = run(*BENCH, "--kernel", "OneDNN", "--json")
    assert figures(result)["kernel"] == "onednn"
    assert "kernel onednn" in result.stdout
    assert run(*BENCH, "--kernel", "mkl").returncode == 2


@pytest.mark.parametrize("flags", [("--target", "SSE2"), ("--kernel", "cblas")])
def test_the_bf16_dot_product_is_not_widened_in_silence(flags):
    bench = (*BENCH, "--precision", "bf16", *flags)
    assert "widens to f32" in run(*bench, "--bf16-method", "dot").stderr
    assert "widens" not in run(*bench).stderr


def test_a_resumed_run_names_a_change_of_kernel(tmp_path):
    train = ("train", "--model", MODEL, "--data", TEXT, "--out", tmp_path, "--save-every", 1)
    train += ("--seq", 32, "--val-batches", 1)
    contraflow(*train, "--steps", 1)
    result = run(*train, "--steps", 2, "--resume", "--kernel", "onednn")
    assert result.returncode == 0
    assert "kernel" in result.stderr


def test_the_report_measures_each_kernel():
    result = run("report", "--json")
    report = figures(result)
    assert report["cpu"] in result.stdout
    assert [(row["kernel"], row["precision"]) for row in report["kernels"]] == [
        *(("own", precision) for precision in ("f32", "bf16", "int8")),
        *((kernel, precision) for kernel in ("onednn", "cblas") for precision in ("f32", "bf16")),
    ]
    for row in report["kernels"]:
        assert row["product_gflops"] > 0
        assert row["step_share"] == pytest.approx(row["step_gflops"] / row["peak_gflops"])
