"""What each command does with the files that are already in --out."""

import os
import shutil

import pytest
from command import (
    command_line,
    contents,
    contraflow,
    logged_steps,
    refusal,
    run,
    start,
    wait_until,
    write_config,
    write_lines,
    write_model,
    write_tokenizer,
)
from safetensors.numpy import load_file, save_file

TOKENIZER = {"tokenizer.json", "tokenizer_config.json", "generation_config.json"}
RECORDS = {"metrics.csv", "loss.svg"}
MODEL = {"config.json", "model.safetensors"} | TOKENIZER
ADAPTER = {"adapter_config.json", "adapter_model.safetensors"} | TOKENIZER
WRITES = {"train": MODEL | RECORDS, "lora": ADAPTER | RECORDS, "merge": MODEL}
PART_OF_A_RESULT = [
    *sorted(MODEL | ADAPTER),
    "vocab.json",
    "merges.txt",
    "chat_template.jinja",
    "additional_chat_templates/tools.jinja",
    "model.safetensors.index.json",
    "model-00001-of-00002.safetensors",
    "user_parameters.safetensors",
    "training.checkpoint",
]


@pytest.fixture(scope="module")
def originals(tmp_path_factory):
    folder = tmp_path_factory.mktemp("outputs")
    write_tokenizer(write_model(folder / "model"))
    write_lines(folder / "data.jsonl", *[{"prompt": "ab", "completion": "cd"}] * 3)
    contraflow(*calls(folder)["lora"], "--out", folder / "adapter")
    return folder


@pytest.fixture
def inputs(originals, tmp_path):
    return shutil.copytree(originals, tmp_path / "inputs")


@pytest.fixture
def out(tmp_path):
    (tmp_path / "out").mkdir()
    (tmp_path / "out" / "notes.txt").write_text("mine")
    return tmp_path / "out"


def calls(inputs):
    model, data = ("--model", inputs / "model"), ("--data", inputs / "data.jsonl")
    return {
        "train": ("train", *model, *data, "--steps", 2),
        "lora": ("train", *model, *data, "--steps", 2, "--lora-rank", 2),
        "merge": ("merge", *model, "--adapter", inputs / "adapter"),
        "grad": ("grad", *model, *data),
    }


@pytest.mark.parametrize("command", WRITES)
def test_a_file_of_the_user_goes_only_with_overwrite(inputs, tmp_path, command):
    for i, name in enumerate([*PART_OF_A_RESULT, *RECORDS & WRITES[command]]):
        out = tmp_path / str(i)
        (out / name).parent.mkdir(parents=True)
        mine = {name: b"mine", "notes.txt": b"mine too"}
        for file, text in mine.items():
            (out / file).write_bytes(text)
        call = (*calls(inputs)[command], "--out", out)
        assert "--overwrite" in refusal(*call), name
        if command != "merge":
            refusal(*call, "--resume")
        assert contents(out) == mine, name
        contraflow(*call, "--overwrite")
        after = contents(out)
        assert after.keys() == WRITES[command] | {"notes.txt"}, name
        assert [file for file in after if after[file].startswith(b"mine")] == ["notes.txt"]


@pytest.mark.parametrize("command", WRITES)
@pytest.mark.parametrize("earlier", WRITES)
def test_overwriting_leaves_the_files_of_one_run(inputs, out, tmp_path, earlier, command):
    checkpoints = () if earlier == "merge" else ("--save-every", 1, "--seed", 1)
    contraflow(*calls(inputs)[earlier], "--out", out, *checkpoints)
    before = contents(out)
    call = calls(inputs)[command]
    refusal(*call, "--out", out)
    assert contents(out) == before
    contraflow(*call, "--out", out, "--overwrite")
    contraflow(*call, "--out", tmp_path / "fresh")
    after, fresh = contents(out), contents(tmp_path / "fresh")
    assert after.keys() == fresh.keys() | {"notes.txt"}
    assert all(after[name] == fresh[name] for name in fresh.keys() - {"metrics.csv"})


def test_merging_leaves_records_that_no_run_wrote(inputs, out):
    (out / "metrics.csv").write_text("mine")
    for flags in [(), ("--overwrite",)]:
        contraflow(*calls(inputs)["merge"], "--out", out, *flags)
        assert contents(out)["metrics.csv"] == b"mine"


def test_resuming_keeps_a_copy_of_a_tokenizer_file_that_the_user_has_put_there(inputs, out):
    call = (*calls(inputs)["lora"], "--out", out, "--resume")
    contraflow(*call)
    (out / "chat_template.jinja").write_text("mine")
    contraflow(*call, "--steps", 3)
    assert contents(out)["chat_template.jinja.backup"] == b"mine"
    assert [name for name in contents(out) if "backup" in name] == ["chat_template.jinja.backup"]


@pytest.mark.parametrize(("command", "other"), [("lora", "model"), ("train", "adapter")])
def test_resuming_leaves_a_result_of_the_other_kind(inputs, out, command, other):
    call = (*calls(inputs)[command], "--out", out, "--resume")
    contraflow(*call)
    theirs = {
        name: text
        for name, text in contents(inputs / other).items()
        if name not in TOKENIZER | RECORDS
    }
    for name, text in theirs.items():
        (out / name).write_bytes(text)
    result = run(*call, "--steps", 3)
    assert (result.returncode, result.stderr.count("this run did not write")) == (0, 1)
    assert theirs.items() <= contents(out).items()
    contraflow(*call, "--steps", 3, "--overwrite")
    assert contents(out).keys() == WRITES[command] | {"notes.txt", "training.checkpoint"}


