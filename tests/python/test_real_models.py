"""Published checkpoints give the loss, gradients and tokens of transformers in float64.

These download 0.8 GB and need 4 GB of memory. The input is short, unless
CONTRAFLOW_REAL_TOKENS asks for more.
"""

import os
from pathlib import Path

import pytest
from command import contraflow
from published import PUBLISHED, download_model
from reference import (
    assert_close,
    assert_greedy,
    load,
    loss_and_gradients,
    our_loss_and_gradients,
    write_examples,
)
from transformers import AutoTokenizer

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
