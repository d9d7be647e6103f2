"""The command's forms, output and refusals, as a user meets them."""

import csv
import math
import os
import pty
import re
import resource
import subprocess
from xml.etree import ElementTree

import pytest
from command import (
    EXAMPLE_DATA,
    TEXT,
    command_line,
    contents,
    contraflow,
    figures,
    refusal,
    run,
    write_config,
    write_uneven_examples,
)

SHAPE = ("--batch", 4, "--seq", 32)


@pytest.fixture(scope="module")
def config(tmp_path_factory):
    return write_config(tmp_path_factory.mktemp("cli") / "config")


@pytest.fixture(scope="module")
def train(config):
    return ("train", "--model", config, "--data", TEXT, *SHAPE)


@pytest.fixture(scope="module")
def trained(train, tmp_path_factory):
    out = tmp_path_factory.mktemp("cli") / "trained"
    flags = ("--steps", 150, "--lr", 1e-2, "--eval-every", 50, "--json")
    return out, run(*train, "--out", out, *flags)


@pytest.fixture(scope="module")
def model(trained):
    return trained[0]


def test_validation_loss_falls_and_is_that_of_the_last_tenth(trained, tmp_path):
    out, result = trained
    report = figures(result)
    assert report["val_loss"] < 0.5 * math.log(256)  # the bytes' frequencies alone give 3.04
    assert report["train_loss"] < 0.6 * math.log(256)
    assert report["tokens_per_s"] > 0
    assert report["resumed_from_step"] == 0
    text = TEXT.read_bytes()
    (tmp_path / "tenth.txt").write_bytes(text[-math.ceil(len(text) / 10) :])
    again = contraflow("eval", "--model", out, "--data", tmp_path / "tenth.txt", *SHAPE)
    assert again["loss"] == report["val_loss"]


def test_a_log_gets_plain_lines_and_the_folder_gets_metrics_and_a_chart(trained):
    out, result = trained
    assert not {"\r", "\x1b"} & set(result.stdout)
    for part in ("memory ", "step 150/150", "tokens/s", " left", "val_loss"):
        assert part in result.stdout
    assert contents(out).keys() == {"config.json", "model.safetensors", "metrics.csv", "loss.svg"}
    rows = list(csv.DictReader((out / "metrics.csv").read_text().splitlines()))
    assert [int(row["step"]) for row in rows] == list(range(151))
    assert [int(row["step"]) for row in rows if row["val_loss"]] == [0, 50, 100, 150]
    assert float(rows[-1]["train_loss"]) == figures(result)["train_loss"]
    assert float(rows[-1]["learning_rate"]) == pytest.approx(1e-3)
    assert all(float(row["gradient_norm"]) > 0 < float(row["tokens_per_s"]) for row in rows[1:])
    assert len(ElementTree.parse(out / "loss.svg").findall("{*}circle")) == 4


def test_a_terminal_gets_a_bar(train, tmp_path):
    ours, theirs = pty.openpty()
    line = command_line(*train, "--out", tmp_path, "--steps", 10**9, "--eval-every", 0)
    with subprocess.Popen(line, stdout=theirs, env={**os.environ, "TERM": "xterm"}) as process:
        os.close(theirs)
        shown = b""
        while shown.count(b"\r[") < 2:
            shown += os.read(ours, 4096)
        process.kill()
    os.close(ours)
    frame = shown.split(b"\r[")[1]
    assert b"tokens/s" in frame
    assert len(frame.removesuffix(b"\x1b[K")) < 80


def test_threads_and_recomputation_change_no_bit(train, tmp_path):
    weights = set()
    for i, flags in enumerate([(1,), (2,), (5,), (2, "--recompute")]):
        contraflow(*train, "--out", tmp_path / str(i), "--steps", 5, "--threads", *flags)
        weights.add(contents(tmp_path / str(i))["model.safetensors"])
    contraflow(*train, "--out", tmp_path / "seed", "--steps", 5, "--seed", 1)
    assert len(weights) == 1
    assert contents(tmp_path / "seed")["model.safetensors"] not in weights


def test_every_target_and_precision_finds_the_loss(model, tmp_path):
    data = write_uneven_examples(tmp_path / "data.jsonl", 9)
    evaluate = ("eval", "--model", model, "--data", data)
    best = contraflow(*evaluate)
    assert contraflow("grad", *evaluate[1:], "--out", tmp_path / "g") == pytest.approx(best)
    assert contraflow(*evaluate, "--precision", "bf16") == pytest.approx(best, rel=0.02)
    for target in contraflow("targets")["targets"]:
        assert contraflow(*evaluate, "--target", target) == pytest.approx(best, rel=1e-5)


