"""Files as people save them give the same loss, and bad ones are refused under tight caps."""

import json
import os
import shutil
import struct

import pytest
import torch
from command import LFS_POINTER, MIB, cap, contraflow, refusal
from reference import make_model

TEXT = "First line, with a é.\n\nThird line.\nAnd the last one.\n"
LINES = [
    {"text": "One line.\nAnd another."},
    {"prompt": "2 + 2 =", "completion": " 4"},
    {"input_ids": [5, 6, 7, 8], "labels": [-100, -100, 7, 9]},
]
JSONL = "".join(json.dumps(line) + "\n" for line in LINES)


@pytest.fixture(scope="module")
def good(tmp_path_factory):
    folder = make_model(tmp_path_factory.mktemp("good"), "llama", vocab_size=256, eos_token_id=2)
    (folder / "data.jsonl").write_text(JSONL)
    return folder


def test_how_data_was_saved_does_not_change_the_loss(good, tmp_path):
    def loss(name, text):
        (tmp_path / name).write_bytes(text.encode())
        return contraflow("eval", "--model", good, "--data", tmp_path / name, "--seq", 32)

    for name, text in (("data.txt", TEXT), ("data.jsonl", JSONL)):
        assert loss(name, "\ufeff" + text.replace("\n", "\r\n")) == loss(name, text)
    assert loss("data.jsonl", "\n" + JSONL.replace("\n", "\n \n")) == loss("data.jsonl", JSONL)
    assert loss("data.jsonl", JSONL.rstrip()) == loss("data.jsonl", JSONL)
    assert loss("data.txt", TEXT.rstrip())["tokens"] == loss("data.txt", TEXT)["tokens"] - 1


def safetensors(header, length=None):
    text = json.dumps(header).encode()
    return struct.pack("<Q", length or len(text)) + text


def tensor(shape, size):
    return {"x": {"dtype": "F32", "shape": shape, "data_offsets": [0, size]}}


def replaced(contents):
    return lambda path: path.write_bytes(contents)


def edited(**changes):
    return lambda path: path.write_text(json.dumps(json.loads(path.read_text()) | changes))


def sized(size, start=b""):
    """Sparse, so it costs no disk."""

    def write(path):
        path.write_bytes(start)
        os.truncate(path, size)

    return write


def as_only_weights(write):
    def replace(path):
        path.with_name("model.safetensors").rename(path.parent.parent / "outside.safetensors")
        write(path)

    return replace


def index_of(shard):
    index = {"weight_map": {"model.norm.weight": shard}}
    return as_only_weights(replaced(json.dumps(index).encode()))


def crowded(path):
    path.write_bytes(b'{"input_ids": [' + b"0," * 20_000_000 + b"0]}")


def pickled(path):
    torch.save({"weight": torch.zeros(3)}, path)


WEIGHTS, INDEX, CONFIG = "model.safetensors", "model.safetensors.index.json", "config.json"
BAD_FILES = [
    (WEIGHTS, replaced(LFS_POINTER), "Git LFS pointer"),
    (WEIGHTS, pickled, "pickle checkpoint"),
    (WEIGHTS, replaced(b""), "cut off"),
    (WEIGHTS, replaced(b"<!DOCTYPE html><title>Sign in</title>"), "not a safetensors file"),
    (WEIGHTS, lambda path: os.truncate(path, path.stat().st_size - 1), "cut off"),
    (WEIGHTS, replaced(safetensors({}, length=1 << 60)), "exceeds the limit"),
    (WEIGHTS, replaced(safetensors(tensor([1 << 38], 1 << 40))), "cut off"),
    (WEIGHTS, replaced(safetensors(tensor([1 << 33, 1 << 33], 0))), "does not fit its shape"),
    (WEIGHTS, sized(4096 * MIB, safetensors({})), "follow the last tensor"),
    ("pytorch_model.bin", as_only_weights(pickled), "pickle checkpoint"),
    ("model.gguf", as_only_weights(replaced(b"GGUF")), "give this file as the model"),
    (INDEX, index_of("../outside.safetensors"), "outside the model's folder"),
    (INDEX, index_of("/outside.safetensors"), "outside the model's folder"),
    (CONFIG, replaced(LFS_POINTER), "Git LFS pointer"),
    (CONFIG, replaced(b'{"model_type": "llama",\n}'), "invalid JSON at line 2"),
    (CONFIG, replaced(b"[" * 500_000), "nesting exceeds the limit"),
    (CONFIG, sized(4096 * MIB), "exceed the limit"),
    (CONFIG, edited(hidden_size=1 << 40), "hidden_size"),
    (CONFIG, edited(num_hidden_layers=10**9), "num_hidden_layers"),
    (CONFIG, edited(vocab_size=1 << 24, hidden_size=6 << 20), "has the shape [256, 42]"),
    (CONFIG, edited(num_hidden_layers=2), "has no place"),
    (CONFIG, edited(num_hidden_layers=4), "is missing"),
    ("tokenizer.json", replaced(LFS_POINTER), "Git LFS pointer"),
    ("tokenizer.json", sized(4096 * MIB), "exceed the limit"),
    ("tokenizer.json", crowded, "values exceeds the limit"),
    ("tokenizer.json", replaced(b'{"model": {"type": "Unigram"}}'), "Unigram"),
    ("data.jsonl", replaced(LFS_POINTER), "Git LFS pointer"),
    ("data.jsonl", sized(4096 * MIB), "line 1 exceeds the limit"),
    ("data.jsonl", crowded, "values exceeds the limit"),
    ("data.jsonl", replaced(b'{"text": ' + b"[" * 500_000), "nesting exceeds the limit"),
    ("data.jsonl", replaced(b'{"text": "ab"}\n{"input_ids": [1, 256]}'), "line 2"),
    ("data.jsonl", replaced(JSONL.encode("utf-16")), "UTF-16"),
]


@pytest.mark.parametrize(("name", "damage", "cause"), BAD_FILES)
def test_a_bad_file_is_named_with_its_cause(name, damage, cause, good, tmp_path):
    folder, out = shutil.copytree(good, tmp_path / "model"), tmp_path / "out"
    damage(folder / name)
    files = ("--model", folder, "--data", folder / "data.jsonl", "--threads", "1")
    for call in (("eval",), ("grad", "--out", out), ("train", "--out", out)):
        message = refusal(*call, *files, preexec_fn=cap)
        # Where the two disagree, the tensor is named with its file.
        assert any(f"{folder / file}: " in message for file in (name, WEIGHTS))
        assert cause in message
        assert not out.exists()
