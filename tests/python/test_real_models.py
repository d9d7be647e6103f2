"""Published checkpoints give the loss, gradients and tokens of transformers in float64.

These download 0.8 GB and need 4 GB of memory; the slow ones, 11 GB and 16 GB. The input is
short, unless CONTRAFLOW_REAL_TOKENS asks for more.
"""

import os
from pathlib import Path

import pytest
import torch
from command import contraflow
from peft import LoraConfig, get_peft_model
from published import LARGE, PUBLISHED, download_model, download_shards
from reference import (
    assert_close,
    assert_greedy,
    load,
    loss_and_gradients,
    our_loss_and_gradients,
    write_examples,
)
from transformers import AutoModelForCausalLM, AutoTokenizer

TOKENS = int(os.environ.get("CONTRAFLOW_REAL_TOKENS", "24"))
TEXT = " ".join((Path(__file__).parents[2] / "LICENSE").read_text().split())


@pytest.mark.parametrize("name", PUBLISHED)
def test_loss_gradients_and_greedy_tokens(name, tmp_path):
    folder = download_model(name, tmp_path / "model")
    model, tokenizer = load(folder), AutoTokenizer.from_pretrained(folder)

    prompt = "The history of the bicycle begins in"
    flags = ("--prompt", prompt, "--max-tokens", 50, "--temperature", 0)
    result = contraflow("generate", "--model", folder, *flags)
    assert result["prompt_ids"] == tokenizer(prompt)["input_ids"]
    assert len(result["output_ids"]) == 50
    assert_greedy(model, result["prompt_ids"], result["output_ids"])

    ids = tokenizer(TEXT)["input_ids"][:TOKENS]
    examples = [{"input_ids": ids, "labels": ids}]
    data = write_examples(tmp_path / "data.jsonl", examples)
    ours = our_loss_and_gradients(folder, data, tmp_path, "--batch", 1, "--seq", TOKENS)
    (tmp_path / "gradients.safetensors").unlink()
    loss, gradients = loss_and_gradients(model, examples)
    # GPT-2's checkpoint has no prefix.
    stored = {name.removeprefix("transformer."): tensor for name, tensor in gradients.items()}
    assert_close(ours, (loss, stored), 1e-3)


@pytest.mark.slow
@pytest.mark.parametrize("name", LARGE)
def test_an_adapter_on_a_model_too_large_for_float64(name, tmp_path):
    folder, adapter = download_shards(name, tmp_path / "model"), tmp_path / "adapter"
    tokenizer = AutoTokenizer.from_pretrained(folder)
    prompt = "The history of the bicycle begins in 1817, when"
    flags = ("--prompt", prompt, "--max-tokens", 20, "--temperature", 0)
    result = contraflow("generate", "--model", folder, *flags)
    assert result["prompt_ids"] == tokenizer(prompt)["input_ids"]
    assert len(result["output_ids"]) == 20
    model = AutoModelForCausalLM.from_pretrained(folder, dtype=torch.float32).eval()
    assert_greedy(model, result["prompt_ids"], result["output_ids"])

    torch.manual_seed(0)
    config = LoraConfig(r=4, lora_alpha=0.1, target_modules="all-linear", init_lora_weights=False)
    model = get_peft_model(model, config).eval()
    model.save_pretrained(adapter)
    ids = tokenizer(TEXT)["input_ids"][:TOKENS]
    examples = [{"input_ids": ids, "labels": ids}]
    loss, gradients = loss_and_gradients(model, examples)
    del model
    data = write_examples(tmp_path / "data.jsonl", examples)
    ours = our_loss_and_gradients(folder, data, tmp_path, "--adapter", adapter, "--seq", TOKENS)
    assert_close(ours, (loss, {n.replace(".default", ""): g for n, g in gradients.items()}), 1e-3)
