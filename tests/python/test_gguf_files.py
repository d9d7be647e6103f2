"""GGUF files as people have them give the same loss, and bad ones are refused under tight caps."""

import os
import shutil
import struct

import gguf
import numpy as np
import pytest
from command import (
    LFS_POINTER,
    TEXT,
    cap,
    command_line,
    contraflow,
    logged_steps,
    refusal,
    start,
    wait_until,
)
from gguf_models import export, make_servable_model, read_tensors, rewrite
from llama_cpp_tools import split

Type = gguf.GGMLQuantizationType
UP = "blk.0.ffn_up.weight"


@pytest.fixture(scope="module")
def good(tmp_path_factory):
    folder = make_servable_model(tmp_path_factory.mktemp("good") / "model", "llama")
    file = folder.with_suffix(".gguf")
    export(folder, file, "--type", "q8_0")
    (file.parent / "text.txt").write_text("You may reproduce and distribute copies.")
    return file


def loss_of(model, good):
    return contraflow("eval", "--model", model, "--data", good.parent / "text.txt")["loss"]


def patched(offset, layout, value):
    def damage(good, out):
        data = bytearray(good.read_bytes())
        struct.pack_into(layout, data, offset(data) if callable(offset) else offset, value)
        out.write_bytes(data)

    return damage


def after(text, skipped=0):
    return lambda data: data.index(text.encode()) + len(text) + skipped


def changed(keys=None, tensors=None):
    return lambda good, out: rewrite(good, out, keys, tensors)


def of_bytes(change):
    return lambda good, out: out.write_bytes(change(good.read_bytes()))


def in_type(kind):
    return changed(
        tensors={UP: (np.zeros(gguf.quant_shape_to_byte_shape((256, 256), kind), "u1"), kind)}
    )


def huge_header(good, out):
    out.write_bytes(good.read_bytes()[:24] + struct.pack("<Q", 1 << 30))
    os.truncate(out, 1 << 32)


def test_forms_of_one_model(good, tmp_path):
    expected = loss_of(good, good)
    for name in ("MODEL.GGUF", "sha256-0123abcd", "with a space é.gguf"):
        (tmp_path / name).symlink_to(good)
        assert loss_of(tmp_path / name, good) == expected
    patched(4, "<I", 2)(good, tmp_path / "version2.gguf")
    assert loss_of(tmp_path / "version2.gguf", good) == expected
    assert loss_of(rewrite(good, tmp_path / "aligned.gguf", alignment=4096), good) == expected
    optional = (
        "vocab_size",
        "attention.key_length",
        "attention.value_length",
        "rope.dimension_count",
    )
    keys = {f"llama.{key}": None for key in optional} | {"tokenizer.ggml.add_bos_token": None}
    assert loss_of(rewrite(good, tmp_path / "older.gguf", keys), good) == expected

    first, second, *_ = split(good, tmp_path / "part", 12)
    assert loss_of(first, good) == expected
    assert "give the first" in refusal("eval", "--model", second, "--data", TEXT)
    assert "never replaced" in refusal("export", "--model", first, "--out", second, "--overwrite")
    second.unlink()
    assert f"{second}: No such file" in refusal("eval", "--model", first, "--data", TEXT)


def test_the_projections_of_a_delta_rule_may_be_stored_as_one(good, tmp_path):
    file = export(
        make_servable_model(tmp_path / "model", "qwen3_5_text"),
        tmp_path / "apart.gguf",
        "--type",
        "f32",
    )
    stored, tensors = read_tensors(file), {}
    merges = {
        "attn_qkv_gate": ("attn_qkv", "attn_gate"),
        "ssm_beta_alpha": ("ssm_beta", "ssm_alpha"),
    }
    for whole, parts in merges.items():
        names = [f"blk.0.{part}.weight" for part in parts]
        rows = np.concatenate([stored[name] for name in names])
        tensors |= {
            f"blk.0.{whole}.weight": (rows, gguf.GGMLQuantizationType.F32),
            **dict.fromkeys(names),
        }
    merged = rewrite(file, tmp_path / "merged.gguf", tensors=tensors)
    assert loss_of(merged, good) == loss_of(file, good)


def test_an_end_of_turn_that_a_converter_took_for_an_ordinary_token(good, tmp_path):
    ordinary = rewrite(good, tmp_path / "model.gguf", {"tokenizer.ggml.token_type": [1] * 2560})
    ids = contraflow("generate", "--model", ordinary, "--prompt", "<|im_end|>", "--max-tokens", 0)
    assert ids["prompt_ids"] == [2500, 2503]


