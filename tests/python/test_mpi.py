"""Several ranks compute what one process does. Needs Open MPI, and a command built with it."""

import os
import signal
import subprocess
from pathlib import Path

import numpy as np
import pytest
from chat_models import training_flags
from command import (
    command_line,
    contents,
    contraflow,
    figures,
    logged_steps,
    refusal,
    start,
    wait_until,
    write_config,
    write_model,
    write_uneven_examples,
)
from safetensors.numpy import load_file

MPIRUN = ("mpirun", "--oversubscribe", "--allow-run-as-root", "--bind-to", "none")


def launch(*calls):
    """One rank for each call."""
    line = list(MPIRUN)
    for call in calls:
        line += ["-np", "1", *command_line(*call, "--json"), ":"]
    return start(line[:-1])


def finish(process):
    stdout, stderr = process.communicate(timeout=300)
    return subprocess.CompletedProcess(process.args, process.returncode, stdout, stderr)


def on_ranks(ranks, *arguments):
    result = finish(launch(*[arguments] * ranks))
    assert result.stdout.count("{") == 1, result.stderr
    return figures(result)


def assert_close(ours, theirs):
    assert ours.keys() == theirs.keys()
    errors = {n: np.linalg.norm(ours[n] - theirs[n]) / np.linalg.norm(theirs[n]) for n in theirs}
    print(f"worst relative error {max(errors.values()):.1e}")
    assert all(error <= 1e-5 for error in errors.values()), errors


@pytest.fixture(scope="module")
def inputs(tmp_path_factory):
    folder = tmp_path_factory.mktemp("mpi")
    data = ("--data", write_uneven_examples(folder / "data.jsonl", 41), "--seq", 32)
    config = write_config(folder / "config")
    contraflow("train", "--model", config, *data, "--out", folder / "model", "--steps", 3)
    return ("--model", folder / "model", *data)


# With 30 sequences in a batch, the third rank gets none.
@pytest.mark.parametrize(("ranks", "batch"), [(2, 3), (3, 3), (3, 30)])
def test_ranks_find_the_gradient_of_one_process(inputs, tmp_path, ranks, batch):
    one = contraflow("grad", *inputs, "--batch", 41, "--out", tmp_path / "one")
    many = on_ranks(ranks, "grad", *inputs, "--batch", batch, "--out", tmp_path / "many")
    assert many == pytest.approx(one, rel=1e-6)
    assert_close(load_file(tmp_path / "many"), load_file(tmp_path / "one"))


@pytest.mark.parametrize(("ranks", "precision"), [(2, "f32"), (3, "f32"), (2, "int8")])
def test_ranks_take_the_step_of_one_process(inputs, tmp_path, ranks, precision):
    # At this rate the weights after a step are nearly all gradient.
    sgd = ("--optimizer", "sgd", "--lr", 1000, "--clip", 0, "--weight-decay", 0)
    train = ("train", *inputs, *sgd, "--steps", 1, "--batch", 2, "--precision", precision)
    one = contraflow(*train, "--accumulate", 2 * ranks, "--out", tmp_path / "one")
    many = on_ranks(ranks, *train, "--accumulate", 2, "--out", tmp_path / "many")
    assert many["train_loss"] == pytest.approx(one["train_loss"], rel=1e-6)
    assert_close(*(load_file(tmp_path / name / "model.safetensors") for name in ("many", "one")))


