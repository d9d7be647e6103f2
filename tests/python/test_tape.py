"""The encoder-decoder of examples/reverser.h, against the same network in PyTorch in float64."""

import json
import os
import subprocess
from pathlib import Path

import pytest
import torch
from torch.nn import functional

HEADS = 2


def sequence_of(batch):
    return (torch.tensor(batch["positions"]) == 0).cumsum(0)


def reverser_loss(p, source, target):
    def linear(name, x):
        return x @ p[f"{name}.weight"].T

    def norm(name, x):
        return functional.rms_norm(x, x.shape[-1:], p[f"{name}_norm.weight"][0], eps=1e-6)

    def attend(name, x, memory, visible):
        q, k, v = (
            linear(f"{name}.{part}_proj", rows).unflatten(-1, (HEADS, -1)).transpose(0, 1)
            for part, rows in zip("qkv", (x, memory, memory), strict=True)
        )
        mixed = functional.scaled_dot_product_attention(q, k, v, attn_mask=visible)
        return linear(f"{name}.o_proj", mixed.transpose(0, 1).flatten(1))

    def embed(batch):
        return p["words"][batch["tokens"]] + p["places"][batch["positions"]]

    def same_sequence(queries, keys):
        return sequence_of(queries)[:, None] == sequence_of(keys)

    x = embed(source)
    normed = norm("encoder", x)
    memory = norm("memory", x + attend("encoder", normed, normed, same_sequence(source, source)))
    x = embed(target)
    normed = norm("decoder", x)
    x = x + attend("decoder", normed, normed, same_sequence(target, target).tril())
    x = x + attend("cross", norm("cross", x), memory, same_sequence(target, source))
    normed = norm("mlp", x)
    gate = functional.gelu(linear("mlp.gate_proj", normed), approximate="tanh")
    x = x + linear("mlp.down_proj", gate * linear("mlp.up_proj", normed))
    logits = linear("head", norm("head", x))
    return functional.cross_entropy(logits, torch.tensor(target["targets"]), reduction="sum")


def test_the_encoder_decoder_has_the_gradients_of_pytorch():
    program = Path(os.environ["CONTRAFLOW_BIN"]).with_name("reverser_gradient")
    ours = json.loads(subprocess.check_output([program]))

    def matrices(key):
        return {
            name: torch.tensor(entry[key], dtype=torch.float64).reshape(-1, entry["cols"])
            for name, entry in ours["parameters"].items()
        }

    parameters = {name: value.requires_grad_() for name, value in matrices("value").items()}
    loss = reverser_loss(parameters, ours["source"], ours["target"])
    loss.backward()
    errors = {
        name: ((gradient - parameters[name].grad).abs().max() / parameters[name].grad.abs().max())
        for name, gradient in matrices("gradient").items()
    }
    print(f"largest error {max(errors.values()):.1e}")
    assert ours["loss"] == pytest.approx(loss.item(), rel=1e-5)
    assert {name: error for name, error in errors.items() if not error < 1e-4} == {}