def test_generate_repeats_with_its_seed_and_prints_only_text(model):
    generate = ("generate", "--model", model, "--max-tokens", 40, "--prompt")
    first = contraflow(*generate, "The ", "--seed", 1)
    assert first["prompt_ids"] == list(b"The ")
    assert first["text"] == bytes(first["output_ids"]).decode(errors="replace")
    assert contraflow(*generate, "The ", "--seed", 1) == first
    assert contraflow(*generate, "The ", "--seed", 2) != first
    greedy = contraflow(*generate, "The ", "--temperature", 0)
    assert contraflow(*generate, "The ", "--top-k", 1) == greedy
    assert run(*generate, "\x1b[2J").stdout.startswith("\\x1b[2J")


def test_an_adapter_learns_and_merges(model, tmp_path):
    data, adapter, merged = tmp_path / "data.txt", tmp_path / "adapter", tmp_path / "merged"
    data.write_text("0123456789 " * 100)
    on_data = ("--data", data, *SHAPE)
    flags = ("--lora-rank", 4, "--steps", 40, "--lr", 1e-2)
    contraflow("train", "--model", model, *on_data, "--out", adapter, *flags)
    contraflow("merge", "--model", model, "--adapter", adapter, "--out", merged)
    adapted = contraflow("eval", "--model", model, "--adapter", adapter, *on_data)
    assert adapted["loss"] < contraflow("eval", "--model", model, *on_data)["loss"] - 0.5
    assert contraflow("eval", "--model", merged, *on_data) == pytest.approx(adapted, rel=1e-5)
    assert "--overwrite" in refusal(
        "merge", "--model", model, "--adapter", adapter, "--out", merged
    )


def test_data_saved_on_windows_trains_to_the_same_bits(config, tmp_path):
    clean = write_uneven_examples(tmp_path / "clean.jsonl", 20)
    windows = tmp_path / "windows.jsonl"
    windows.write_bytes(b"\xef\xbb\xbf" + clean.read_bytes().strip().replace(b"\n", b"\r\n\r\n"))
    for data in (clean, windows):
        out = tmp_path / data.stem
        result = run("train", "--model", config, "--data", data, "--out", out, "--seq", 24)
        assert "examples were cut to --seq 24" in result.stderr
    weights = [contents(tmp_path / name)["model.safetensors"] for name in ("clean", "windows")]
    assert weights[0] == weights[1]


def test_bench_reports_its_figures_and_knows_its_memory():
    model = EXAMPLE_DATA / "tiny-gemma"
    bench = ("bench", "--model", model, "--steps", 1, "--warmup", 0)
    report = contraflow(*bench, "--batch", 128, "--seq", 64, "--profile")
    assert report["tokens_per_s"] == pytest.approx(128 * 64 / report["step_s"])
    assert report["target"] == contraflow("targets")["targets"][0]
    assert report["profile"]
    assert abs(report["peak_mib"] - report["estimate_mib"]) < 0.1 * report["peak_mib"] + 20
    assert contraflow(*bench, "--decode")["tokens_per_s"] > 0


@pytest.mark.parametrize(
    "flags",
    [
        ("--steps", -1),
        ("--batch", 0),
        ("--lr", "nan"),
        ("--precision", "f16"),
        ("--target", "Z80"),
        ("--lora-alpha", 2),
        ("--lora-alpha", 0, "--lora-rank", 2),
        ("--lora-alpha", 1e-60, "--lora-rank", 2),
        ("--unknown",),
    ],
)
def test_a_wrong_call_names_the_flag(train, tmp_path, flags):
    result = run(*train, "--out", tmp_path / "out", *flags)
    assert (result.returncode, result.stdout) == (2, "")
    assert flags[0] in result.stderr
    assert not contents(tmp_path)


def test_no_command_is_a_wrong_call_and_help_is_not():
    assert [run(*call).returncode for call in [(), ("train",), ("train", "--help")]] == [2, 2, 0]


def test_bad_input_is_named_and_changes_nothing(model, tmp_path):
    def error(folder, data):
        text = refusal("train", "--model", folder, "--data", data, "--out", tmp_path / "out")
        assert not (tmp_path / "out").exists()
        return text

    assert "absent.txt" in error(model, tmp_path / "absent.txt")
    assert "nowhere" in error(tmp_path / "nowhere", TEXT)
    ids = tmp_path / "ids.jsonl"
    ids.write_text('{"input_ids": [1, 2]}\n{"input_ids": [1, 256]}\n')
    assert "ids.jsonl: line 2" in error(model, ids)
    assert "256" in error(model, ids)

    weights = contents(model)["model.safetensors"]
    cut = write_config(tmp_path / "cut")
    (cut / "model.safetensors").write_bytes(weights[:-1])
    assert "model.safetensors: the file is cut off" in error(cut, TEXT)
    wide = write_config(tmp_path / "wide", n_embd=26)
    (wide / "model.safetensors").write_bytes(weights)
    assert "[256, 24], where [256, 26] is expected" in error(wide, TEXT)


