"""Each write, sync, rename and removal of each command fails in turn, or kills the command.

strace injects the faults.
"""

import itertools
import shutil
import subprocess

import pytest
from command import (
    command_line,
    contents,
    contraflow,
    run,
    write_lines,
    write_model,
    write_tokenizer,
)

RECORDS = {"metrics.csv", "loss.svg", "training.checkpoint"}
SYSTEM_CALLS = ["write", "fsync", "?rename,?renameat,?renameat2", "?unlink,?unlinkat"]
FAULTS = ["error=EIO", "signal=KILL"]


@pytest.fixture(scope="module")
def inputs(tmp_path_factory):
    folder = tmp_path_factory.mktemp("faults")
    small = {"vocab_size": 16, "n_embd": 4, "n_layer": 1, "n_positions": 8}
    write_tokenizer(write_model(folder / "model", **small))
    (folder / "model" / "additional_chat_templates").mkdir()
    (folder / "model" / "additional_chat_templates" / "tools.jinja").write_text("{{ tools }}")
    other = write_tokenizer(write_model(folder / "other", seed=1, **small), letters="dcba")
    (other / "vocab.json").write_text("{}")
    write_lines(folder / "data.jsonl", *[{"prompt": "ab", "completion": "cd"}] * 3)
    contraflow(*calls(folder)["lora"], "--out", folder / "adapter")
    return folder


def calls(inputs):
    model, data = ("--model", inputs / "model"), ("--data", inputs / "data.jsonl")
    train = ("train", *model, *data, "--steps", 2, "--threads", 1, "--final-lr-share", 1)
    return {
        "train": train,
        "lora": (*train, "--lora-rank", 2),
        "other train": (*train, "--model", inputs / "other", "--save-every", 1),
        "other lora": (
            *train,
            "--lora-rank",
            2,
            "--lora-alpha",
            16,
            "--seed",
            1,
            "--save-every",
            1,
        ),
        "merge": ("merge", *model, "--adapter", inputs / "adapter"),
        "grad": ("grad", *model, *data),
    }


def with_each_fault(fault, call, before, out):
    """Yields the status of each faulty run of `call`, which finds a copy of `before` in `out`."""
    log = out.with_name("strace.log")
    for names in SYSTEM_CALLS:
        for turn in itertools.count(1):
            shutil.rmtree(out, ignore_errors=True)
            shutil.copytree(before, out)
            strace = [
                "strace",
                "-o",
                log,
                f"-etrace={names}",
                f"-einject={names}:{fault}:when={turn}",
            ]
            result = subprocess.run(
                [*strace, *command_line(*call)], capture_output=True, check=False
            )
            if not any(mark in log.read_text() for mark in ("(INJECTED)", "killed by SIGKILL")):
                assert result.returncode == 0, result.stderr
                assert turn > 1, f"no {names} was made to fail"
                break
            yield result.returncode


def result_in(folder):
    files = contents(folder)
    visible = (name for name in files if not name.split("/")[-1].startswith("."))
    return {name: files[name] for name in visible if name not in RECORDS}


def loads(inputs, folder):
    data = ("--data", inputs / "data.jsonl")
    return any(
        run(*call, *data).returncode == 0
        for call in [
            # `train` would also take a config alone.
            ("train", "--model", folder, "--steps", 0, "--out", inputs / "probe", "--overwrite"),
            ("eval", "--model", inputs / "model", "--adapter", folder),
        ]
    )


def set_aside(name):
    folder, slash, file = name.rpartition("/")
    return f"{folder}{slash}.{file}.previous"


@pytest.mark.parametrize("fault", FAULTS)
@pytest.mark.parametrize(
    ("earlier", "command"),
    [
        (None, "train"),
        (None, "merge"),
        ("other train", "train"),
        pytest.param("other train", "lora", marks=pytest.mark.slow),
        pytest.param("other lora", "lora", marks=pytest.mark.slow),
        pytest.param("other lora", "train", marks=pytest.mark.slow),
        pytest.param("other train", "merge", marks=pytest.mark.slow),
    ],
)
def test_a_folder_holds_the_old_result_or_the_new_or_does_not_load(
    inputs, tmp_path, earlier, command, fault
):
    before, whole, out = tmp_path / "before", tmp_path / "whole", tmp_path / "out"
    before.mkdir()
    (before / "notes.txt").write_text("mine")
    if earlier:
        contraflow(*calls(inputs)[earlier], "--out", before)
    call = (*calls(inputs)[command], "--overwrite", "--out")
    contraflow(*call, shutil.copytree(before, whole))
    old, new, inputs_before = result_in(before), result_in(whole), contents(inputs / "model")

    for status in with_each_fault(fault, (*call, out), before, out):
        files, result = contents(out), result_in(out)
        assert files["notes.txt"] == b"mine"
        if status == 0:
            assert result == new
        elif fault.startswith("error"):
            assert status == 1
            assert result in (old, new)
            saved_anew = files.get("training.checkpoint") != contents(before).get(
                "training.checkpoint"
            )
            if earlier and result == old and not saved_anew:
                assert {n: files[n] for n in contents(before)} == contents(before)
        elif result not in (old, new):
            assert not loads(inputs, out)
            assert all(
                text in (files.get(name), files.get(set_aside(name))) for name, text in old.items()
            )
        contraflow(*call, out)
        assert result_in(out) == new
        assert [name for name in contents(out) if name.endswith(".previous")] == []
    assert contents(inputs / "model") == inputs_before


@pytest.mark.parametrize("fault", FAULTS)
@pytest.mark.parametrize("command", ["train", "lora"])
def test_a_run_resumes_to_the_same_result_after_any_fault(inputs, tmp_path, command, fault):
    before, whole, out = tmp_path / "before", tmp_path / "whole", tmp_path / "out"
    call = (*calls(inputs)[command], "--resume", "--save-every", 1, "--out")
    contraflow(*call, before)
    contraflow(*call, whole, "--steps", 4)
    for _ in with_each_fault(fault, (*call, out, "--steps", 4), before, out):
        assert result_in(out) in (result_in(before), result_in(whole)) or not loads(inputs, out)
        assert contraflow(*call, out, "--steps", 4)["resumed_from_step"] >= 2
        assert result_in(out) == result_in(whole)
        assert contents(out)["training.checkpoint"] == contents(whole)["training.checkpoint"]


@pytest.mark.parametrize("fault", FAULTS)
def test_a_file_of_gradients_is_the_old_one_or_the_new(inputs, tmp_path, fault):
    before, out, grad = tmp_path / "before", tmp_path / "out", calls(inputs)["grad"]
    before.mkdir()
    contraflow(*grad, "--freeze", "wte", "--out", before / "g")
    contraflow(*grad, "--out", tmp_path / "new")
    old, new = contents(before)["g"], (tmp_path / "new").read_bytes()
    for status in with_each_fault(fault, (*grad, "--out", out / "g"), before, out):
        assert contents(out)["g"] in ((new,) if status == 0 else (old, new))
