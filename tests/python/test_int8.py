"""int8 against transformers in float64, and through each command."""

import json
from pathlib import Path

import pytest
import torch
from command import TEXT, contents, contraflow, run, write_config
from published import PUBLISHED, download_model
from reference import (
    FAMILIES,
    load,
    loss_and_gradients,
    make_model,
    our_loss_and_gradients,
    random_examples,
    write_examples,
)

INT8 = ("--precision", "int8")


def cosine(ours, theirs):
    a, b = (
        torch.cat([each[name].double().flatten() for name in theirs]) for each in (ours, theirs)
    )
    return (a @ b / a.norm() / b.norm()).item()


@pytest.mark.parametrize("family", FAMILIES)
def test_each_family_has_the_gradient_of_transformers(family, tmp_path):
    examples = random_examples()
    folder = make_model(tmp_path / "model", family)
    data = write_examples(tmp_path / "data.jsonl", examples)
    loss, gradients = our_loss_and_gradients(folder, data, tmp_path, "--seq", 160, *INT8)
    exact_loss, exact = loss_and_gradients(load(folder), examples)
    print(f"{family}: cosine {cosine(gradients, exact):.4f}")
    assert loss == pytest.approx(exact_loss, rel=2e-3)
    assert cosine(gradients, exact) > 0.985


@pytest.mark.parametrize("name", PUBLISHED)
def test_lora_gradients_of_published_models_point_where_f32_does(name, tmp_path):
    """These have massive activations, and a trained adapter's A is what they disturb most."""
    folder = download_model(name, tmp_path / "model")
    data = tmp_path / "text.txt"
    data.write_text(" ".join((Path(__file__).parents[2] / "LICENSE").read_text().split())[:900])
    adapter = tmp_path / "adapter"
    train = ("--data", TEXT, "--val-batches", 1, "--batch", 1, "--seq", 64, "--steps", 4, *INT8)
    contraflow("train", "--model", folder, *train, "--lora-rank", 8, "--out", adapter)
    flags = (folder, data, tmp_path, "--adapter", adapter)
    exact_loss, exact = our_loss_and_gradients(*flags)
    loss, gradients = our_loss_and_gradients(*flags, *INT8)
    print(f"{name}: cosine {cosine(gradients, exact):.4f}, loss {loss - exact_loss:+.4f}")
    assert loss == pytest.approx(exact_loss, abs=0.03)
    assert cosine(gradients, exact) >= 0.985


def test_every_command_runs_and_threads_change_no_bit(tmp_path):
    config = write_config(tmp_path / "config")
    train = ("train", "--model", config, "--data", TEXT, "--steps", 30, "--seq", 32, *INT8)
    for threads in (1, 3):
        result = contraflow(*train, "--out", tmp_path / str(threads), "--threads", threads)
    assert (
        contents(tmp_path / "1")["model.safetensors"]
        == contents(tmp_path / "3")["model.safetensors"]
    )
    exact = contraflow(*train[:-2], "--out", tmp_path / "f32")
    assert result["val_loss"] == pytest.approx(exact["val_loss"], abs=0.02)

    model = ("--model", tmp_path / "1", *INT8)
    answer = contraflow("generate", *model, "--prompt", "The river ", "--max-tokens", 5)
    assert len(answer["output_ids"]) == 5
    assert contraflow("bench", *model, "--seq", 32, "--steps", 1)["step_s"] > 0


def test_targets_agree_and_a_slow_one_says_so(tmp_path):
    folder = make_model(tmp_path / "model", "llama")
    data = write_examples(tmp_path / "data.jsonl", random_examples())
    evaluate = ("eval", "--model", folder, "--data", data, "--seq", 160, "--json")
    exact = contraflow(*evaluate[:-1])["loss"]
    for target in contraflow("targets")["targets"]:
        result = run(*evaluate, *INT8, "--target", target)
        assert json.loads(result.stdout.splitlines()[-1])["loss"] == pytest.approx(exact, rel=2e-3)
        slow = target in ("AVX3", "NEON", "NEON_WITHOUT_AES", "EMU128", "SCALAR")
        assert ("int8 is slower than --precision f32" in result.stderr) == slow, target
        assert "int8" not in run(*evaluate, "--target", target).stderr
