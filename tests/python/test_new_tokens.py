"""New tokens, and modules that are trained whole beside LoRA, as PEFT stores them."""

import json

import pytest
import torch
from chat_models import VOCABULARY, lines_of, make_chat_model, turns
from command import contraflow, refusal, write_lines
from peft import LoraConfig, PeftModel, get_peft_model
from reference import (
    assert_close,
    gradients_of,
    load,
    mean_loss,
    our_loss_and_gradients,
    random_examples,
    randomize,
)
from safetensors.torch import load_file
from transformers import AutoTokenizer


@pytest.mark.parametrize(
    ("family", "options", "vocabulary"),
    [
        ("llama", {"modules_to_save": ["lm_head", "norm"]}, None),
        ("llama", {"modules_to_save": ["embed_tokens", "lm_head"]}, VOCABULARY + 3),
        ("llama", {}, VOCABULARY + 3),
        ("qwen3", {"modules_to_save": ["embed_tokens"]}, None),
        (
            "qwen3",
            {"modules_to_save": ["embed_tokens"], "ensure_weight_tying": True},
            VOCABULARY + 3,
        ),
        ("gpt2", {"modules_to_save": ["lm_head", "c_fc"]}, None),
    ],
)
def test_an_adapter_of_peft_with_whole_modules_is_read(family, options, vocabulary, tmp_path):
    base, adapter = make_chat_model(tmp_path / "base", family), tmp_path / "adapter"
    model = load(base)
    if vocabulary:
        model.resize_token_embeddings(vocabulary, mean_resizing=False)
    model = get_peft_model(model, LoraConfig(task_type="CAUSAL_LM", r=3, **options)).eval()
    randomize((name, p) for name, p in model.named_parameters() if p.requires_grad)
    model.float().save_pretrained(adapter)
    examples = random_examples((40, 9))
    loss = mean_loss(model.double(), examples)
    expected = {
        name.replace(".modules_to_save", "").replace(".default", ""): gradient
        for name, gradient in gradients_of(loss, model).items()
    }
    data = write_lines(tmp_path / "data.jsonl", *examples)
    assert_close(
        our_loss_and_gradients(base, data, tmp_path, "--adapter", adapter),
        (loss.item(), expected),
        1e-4,
    )
    contraflow("merge", "--model", base, "--adapter", adapter, "--out", tmp_path / "merged")
    assert mean_loss(load(tmp_path / "merged"), examples).item() == pytest.approx(loss.item(), 1e-5)


@pytest.mark.parametrize("family", ["llama", "qwen3", "gpt2"])
@pytest.mark.parametrize("lora", [(), ("--lora-rank", 2, "--lora-targets", "all-linear")])
def test_new_tokens_are_learned_and_saved(family, lora, tmp_path):
    base, out = make_chat_model(tmp_path / "base", family), tmp_path / "out"
    records = [
        {"messages": turns("Fog?", "<yes><done>")},
        {"messages": turns("Ice?", "<no><done>")},
    ]
    data = write_lines(tmp_path / "data.jsonl", *records)
    changes = (
        "--add-tokens",
        "<yes>,<no>",
        "--add-special-tokens",
        "<done>,<s>",
        "--end-token",
        "<done>",
    )
    train = ("train", "--model", base, "--data", data, "--val-data", data, *changes, *lora)
    report = contraflow(*train, "--steps", 60, "--lr", 2e-2, "--val-generate", "--out", out)
    assert report["val_exact_match"] == 1

    tokenizer = AutoTokenizer.from_pretrained(out)
    assert tokenizer.encode("<yes><no><done>") == [VOCABULARY, VOCABULARY + 1, VOCABULARY + 2]
    assert (
        json.loads((out / "generation_config.json").read_text())["eos_token_id"][0]
        == VOCABULARY + 2
    )
    ours = (base, data, "--adapter", out) if lora else (out, data)
    examples = lines_of("tokenize", *ours)
    assert (
        examples[0]["input_ids"] == tokenizer.apply_chat_template(records[0]["messages"]).input_ids
    )
    model = load(base if lora else out)
    if lora:
        model.resize_token_embeddings(len(tokenizer), mean_resizing=False)
        model = PeftModel.from_pretrained(model, out).eval()
        export = ("export", "--model", base, "--adapter", out, "--out", tmp_path / "tuned.gguf")
        assert "export the merged model" in refusal(*export, "--adapter-only")
    loss = contraflow("eval", "--model", ours[0], "--data", *ours[1:])["loss"]
    assert loss == pytest.approx(mean_loss(model, examples).item(), rel=1e-3, abs=1e-5)


def test_a_new_token_starts_as_the_mean_of_the_others(tmp_path):
    base, out = make_chat_model(tmp_path / "base"), tmp_path / "out"
    data = write_lines(tmp_path / "data.jsonl", {"text": "a<new>"})
    contraflow(
        "train",
        "--model",
        base,
        "--data",
        data,
        "--add-tokens",
        "<new>",
        "--steps",
        0,
        "--out",
        out,
    )
    before, after = (load_file(folder / "model.safetensors") for folder in (base, out))
    for name in ("model.embed_tokens.weight", "lm_head.weight"):
        assert torch.equal(after[name][:-1], before[name])
        assert torch.allclose(after[name][-1], before[name].mean(0), atol=1e-7)
