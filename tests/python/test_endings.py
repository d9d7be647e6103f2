"""How a run ends when it diverges, is signalled at a bad time, or cannot save."""

import os
import resource
import signal
import subprocess

import numpy as np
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
    write_lines,
    write_model,
    write_tokenizer,
)
from safetensors import safe_open

CONSTANT_RATE = ("--warmup", 0, "--final-lr-share", 1)


@pytest.fixture
def model(tmp_path):
    return write_model(tmp_path / "model")


@pytest.fixture
def out(tmp_path):
    return tmp_path / "out"


@pytest.fixture
def train(model, out):
    return ("train", "--model", model, "--data", TEXT, "--out", out, "--batch", 2, "--seq", 16)


def read_until(stream, text):
    while text not in (line := stream.readline()):
        assert line, f"the output ended without {text!r}"


@pytest.mark.parametrize("every", [1, 2, 3])
def test_a_diverged_run_stops_and_keeps_its_last_sound_checkpoint(train, out, every):
    text = refusal(*train, "--steps", 200, "--lr", 30, "--save-every", every)
    assert "was not applied: its gradient is not finite" in text
    assert "diverged" in text
    assert contents(out).keys() == {"training.checkpoint", "metrics.csv", "loss.svg"}
    finite = {int(row[0]): np.isfinite(float(row[4])) for row in logged_steps(out) if row[4]}
    assert list(finite.values()).count(False) == 10
    with safe_open(out / "training.checkpoint", "numpy") as checkpoint:
        step = int(checkpoint.metadata()["step"])
    last_applied = max(number for number in finite if finite[number])
    assert last_applied - every <= step < last_applied
    assert f"The checkpoint of step {step} is kept" in text


@pytest.mark.parametrize("steps", [1, 2, 3])
def test_a_short_run_that_diverges_saves_no_model(train, out, steps):
    huge = ("--optimizer", "sgd", "--lr", 1e9, "--weight-decay", 1e9, "--clip", 0)
    assert "diverged" in refusal(*train, "--steps", steps, *huge)
    assert contents(out).keys() == {"metrics.csv", "loss.svg"}


def test_no_length_of_run_saves_weights_that_cannot_be_trained_further(train, out, tmp_path):
    # Without dropout, the batches that are tried at the end are exactly those of the next steps.
    plain = write_model(tmp_path / "plain", attn_pdrop=0, embd_pdrop=0, resid_pdrop=0)
    flags = (*train, "--model", plain, "--lr", 30, *CONSTANT_RATE, "--eval-every", 0)
    refusal(*flags, "--steps", 200)
    finite = [np.isfinite(float(row[4])) for row in logged_steps(out) if row[4]]
    last_applied = next(i for i in range(len(finite)) if not any(finite[i : i + 3]))
    # The three steps after it leave the weights as they are.
    for steps in (last_applied, last_applied + 1, last_applied + 2):
        assert "diverged" in refusal(*flags, "--steps", steps, "--overwrite")
        assert "model.safetensors" not in contents(out)
    result = run(*flags, "--steps", 5, "--overwrite")
    assert result.returncode == 0
    assert "the loss is higher than it was before training" in result.stderr


def test_damaged_weights_are_not_blamed_on_the_learning_rate(train, model, out, tmp_path):
    adapter = tmp_path / "adapter"
    contraflow(*train, "--lora-rank", 1, "--steps", 0, "--out", adapter)
    weights = adapter / "adapter_model.safetensors"
    weights.write_bytes(weights.read_bytes()[:-4] + np.float32("nan").tobytes())
    assert "not finite even before training" in refusal(*train, "--adapter", adapter)
    merge = ("merge", "--model", model, "--adapter", adapter, "--out", tmp_path / "merged")
    for command in (merge, ("export", *merge[1:])):
        assert "lora_B.weight has values that are not finite" in refusal(*command)


def test_a_stop_before_the_first_step_spares_what_would_be_overwritten(train, out, tmp_path):
    contraflow(*train, "--steps", 2, "--save-every", 1)
    before, long = contents(out), tmp_path / "long.txt"
    long.write_bytes(TEXT.read_bytes() * 50)
    process = start(command_line(*train, "--overwrite", "--val-data", long, "--eval-every", 1))
    read_until(process.stdout, "memory")
    process.terminate()
    assert "the earlier result stays" in process.communicate(timeout=120)[0]
    assert process.returncode == 128 + signal.SIGTERM
    assert contents(out) == before


def test_the_checkpoint_that_a_killed_run_was_to_overwrite_can_be_resumed(train, out):
    contraflow(*train, "--steps", 2, "--save-every", 1)
    process = start_an_endless_step((*train, "--overwrite"))
    process.kill()
    process.wait(timeout=120)
    assert "rename .training.checkpoint.previous" in refusal(*train, "--resume")
    (out / ".training.checkpoint.previous").rename(out / "training.checkpoint")
    assert contraflow(*train, "--steps", 3, "--resume")["resumed_from_step"] == 2


def test_a_diverged_run_leaves_the_result_that_it_would_have_overwritten(train, out):
    contraflow(*train, "--steps", 2, "--save-every", 1)
    before = contents(out)
    assert "diverged" in refusal(*train, "--steps", 200, "--lr", 30, "--overwrite")
    assert contents(out) == before