BAD_FILES = [
    (of_bytes(lambda _: b""), "empty"),
    (of_bytes(lambda _: LFS_POINTER), "Git LFS pointer"),
    (of_bytes(lambda _: b"<!DOCTYPE html>\x1b[2J"), 'not a GGUF file; it begins with "<!DOCTYPE'),
    (of_bytes(lambda data: data[:5000]), "cut off or damaged within its header"),
    (of_bytes(lambda data: data[:-100]), "cut off: its tensors need"),
    (patched(4, "<I", 1), "version 1 of GGUF"),
    (patched(4, ">I", 3), "big-endian"),
    (patched(8, "<Q", 1 << 60), "tensors exceed the limit"),
    (patched(16, "<Q", 1 << 60), "keys exceed the limit"),
    (patched(24, "<Q", (1 << 64) - 1), "damaged within its header"),
    (huge_header, "header exceeds the limit"),
    (patched(after("tokenizer.ggml.tokens", 8), "<Q", 1 << 40), "exceeds the limit"),
    (patched(after("llama.block_count"), "<I", 99), "no type of value 99"),
    (patched(after(UP), "<I", 9), "limit of 4 dimensions"),
    (patched(after(UP, 12), "<Q", 1 << 62), "impossible shape"),
    (patched(after(UP, 4), "<Q", 250), "not whole blocks of Q8_0"),
    (patched(after(UP, 20), "<I", 1000), "has the type number 1000"),
    (patched(after(UP, 24), "<Q", 0), "overlaps"),
    (patched(after(UP, 24), "<Q", 7), "not aligned"),
    (in_type(Type.Q2_K), "has the type Q2_K, which is not supported"),
    (in_type(Type.IQ4_XS), "has the type IQ4_XS"),
    (changed(tensors={UP: None}), f'"{UP}" is missing'),
    (changed(tensors={"output.bias": (np.ones(9, "f4"), Type.F32)}), '"output.bias" has no place'),
    (changed(tensors={"rope_freqs.weight": (np.arange(32, 0, -1, "f4"), Type.F32)}), "scales RoPE"),
    (changed({"general.architecture": "mamba"}), '"mamba", which is not supported'),
    (changed({"general.type": "adapter"}), "an adapter, not a model"),
    (changed({"llama.block_count": 100000}), "from 0 to 256"),
    (changed({"llama.embedding_length": None}), '"llama.embedding_length" is missing'),
    (changed({"llama.feed_forward_length": 1 << 24}), "where [16777216, 256] is expected"),
    (changed({"llama.attention.head_count": [4, 2]}), "not a list"),
    (changed({"llama.expert_count": 8}), '"llama.expert_count" is not supported'),
    (changed({"llama.rope.scaling.type": "dynamic"}), '"dynamic", which is not supported'),
    (changed({"llama.rope.scaling.attn_factor": 2.0}), "attn_factor"),
    (changed({"tokenizer.ggml.model": "t5"}), '"t5", which is not supported'),
    (changed({"tokenizer.ggml.model": "none"}), "has no tokenizer"),
    (changed({"tokenizer.ggml.pre": "viking"}), '"viking", which is not supported'),
    (changed({"tokenizer.ggml.pre": None}), "convert the model again"),
    (changed({"tokenizer.ggml.token_type": [1]}), "shorter than the list of tokens"),
    (patched(after("tokenizer.ggml.tokens", 24), "B", 0xFF), "UTF-8"),
]


@pytest.mark.parametrize(("damage", "cause"), BAD_FILES)
def test_a_bad_file_is_named_with_its_cause(damage, cause, good, tmp_path):
    file, out = tmp_path / "bad.gguf", tmp_path / "out"
    damage(good, file)
    for call in (("eval",), ("train", "--out", out)):
        message = refusal(*call, "--model", file, "--data", TEXT, "--threads", 1, preexec_fn=cap)
        assert f"{file}: " in message
        assert cause in message
        assert not out.exists()


def test_a_file_in_the_wrong_place_gets_the_cure(good, tmp_path):
    evaluate = ("eval", "--data", TEXT, "--model")
    (tmp_path / "model.gguf").symlink_to(good)
    assert "give that file as the model" in refusal(*evaluate, tmp_path)
    shutil.copy(good.with_suffix("") / "config.json", tmp_path)
    assert "give this file as the model" in refusal(*evaluate, tmp_path)
    assert "No such file" in refusal(*evaluate, tmp_path / "absent.gguf")
    assert "give the PEFT folder" in refusal(*evaluate, good, "--adapter", good)


@pytest.mark.parametrize("change", ["written", "cut short", "deleted", "written, with --no-mmap"])
def test_a_file_that_changes_under_a_run(change, good, tmp_path):
    file, out = shutil.copy(good, tmp_path / "model.gguf"), tmp_path / "out"
    flags = ["--lora-rank", 2, "--seq", 16, "--steps", 10**6, "--val-batches", 1, "--lr", 1e-5]
    flags += ["--no-mmap"] * change.endswith("--no-mmap")
    process = start(command_line("train", "--model", file, "--data", TEXT, "--out", out, *flags))
    wait_until(lambda: logged_steps(out), process)
    if change == "deleted":
        file.unlink()
    else:
        with file.open("r+b") as stream:
            stream.truncate(64) if change == "cut short" else stream.write(b"GGUF")
    if change in ("written", "cut short"):
        message = process.communicate()[1]
        assert process.returncode == 1
        assert "has been written to" in message or "has shrunk" in message
    else:
        steps = len(logged_steps(out))
        wait_until(lambda: len(logged_steps(out)) > steps + 2, process)
        process.terminate()
        process.communicate()
        assert (out / "adapter_model.safetensors").exists()