@pytest.mark.parametrize("command", WRITES)
def test_an_input_is_never_replaced(inputs, out, command):
    call = (*calls(inputs)[command], "--overwrite", "--out")
    (inputs / "alias").symlink_to("model")
    (inputs / "model" / "model.safetensors").rename(out / "model.safetensors")
    (inputs / "model" / "model.safetensors").symlink_to(out / "model.safetensors")
    before = contents(inputs), contents(out)
    for folder in (inputs / "model", inputs / "alias", inputs / "model" / ".." / "model"):
        assert "starts from this folder" in refusal(*call, folder)
    assert "never replaced" in refusal(*call, out)
    assert "starts from this folder" in refusal(
        *calls(inputs)["merge"], "--overwrite", "--out", inputs / "adapter"
    )
    assert (contents(inputs), contents(out)) == before


@pytest.mark.parametrize("flag", ["--data", "--val-data"])
@pytest.mark.parametrize("name", ["metrics.csv", "merges.txt"])
def test_data_that_lies_in_the_output_folder_is_never_replaced(inputs, out, flag, name):
    (out / name).write_text("abc abc abc")
    text = refusal(*calls(inputs)["train"], flag, out / name, "--out", out, "--overwrite")
    assert "never replaced" in text
    assert (out / name).read_text() == "abc abc abc"


@pytest.mark.parametrize("command", WRITES)
def test_a_link_to_an_input_is_replaced_and_not_written_through(inputs, out, command):
    before = contents(inputs)
    (out / "tokenizer.json").symlink_to(inputs / "model" / "tokenizer.json")
    (out / "config.json").symlink_to(inputs / "model" / "config.json")
    os.link(inputs / "model" / "model.safetensors", out / "model.safetensors")
    contraflow(*calls(inputs)[command], "--out", out, "--overwrite")
    assert contents(inputs) == before


@pytest.mark.parametrize("command", WRITES)
def test_a_file_or_a_folder_in_the_way_is_refused_before_the_work(inputs, out, command):
    (out / "tokenizer.json").mkdir()
    call = (*calls(inputs)[command], "--overwrite", "--out")
    assert "not a regular file" in refusal(*call, out)
    assert "not a folder" in refusal(*call, out / "notes.txt")
    assert contents(out) == {"notes.txt": b"mine"}


def test_grad_replaces_only_gradients(inputs, out):
    grad = (*calls(inputs)["grad"], "--out")
    (out / "empty").touch()
    for file in (
        out / "empty",
        out / "new",
        out / "new",
        *[inputs / "model" / "g.safetensors"] * 2,
    ):
        contraflow(*grad, file)
        assert "transformer.wte.weight" in load_file(file)
    shutil.copy(inputs / "model" / "model.safetensors", out / "copy.safetensors")
    before = contents(inputs), contents(out)
    for file in ("notes.txt", "copy.safetensors"):
        assert "--overwrite" in refusal(*grad, out / file)
    for file in ("model/model.safetensors", "model/tokenizer.json", "data.jsonl"):
        assert "never replaced" in refusal(*grad, inputs / file)
        assert "never replaced" in refusal(*grad, inputs / file, "--overwrite")
    for file in (
        "model/user_parameters.safetensors",
        "adapter/adapter_model.safetensors",
        "adapter/metrics.csv",
    ):
        assert "belongs to the model or the run" in refusal(*grad, inputs / file, "--overwrite")
    assert "not a folder" in refusal(*grad, out / "absent" / "g")
    assert (contents(inputs), contents(out)) == before
    contraflow(*grad, out / "notes.txt", "--overwrite")
    assert contents(out)["notes.txt"] == contents(out)["new"]


def test_a_folder_that_a_run_is_writing_is_refused(inputs, out):
    process = start(command_line(*calls(inputs)["train"], "--steps", 10**9, "--out", out))
    wait_until(lambda: logged_steps(out), process)
    for command in WRITES:
        assert "another run is writing" in refusal(
            *calls(inputs)[command], "--out", out, "--overwrite"
        )
    for name in ("metrics.csv", "model.safetensors"):
        refusal(*calls(inputs)["grad"], "--out", out / name, "--overwrite")
    process.kill()
    process.wait(timeout=120)


def test_an_adapter_needs_a_base_with_weights(inputs, tmp_path):
    config = write_tokenizer(write_config(tmp_path / "config"))
    for call in (calls(inputs)["lora"], (*calls(inputs)["train"], "--adapter", inputs / "adapter")):
        assert "has no weights" in refusal(*call, "--model", config, "--out", tmp_path / "out")
    assert not (tmp_path / "out").exists()


def test_a_weight_too_large_for_f16_is_named(inputs, out):
    file = inputs / "model" / "model.safetensors"
    weights = load_file(file)
    weights["transformer.h.1.mlp.c_fc.weight"][3, 5] = 7e4
    save_file(weights, file)
    merge = (*calls(inputs)["merge"], "--out", out, "--type")
    assert '"transformer.h.1.mlp.c_fc.weight" has a value too large for f16' in refusal(
        *merge, "f16"
    )
    assert contents(out) == {"notes.txt": b"mine"}
    contraflow(*merge, "bf16")
    assert contraflow("eval", "--model", out, "--data", inputs / "data.jsonl")["loss"] > 0