@pytest.mark.parametrize("steps", [1, 2], ids=["the last", "an earlier one"])
def test_a_validation_that_a_signal_cuts_short_is_made_up_for(train, out, tmp_path, steps):
    long = tmp_path / "long.txt"
    long.write_bytes(TEXT.read_bytes() * 2)
    flags = (*train, "--val-data", long, "--steps", steps, "--eval-every", 1, "--threads", 1)
    process = start(command_line(*flags))
    read_until(process.stdout, "loss before training")
    # A step takes a thousandth of the time of a validation, so the signal lands in the latter.
    wait_until(lambda: logged_steps(out), process)
    with pytest.raises(subprocess.TimeoutExpired):
        process.wait(0.02)
    process.terminate()
    assert process.wait(timeout=120) == 128 + signal.SIGTERM
    assert [(row[0], bool(row[2])) for row in logged_steps(out)] == [("0", True), ("1", False)]

    resumed = contraflow(*flags, "--resume")
    assert resumed["val_loss"] == contraflow(*flags, "--out", tmp_path / "whole")["val_loss"]
    assert_same_result(out, tmp_path / "whole")


def start_an_endless_step(train):
    process = start(command_line(*train, "--steps", 1, "--accumulate", 10**6, "--batch", 64))
    read_until(process.stdout, "loss before training")
    with pytest.raises(subprocess.TimeoutExpired):
        process.wait(0.2)
    return process


def test_the_first_ctrl_c_says_what_happens_and_the_second_ends_the_run(train, out):
    process = start_an_endless_step(train)
    process.send_signal(signal.SIGINT)
    read_until(process.stderr, "finishing this step, then saving")
    process.terminate()  # schedulers repeat this one, and it must not cost the save
    with pytest.raises(subprocess.TimeoutExpired):
        process.wait(0.1)
    process.send_signal(signal.SIGINT)
    assert process.wait(timeout=120) == 128 + signal.SIGINT
    assert contents(out).keys() == {"metrics.csv"}


def test_a_run_under_nohup_outlives_its_terminal(train, out):
    process = start(["nohup", *command_line(*train, "--steps", 10**9)])
    wait_until(lambda: logged_steps(out), process)
    process.send_signal(signal.SIGHUP)
    step = len(logged_steps(out))
    wait_until(lambda: len(logged_steps(out)) > step + 100, process)
    process.kill()
    process.wait(timeout=120)


@pytest.mark.parametrize("closed", [(0, 1), (1, 2), (0, 1, 2)])
def test_closed_streams_leave_the_files_clean(train, out, tmp_path, closed):
    flags = (*train, "--steps", 3)
    assert run(*flags, preexec_fn=lambda: [os.close(stream) for stream in closed]).returncode == 0
    contraflow(*flags, "--out", tmp_path / "whole")
    assert_same_result(out, tmp_path / "whole")


def test_too_many_threads_for_the_address_space_are_an_error(train):
    def cap_memory():
        resource.setrlimit(resource.RLIMIT_STACK, (8 << 20, 8 << 20))
        resource.setrlimit(resource.RLIMIT_AS, (2 << 30, 2 << 30))

    assert "thread" in refusal(*train, "--threads", 256, preexec_fn=cap_memory)


def test_a_file_that_could_not_be_carried_along_is_refused_before_the_first_step(train, model, out):
    (model / "vocab.json").symlink_to("nowhere")
    for flags in [(), ("--lora-rank", 1)]:
        assert "vocab.json" in refusal(*train, *flags)
    assert not out.exists()
    assert contraflow("eval", "--model", model, "--data", TEXT)["tokens"] > 0


def start_with_a_tokenizer(model, out, *flags):
    data = write_lines(out.with_name("data.jsonl"), {"text": "abc"})
    call = (
        "train",
        "--model",
        write_tokenizer(model),
        "--data",
        data,
        "--out",
        out,
        *CONSTANT_RATE,
        *flags,
    )
    process = start(command_line(*call, "--steps", 10**9))
    wait_until(lambda: logged_steps(out), process)
    return process, call


@pytest.mark.parametrize("flags", [(), ("--lora-rank", 1)])
def test_the_model_folder_may_move_during_the_run(model, out, tmp_path, flags):
    process, _ = start_with_a_tokenizer(model, out, *flags)
    moved = model.rename(tmp_path / "moved")
    process.terminate()
    assert process.wait(timeout=120) == 128 + signal.SIGTERM
    assert contents(out)["tokenizer.json"] == contents(moved)["tokenizer.json"]


def test_a_file_that_appears_during_the_run_stays_and_a_checkpoint_is_saved(model, out):
    process, call = start_with_a_tokenizer(model, out)
    (out / "tokenizer.json").write_text("mine")
    process.terminate()
    assert process.wait(timeout=120) == 1
    assert "add --resume" in process.stderr.read()
    assert contents(out)["tokenizer.json"] == b"mine"
    step = len(logged_steps(out))
    assert contraflow(*call, "--resume", "--steps", step)["resumed_from_step"] == step
    assert contents(out)["tokenizer.json.backup"] == b"mine"


def test_a_checkpoint_is_tried_when_the_model_cannot_be_saved(train, out, tmp_path):
    # The model is larger than the checkpoint of its few trained weights.
    flags = (*train, "--steps", 3, "--freeze", "h,wte,wpe")

    def cap_files():
        resource.setrlimit(resource.RLIMIT_FSIZE, (20_000, 20_000))

    text = refusal(*flags, preexec_fn=cap_files)
    assert "model.safetensors: cannot write" in text
    assert "checkpoint of step 3 is kept" in text
    assert contraflow(*flags, "--resume")["resumed_from_step"] == 3
    contraflow(*flags, "--out", tmp_path / "whole")
    assert_same_result(out, tmp_path / "whole")