def test_a_signal_to_one_rank_stops_all_and_they_resume_to_the_same_bits(inputs, tmp_path):
    out = tmp_path / "stopped"
    train = ("train", *inputs, "--warmup", 0, "--final-lr-share", 1, "--eval-every", 0)
    process = launch(*[(*train, "--steps", 10**9, "--out", out)] * 3)
    wait_until(lambda: len(logged_steps(out)) > 3, process)
    children = Path(f"/proc/{process.pid}/task/{process.pid}/children").read_text().split()
    os.kill(int(children[-1]), signal.SIGTERM)
    assert finish(process).returncode == 128 + signal.SIGTERM

    step = len(logged_steps(out))
    finite = (*train, "--steps", step + 5)
    assert on_ranks(3, *finite, "--out", out, "--resume")["resumed_from_step"] == step
    on_ranks(3, *finite, "--out", tmp_path / "whole")
    assert contents(out)["model.safetensors"] == contents(tmp_path / "whole")["model.safetensors"]
    assert logged_steps(out) == logged_steps(tmp_path / "whole")


@pytest.mark.parametrize(
    ("flags", "cause"),
    [(("--data", "absent.jsonl"), "absent.jsonl"), (("--lr", 0.5), "ranks must agree")],
)
def test_an_error_on_one_rank_ends_all(inputs, tmp_path, flags, cause):
    train = ("train", *inputs, "--out", tmp_path, "--steps", 10**9)
    result = finish(launch(train, (*train, *flags)))
    assert result.returncode == 1
    assert cause in result.stderr
    assert "model.safetensors" not in contents(tmp_path)


@pytest.mark.parametrize("command", ["eval", "grad"])
@pytest.mark.parametrize("change", ["data", "weights", "config", "seq", "batch", "precision"])
def test_ranks_that_differ_report_no_loss(inputs, tmp_path, command, change):
    other = tmp_path / "other"
    if change == "config":
        write_config(other, layer_norm_epsilon=0.1)
        (other / "model.safetensors").symlink_to(inputs[1] / "model.safetensors")
    flags = {
        "data": lambda: ("--data", write_uneven_examples(tmp_path / "more.jsonl", 3)),
        "weights": lambda: ("--model", write_model(other)),
        "config": lambda: ("--model", other),
        "seq": lambda: ("--seq", 16),
        "batch": lambda: ("--batch", 1),
        "precision": lambda: ("--precision", "bf16"),
    }[change]()
    call = (command, *inputs, *(("--out", tmp_path / "gradients") if command == "grad" else ()))
    result = finish(launch(call, (*call, *flags)))
    assert (result.returncode, result.stdout) == (1, "")
    assert "ranks must agree" in result.stderr
    assert not (tmp_path / "gradients").exists()


def test_ranks_that_run_different_commands_are_refused(inputs):
    result = finish(launch(("eval", *inputs), ("targets",)))
    assert result.returncode == 1
    assert "different commands" in result.stderr


def test_a_launcher_of_another_mpi_is_refused(inputs, tmp_path):
    foreign = {**os.environ, "PMI_SIZE": "4"}
    text = refusal("train", *inputs, "--out", tmp_path / "out", env=foreign)
    assert "the launcher started 4 ranks, but MPI counts 1" in text
    assert not contents(tmp_path)


def test_ranks_that_diverge_save_no_model(inputs, tmp_path):
    result = finish(
        launch(*[("train", *inputs, "--out", tmp_path, "--steps", 99, "--lr", 1e9)] * 2)
    )
    assert result.returncode == 1
    assert "diverged" in result.stderr
    assert "model.safetensors" not in contents(tmp_path)


@pytest.mark.parametrize("objective", ["dpo", "classify", "distill"])
def test_ranks_train_and_judge_an_objective_as_one_process_does(objective, tmp_path):
    training = (
        *training_flags(objective, tmp_path),
        "--steps",
        3,
        "--optimizer",
        "sgd",
        "--keep-best",
    )
    training += ("--val-generate",) * (objective == "distill")
    one = contraflow(*training, "--accumulate", 2, "--out", tmp_path / "one")
    many = on_ranks(2, *training, "--out", tmp_path / "many")
    for figure in (name for name in one if name.startswith(("val_", "best_"))):
        assert many[figure] == pytest.approx(one[figure], rel=1e-5)
    assert_close(*(load_file(tmp_path / name / "model.safetensors") for name in ("many", "one")))