def test_a_sequence_past_the_learned_positions_is_refused_before_anything_is_written(
    train, tmp_path
):
    assert "64" in refusal(*train, "--out", tmp_path / "out", "--seq", 65)
    assert not contents(tmp_path)


def test_an_earlier_result_stays_unless_told(train, model, tmp_path):
    again = (*train, "--out", tmp_path, "--steps", 2)
    contraflow(*again)
    before = contents(tmp_path)
    assert "--overwrite" in refusal(*again, "--seed", 1)
    assert "--overwrite" in refusal(*again, "--seed", 1, "--resume")
    assert "starts from this folder" in refusal(*again, "--model", tmp_path, "--overwrite")
    assert contents(tmp_path) == before
    contraflow(*again, "--seed", 1, "--overwrite")
    assert contents(tmp_path)["model.safetensors"] != before["model.safetensors"]


def test_a_run_that_cannot_fit_is_refused_with_advice(tmp_path):
    def cap_memory():
        resource.setrlimit(resource.RLIMIT_AS, (2 << 30, 2 << 30))

    huge = write_config(tmp_path / "huge", n_embd=16384, n_layer=200)
    large = write_config(tmp_path / "large", n_embd=2048, n_layer=4)
    train = ("train", "--data", TEXT, "--out", tmp_path / "out", "--threads", 2, "--model")
    for text in (
        refusal(*train, large, "--memory-limit", 1000),
        refusal("bench", "--model", large, "--seq", 8, "--memory-limit", 1000),
        refusal(*train, large, preexec_fn=cap_memory),
    ):
        for part in ("not enough memory", "--batch", "--recompute", "bf16", "--lora-rank"):
            assert part in text
        assert "would not fit even without its activations" in text
    for text in (
        refusal(*train, huge),
        refusal("bench", "--model", huge, "--seq", 8),
        refusal("bench", "--model", huge, "--seq", 8, "--decode"),
        refusal(*train, large, "--memory-limit", 100),
    ):
        assert "not enough memory: the weights alone need" in text
        assert "smaller model" in text
        assert "--batch" not in text
    assert not (tmp_path / "out").exists()


def test_weights_that_cannot_fit_are_refused_by_the_commands_that_do_not_train(model, tmp_path):
    adapter = tmp_path / "adapter"
    contraflow(
        "train", "--model", model, "--data", TEXT, "--out", adapter, "--steps", 0, "--lora-rank", 1
    )
    for call in [
        ("eval", "--data", TEXT),
        ("generate", "--prompt", "a"),
        ("merge", "--adapter", adapter, "--out", tmp_path / "out"),
    ]:
        assert "the weights alone need" in refusal(*call, "--model", model, "--memory-limit", 0)


def test_a_model_that_is_no_folder_is_told_what_it_needs(model, tmp_path):
    def error(name):
        return refusal("eval", "--model", name, "--data", TEXT, cwd=tmp_path)

    assert "hf download Qwen/Qwen3-0.6B --local-dir" in error("Qwen/Qwen3-0.6B")
    assert "hf download" not in error(tmp_path / "absent")
    assert "give the folder that holds" in error(model / "model.safetensors")


def test_the_help_and_the_manual_have_the_same_flags_and_defaults():
    manual = (EXAMPLE_DATA.parents[1] / "docs" / "trainer.md").read_text()
    tables = manual[manual.index("| Command | Does") : manual.index("## What `train` shows")]
    commands = re.findall(r"^\| `(\w+) --model", tables, re.MULTILINE)
    helps = {name: " ".join(run(name, "--help").stdout.split()) for name in commands}
    flag = r"--[a-z][a-z0-9-]+"
    assert set(re.findall(flag, " ".join(helps.values()))) - {"--help"} == set(
        re.findall(flag, tables)
    )
    assert "5e-5 for a trained model without LoRA" in helps["train"]
    assert "f32 if adapted, else as stored" in helps["merge"]


def test_flags_that_have_no_effect_say_so(train, tmp_path):
    result = run(*train, "--out", tmp_path, "--steps", 0, "--lora-rank", 0, "--lora-alpha", 2)
    assert "the other LoRA flags have no effect" in result.stderr


def test_a_list_of_names_may_be_given_in_several_flags(train, tmp_path):
    def trained(name, *flags):
        output = run(*train, "--out", tmp_path / name, "--steps", 0, *flags).stdout
        return re.search(r"(\d+) trained", output)[1]

    assert trained("a", "--freeze", "wte", "--freeze", "h.0") == trained("b", "--freeze", "wte,h.0")
