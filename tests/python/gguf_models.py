"""Small models that llama.cpp can run, and GGUF files as the `gguf` package sees them."""

import json
import re
import shutil
from functools import cache

import gguf
import numpy as np
import torch
from command import contraflow
from reference import LLAMA3_ROPE, make_model
from safetensors.torch import load_file, save_file
from tokenizers import pre_tokenizers as pre
from trained_tokenizers import TRAINED, byte_level
from transformers import AutoConfig

# Rows are whole blocks of every type.
SIZES = {
    "vocab_size": 2560,
    "hidden_size": 256,
    "intermediate_size": 256,
    "num_attention_heads": 4,
    "head_dim": 64,
    "num_hidden_layers": 2,
}
QWEN = {**SIZES, "use_sliding_window": False, "attention_bias": False}

# By family: the style of its tokenizer, and its changes to the config of reference.py.
MODELS = {
    "llama": ("llama3", {**SIZES, "attention_bias": True, "rope_scaling": LLAMA3_ROPE}),
    "qwen2": ("qwen", QWEN),
    "qwen3": ("qwen", {**QWEN, "head_dim": 128}),
    "gemma": ("gemma", SIZES),
    "gemma2": ("gemma", {**SIZES, "query_pre_attn_scalar": 64}),
    "gemma3_text": ("gemma", {**SIZES, "query_pre_attn_scalar": 64}),
    "gpt2": ("gpt2", {"vocab_size": 2560, "n_embd": 256, "n_head": 4, "n_layer": 2}),
}
TEMPLATE = "{% for m in messages %}[{{ m['role'] }}] {{ m['content'] }}{{ eos_token }}{% endfor %}"


def as_sentence_piece_gives_it(spec):
    """It joins any two tokens that make a third, and published tokenizers list all those pairs.

    It never joins the tokens of bytes.
    """
    vocabulary, merged = spec["model"]["vocab"], ("".join(m) for m in spec["model"]["merges"])
    spec["model"]["merges"] = [
        [token[:cut], token[cut:]]
        for token in dict.fromkeys(merged)
        for cut in reversed(range(1, len(token)))
        if token[:cut] in vocabulary
        and token[cut:] in vocabulary
        and not re.search("<0x..>", token)
    ]
    spec["added_tokens"] = [t for t in spec["added_tokens"] if "▁" not in t["content"]]
    return spec


@cache
def tokenizer_json(style):
    styles = {
        **TRAINED,
        "gpt2": lambda: byte_level(pre.ByteLevel(False)),
        "smollm": lambda: byte_level(pre.Digits(True), pre.ByteLevel(False)),
    }
    spec = json.loads(styles[style]().to_str())
    return json.dumps(as_sentence_piece_gives_it(spec) if spec["model"]["byte_fallback"] else spec)


def make_servable_model(folder, family, style=None, **changes):
    usual_style, sizes = MODELS[family]
    make_model(folder, family, **{**sizes, **changes})
    weights = load_file(folder / "model.safetensors")
    narrowed = {name: w / 3 if w.dim() == 2 else w.clone() for name, w in weights.items()}
    save_file(narrowed, folder / "model.safetensors", {"format": "pt"})
    (folder / "tokenizer.json").write_text(tokenizer_json(style or usual_style))
    settings = {"eos_token": "</s>", "chat_template": TEMPLATE}
    (folder / "tokenizer_config.json").write_text(json.dumps(settings))
    return folder


def export(model, out, *flags):
    contraflow("export", "--model", model, "--out", out, *flags)
    return out


class Conventions:
    """What llama.cpp's converter does to the tensors of a folder."""

    def __init__(self, folder):
        config = json.loads((folder / "config.json").read_text())
        self.name = config["model_type"].removesuffix("_text")
        self.head_size = getattr(AutoConfig.from_pretrained(folder), "head_dim", None)
        architecture = {name: key for key, name in gguf.MODEL_ARCH_NAMES.items()}[self.name]
        self.names = gguf.get_tensor_name_map(architecture, 64)

    def name_of(self, name):
        return self.names.get_name(name, try_suffixes=(".weight", ".bias"))

    def apply(self, name, values, undo=False):
        if self.name == "llama" and ("q_proj" in name or "k_proj" in name):
            halves = (self.head_size // 2, 2) if undo else (2, self.head_size // 2)
            return (
                values.reshape(-1, *halves, *values.shape[1:]).swapaxes(1, 2).reshape(values.shape)
            )
        if self.name.startswith("gemma") and name.endswith("norm.weight"):
            return values - 1 if undo else values + 1
        return values.T if self.name == "gpt2" and ".c_" in name else values


def read_tensors(file):
    tensors = gguf.GGUFReader(file).tensors
    return {t.name: gguf.dequantize(t.data, t.tensor_type) for t in tensors}


def read_keys(file):
    return {key: field.contents() for key, field in gguf.GGUFReader(file).fields.items()}


def types_in(file):
    return {tensor.tensor_type.name for tensor in gguf.GGUFReader(file).tensors}


def with_weights(folder, out, change):
    """A copy of `folder` in which each tensor is `change(its name, its values)`."""
    shutil.copytree(folder, out)
    weights = load_file(folder / "model.safetensors")
    changed = {
        name: torch.tensor(change(name, w.float().numpy()).copy()) for name, w in weights.items()
    }
    (out / "model.safetensors").unlink()
    save_file(changed, out / "model.safetensors", {"format": "pt"})
    return out


def expanded(file, folder, out):
    """The folder from which `file` came, with the values of the file."""
    conventions, tensors = Conventions(folder), read_tensors(file)

    def change(name, values):
        stored = conventions.name_of(name)
        return conventions.apply(name, tensors[stored], undo=True) if stored else values

    return with_weights(folder, out, change)


def rewrite(file, out, keys=None, tensors=None, alignment=None):
    """A copy with other keys, where None removes one, and other tensors: (bytes, type) or None."""
    reader = gguf.GGUFReader(file)
    entries = {k: (f.contents(), *f.types) for k, f in reader.fields.items() if "GGUF." not in k}
    for key, value in (keys or {}).items():
        entries[key] = value if value is None else (value, gguf.GGUFValueType.get_type(value))
    writer = gguf.GGUFWriter(out, entries.pop("general.architecture")[0])
    if alignment:
        writer.add_custom_alignment(alignment)
    for key, entry in entries.items():
        if entry is not None:
            writer.add_key_value(key, *entry)
    stored = {t.name: (np.array(t.data), t.tensor_type) for t in reader.tensors}
    for name, tensor in (stored | (tensors or {})).items():
        if tensor is not None:
            writer.add_tensor(name, tensor[0], raw_dtype=tensor[1])
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    return out
