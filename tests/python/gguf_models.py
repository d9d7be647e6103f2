"""Small models that llama.cpp can run, and GGUF files as the `gguf` package sees them."""

import json
import re
import shutil
from functools import cache

import gguf
import numpy as np
import torch
from command import contraflow
from reference import LLAMA3_ROPE, LONG_ROPE, make_model
from safetensors.torch import load_file, save_file
from tokenizers import pre_tokenizers as pre
from trained_tokenizers import TRAINED, byte_level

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
    "mistral": ("llama2", {**SIZES, "sliding_window": None}),
    "smollm3": ("llama3", {**SIZES, "num_hidden_layers": 4, "no_rope_layer_interval": 4}),
    "granite": ("smollm", SIZES),
    "phi3": (
        "llama2",
        {
            **SIZES,
            "sliding_window": None,
            "pad_token_id": None,
            "original_max_position_embeddings": 300,
            "rope_scaling": {
                **LONG_ROPE["rope_scaling"],
                "short_factor": [1 + i / 8 for i in range(24)],
                "long_factor": [2.0 + i for i in range(24)],
            },
        },
    ),
    "lfm2": ("llama3", {**SIZES, "conv_bias": False, "block_auto_adjust_ff_dim": False}),
    "qwen3_5_text": (
        "qwen",
        {
            **SIZES,
            "linear_num_value_heads": 4,
            "linear_key_head_dim": 64,
            "linear_value_head_dim": 64,
        },
    ),
    "gemma4_text": (
        "gemma",
        {
            **SIZES,
            "num_hidden_layers": 4,
            "layer_types": ["sliding_attention", "full_attention"] * 2,
            "num_kv_shared_layers": 2,
            "global_head_dim": 128,
            "hidden_size_per_layer_input": 256,
        },
    ),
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
        self.config = json.loads((folder / "config.json").read_text())
        name = self.config["model_type"].removesuffix("_text").replace("_", "")
        self.name = "llama" if name == "mistral" else name
        architecture = {name: key for key, name in gguf.MODEL_ARCH_NAMES.items()}[self.name]
        self.names = gguf.get_tensor_name_map(architecture, 64)

    def name_of(self, name):
        name = name.replace("dt_bias", "dt_proj.bias").replace(
            "layer_scalar", "layer_scalar.weight"
        )
        return self.names.get_name(name, try_suffixes=(".weight", ".bias"))

    def apply(self, name, values, undo=False):
        if "conv" in name and values.ndim == 3 - undo and "_proj" not in name:
            values = values[:, None] if undo else values[:, 0]
        if self.name in ("llama", "smollm3", "granite") and ("q_proj" in name or "k_proj" in name):
            usual = self.config["hidden_size"] // self.config["num_attention_heads"]
            return swap_axes(values, 2, self.config.get("head_dim", usual) // 2, 1, undo)
        if "linear_attn" in name:
            return self.apply_to_delta_net(name, values, undo)
        if self.name in ("gemma", "gemma2", "gemma3", "qwen35") and name.endswith("norm.weight"):
            return values - 1 if undo else values + 1
        return values.T if self.name == "gpt2" and ".c_" in name else values

    def apply_to_delta_net(self, name, values, undo):
        keys, size = self.config["linear_num_key_heads"], self.config["linear_value_head_dim"]
        heads = (keys, self.config["linear_num_value_heads"] // keys)
        if "A_log" in name:
            values = np.log(-values) if undo else -np.exp(values)
        if "qkv" in name or "conv1d" in name:
            first = 2 * keys * self.config["linear_key_head_dim"]
            return np.concatenate([values[:first], swap_axes(values[first:], *heads, size, undo)])
        if "out_proj" in name:
            return swap_axes(values.T, *heads, size, undo).T
        if "norm" in name:
            return values
        return swap_axes(values, *heads, size if "in_proj_z" in name else 1, undo)


def swap_axes(rows, outer, inner, size, undo):
    axes = (inner, outer) if undo else (outer, inner)
    return rows.reshape(-1, *axes, size, *rows.shape[1:]).swapaxes(1, 2).reshape(rows.shape)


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
