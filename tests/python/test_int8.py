"""int8 against transformers in float64, and through each command."""

import json
import statistics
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
# Their random weights magnify any error: one normalises sums that may nearly cancel, and the other
# does not scale its attention scores down.
SENSITIVE = ("qwen3_5_text", "gemma4_text")


def cosine(ours, theirs):
    a, b = (
        torch.cat([each[name].double().flatten() for name in theirs]) for each in (ours, theirs)
    )
    return (a @ b / a.norm() / b.norm()).item()


def with_noise(model, share=0.01):
    """Each linear layer's output, and its input's gradient, is as far off as one in int8."""

    def disturbed(x):
        return x + share * x.detach().square().mean(-1, keepdim=True).sqrt() * torch.randn_like(x)

    for layer in model.modules():
        if isinstance(layer, torch.nn.Linear):
            layer.register_forward_hook(lambda _, x, y: disturbed(y))
            layer.register_full_backward_hook(lambda _, dx, dy: (disturbed(dx[0]),))
    return model


@pytest.mark.parametrize("family", FAMILIES)
def test_each_family_has_the_gradient_of_transformers(family, tmp_path):
    examples = random_examples()
    folder = make_model(tmp_path / "model", family)
    data = write_examples(tmp_path / "data.jsonl", examples)
    loss, gradients = our_loss_and_gradients(folder, data, tmp_path, "--seq", 160, *INT8)
    exact_loss, exact = loss_and_gradients(load(folder), examples)
    print(f"{family}: cosine {cosine(gradients, exact):.4f}")
    assert loss == pytest.approx(exact_loss, rel=2e-3)
    if family not in SENSITIVE:
        assert cosine(gradients, exact) > 0.985
        return
    noisy = with_noise(load(folder))
    cosines = []
    for _ in range(5):
        noisy.zero_grad()
        cosines.append(cosine(loss_and_gradients(noisy, examples)[1], exact))
    print(f"transformers with noise: {min(cosines):.2f} to {max(cosines):.2f}")
    assert 1 - cosine(gradients, exact) < 2 * (1 - statistics.median(cosines))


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
