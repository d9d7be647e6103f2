"""A run that is killed, stopped or out of disk space goes on to the same bits."""

import random
import resource
import signal
import time

import pytest
from command import (
    TEXT,
    assert_same_result,
    command_line,
    contents,
    contraflow,
    logged_steps,
    refusal,
    run,
    start,
    wait_until,
    write_config,
    write_model,
)

ENDLESS = ("--steps", 10**9, "--warmup", 0, "--final-lr-share", 1, "--eval-every", 0)


@pytest.fixture(scope="module")
def train(tmp_path_factory):
    model = write_model(tmp_path_factory.mktemp("resume") / "model")
    shape = ("--batch", 2, "--seq", 16, "--accumulate", 2, "--val-batches", 2, "--threads", 1)
    return ("train", "--model", model, "--data", TEXT, *shape, "--lr", 1e-3)


def start_and_pass(step, out, *arguments):
    process = start(command_line(*arguments, "--out", out))
    wait_until(lambda: len(logged_steps(out)) > step, process)
    return process


def kill_during_a_save(process, out):
    """Freezes the process first, so that the save cannot end between the look and the kill."""
    partial = out / ".training.checkpoint.partial"
    while True:
        wait_until(partial.exists, process)
        process.send_signal(signal.SIGSTOP)
        time.sleep(0.002)
        if partial.exists():
            return process.kill()
        process.send_signal(signal.SIGCONT)


def test_twenty_kills_end_in_the_bits_of_an_unbroken_run(train, tmp_path):
    out, rng = tmp_path / "broken", random.Random(0)
    flags = (*train, *ENDLESS, "--save-every", 3, "--resume")
    step = 0
    for kill in range(20):
        process = start_and_pass(step + rng.randrange(8), out, *flags)
        if kill % 2 == 0:
            time.sleep(rng.uniform(0, 0.01))
            process.kill()
        else:
            kill_during_a_save(process, out)
        process.communicate()
        assert process.returncode == -signal.SIGKILL
        step = len(logged_steps(out))

    finite = (*flags, "--steps", step + 10)
    assert step - 3 <= contraflow(*finite, "--out", out)["resumed_from_step"] <= step
    assert contraflow(*finite, "--out", tmp_path / "whole")["resumed_from_step"] == 0
    assert_same_result(out, tmp_path / "whole")


@pytest.mark.parametrize(
    ("number", "flags"),
    [
        (signal.SIGINT, ()),
        (signal.SIGTERM, ("--optimizer", "sgd", "--precision", "bf16")),
        (signal.SIGHUP, ()),
        (signal.SIGINT, ("--precision", "int8")),
        (signal.SIGTERM, ("--lora-rank", 2, "--lora-dropout", 0.2)),
    ],
)
def test_a_signal_finishes_the_step_and_saves(train, tmp_path, number, flags):
    out = tmp_path / "stopped"
    process = start_and_pass(5, out, *train, *ENDLESS, *flags)
    assert "another run is writing" in refusal(*train, "--out", out)
    process.send_signal(number)
    assert "add --resume to go on" in process.communicate(timeout=120)[0]
    assert process.returncode == 128 + number

    step = len(logged_steps(out))
    finite = (*train, *ENDLESS, *flags, "--steps", step + 5)
    assert contraflow(*finite, "--out", out, "--resume")["resumed_from_step"] == step
    contraflow(*finite, "--out", tmp_path / "whole")
    assert_same_result(out, tmp_path / "whole")


def test_a_failed_write_leaves_the_last_checkpoint_whole(train, tmp_path):
    flags = (*train, "--out", tmp_path, "--save-every", 2, "--resume")
    contraflow(*flags, "--steps", 4)
    before = contents(tmp_path)

    def cap_files():
        size = len(before["training.checkpoint"]) // 2
        resource.setrlimit(resource.RLIMIT_FSIZE, (size, size))

    assert "training.checkpoint: cannot write" in refusal(
        *flags, "--steps", 8, preexec_fn=cap_files
    )
    after = contents(tmp_path)
    assert after.keys() == before.keys()
    assert after["training.checkpoint"] == before["training.checkpoint"]
    assert contraflow(*flags, "--steps", 8)["resumed_from_step"] == 4


def test_resuming_names_what_has_changed(train, tmp_path):
    out, edited = tmp_path / "out", tmp_path / "edited.txt"
    flags = (*train, "--out", out, "--steps", 4, "--save-every", 2)
    first = contraflow(*flags)
    before = contents(out)
    edited.write_bytes(TEXT.read_bytes().replace(b"sheep", b"goats", 1))
    other_model = write_config(tmp_path / "config", resid_pdrop=0)
    for change, cause in [
        (("--lr", 0.5), "learning rate (lr) has changed from 0.001 to 0.5"),
        (("--batch", 3), "batch has changed from 2 to 3"),
        (("--seq", 8), "seq has changed from 16 to 8"),
        (("--seed", 1), "seed has changed from 0 to 1"),
        (("--precision", "bf16"), "precision has changed from f32 to bf16"),
        (("--freeze", "wte"), "freeze"),
        (("--data", edited), "the training data has changed"),
        (("--model", other_model), "resid_pdrop"),
        (("--steps", 3), "it is at step 4"),
    ]:
        assert cause in refusal(*flags, "--resume", *change)
    assert "--resume" in refusal(*flags)
    assert contents(out) == before

    again = contraflow(*flags, "--resume", "--threads", 2, "--recompute")
    assert (again["train_loss"], again["val_loss"]) == (first["train_loss"], first["val_loss"])
    assert contents(out) == before
    assert "steps has changed from 4 to 6" in run(*flags, "--resume", "--steps", 6).stderr
