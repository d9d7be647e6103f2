"""Quantised bases, from GGUF files and from --frozen-type, act as their expanded weights do."""

import json
import re

import gguf
import numpy as np
import pytest
from adapters import load_adapted, make_adapter
from command import TEXT, assert_same_result, contraflow, refusal, run
from gguf_models import (
    MODELS,
    Conventions,
    expanded,
    export,
    make_servable_model,
    read_tensors,
    rewrite,
    types_in,
    with_weights,
)
from llama_cpp_tools import quantize
from published import PUBLISHED, download_model
from reference import (
    assert_close,
    assert_greedy,
    load,
    loss_and_gradients,
    make_model,
    mean_loss,
    our_loss_and_gradients,
    random_examples,
    write_examples,
)
from trained_tokenizers import prose
from transformers import AutoTokenizer

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")

BLOCK_TYPES = ["Q4_0", "Q4_1", "Q5_0", "Q5_1", "Q8_0", "Q4_K", "Q5_K", "Q6_K"]
EXAMPLES = random_examples((41, 2, 13))
TARGETS = contraflow("targets")["targets"]


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    return write_examples(tmp_path_factory.mktemp("data") / "data.jsonl", EXAMPLES)


def in_gguf(folder, kind="f32"):
    return export(folder, folder.with_suffix(".gguf"), "--type", kind)


def loss_of(model, data, *flags):
    return contraflow("eval", "--model", model, "--data", data, *flags)["loss"]


def test_each_block_type_expands_to_the_bits_of_the_gguf_package_on_every_target(tmp_path):
    """The bytes are random, so they hold every level and factor, and scales of any size."""
    rng, tensors = np.random.default_rng(0), {}
    names = [
        f"blk.{i}.{n}.weight" for i in (0, 1) for n in ("attn_q", "attn_v", "ffn_up", "ffn_down")
    ]
    file = in_gguf(make_servable_model(tmp_path / "model", "qwen2", num_key_value_heads=4))
    for name, kind in zip(names, BLOCK_TYPES, strict=True):
        kind = gguf.GGMLQuantizationType[kind]
        blocks = rng.integers(
            256, size=gguf.quant_shape_to_byte_shape((256, 256), kind), dtype="u1"
        )
        tensors[name] = (blocks, kind)
    random = rewrite(file, tmp_path / "random.gguf", tensors=tensors)
    with np.errstate(invalid="ignore"):
        expected = read_tensors(random)
    for target in TARGETS:
        out = export(random, tmp_path / f"{target}.gguf", "--type", "f32", "--target", target)
        for name, ours in read_tensors(out).items():
            numbers = ~np.isnan(expected[name])
            assert np.array_equal(numbers, ~np.isnan(ours)), (target, name)
            assert ours[numbers].tobytes() == expected[name][numbers].tobytes(), (target, name)


@pytest.mark.parametrize("family", MODELS)
def test_each_family_over_a_file_that_mixes_all_types(family, data, tmp_path):
    folder = make_servable_model(tmp_path / "model", family)
    file = in_gguf(folder)
    matrices = [name for name, values in read_tensors(file).items() if values.ndim == 2]
    matrices = [name for name in matrices if name.startswith("blk.")]
    choices = [f"{re.escape(name)}={BLOCK_TYPES[i % 8]}" for i, name in enumerate(matrices)]
    flags = [part for choice in choices for part in ("--tensor-type", choice)]
    mixed = quantize(file, tmp_path / "mixed.gguf", "Q4_K_M", *flags)
    assert types_in(mixed) == {"F32", *BLOCK_TYPES}
    wide = expanded(mixed, folder, tmp_path / "wide")

    # A full fine-tune expands the weights, and names them as the folder does.
    ours = our_loss_and_gradients(mixed, data, tmp_path)
    assert_close(ours, loss_and_gradients(load(wide), EXAMPLES), 1e-4)

    adapter = make_adapter(folder, tmp_path / "adapter", target_modules="all-linear", lora_alpha=1)
    adapted = load_adapted(wide, adapter)
    loss, gradients = loss_and_gradients(adapted, EXAMPLES)
    expected = loss, {name.replace(".default", ""): g for name, g in gradients.items()}
    for target in TARGETS:
        ours = our_loss_and_gradients(
            mixed, data, tmp_path, "--adapter", adapter, "--target", target
        )
        assert_close(ours, expected, 1e-4)
    flags = ("--adapter", adapter, "--prompt", "You may", "--max-tokens", 12, "--temperature", 0)
    result = contraflow("generate", "--model", mixed, *flags)
    assert_greedy(adapted, result["prompt_ids"], result["output_ids"])

    merged = tmp_path / "merged"
    contraflow("merge", "--model", mixed, "--adapter", adapter, "--out", merged)
    assert mean_loss(load(merged), EXAMPLES).item() == pytest.approx(loss, rel=1e-6)
    tokenizer = AutoTokenizer.from_pretrained(merged)
    assert tokenizer("You may")["input_ids"] == result["prompt_ids"]
    assert tokenizer.chat_template.startswith("{% for m in messages %}")


@pytest.mark.parametrize("name", PUBLISHED)
def test_published_models_from_llama_quantize(name, tmp_path):
    folder = download_model(name, tmp_path / "model")
    file = quantize(in_gguf(folder, "f16"), tmp_path / "q4.gguf", "Q4_K_M")
    text = tmp_path / "text.txt"
    text.write_text(" ".join(prose().split())[:600])
    wide = expanded(file, folder, tmp_path / "wide")
    assert loss_of(file, text) == pytest.approx(loss_of(wide, text), rel=1e-6)
    for large in (folder.with_suffix(".gguf"), wide / "model.safetensors"):
        large.unlink()


@pytest.mark.parametrize("kind", ["q8_0", "q4_0"])
@pytest.mark.parametrize("family", ["gemma3_text", "gpt2"])
def test_frozen_type_rounds_as_the_gguf_package_does(family, kind, data, tmp_path):
    # GPT-2's transposed matrices are then larger than what is read at once.
    folder = make_servable_model(tmp_path / "model", family, n_inner=1088)
    conventions, blocks = Conventions(folder), gguf.GGMLQuantizationType[kind.upper()]

    def rounded(name, values):
        if values.ndim == 1 or "wpe" in name:
            return values
        stored = gguf.quantize(np.ascontiguousarray(conventions.apply(name, values)), blocks)
        return conventions.apply(name, gguf.dequantize(stored, blocks), undo=True)

    wide = with_weights(folder, tmp_path / "wide", rounded)
    adapter = make_adapter(folder, tmp_path / "adapter", target_modules="all-linear", lora_alpha=1)
    for precision in ("f32", "bf16", "int8"):
        flags = (data, tmp_path, "--adapter", adapter, "--precision", precision)
        ours = our_loss_and_gradients(folder, *flags, "--frozen-type", kind)
        assert_close(ours, our_loss_and_gradients(wide, *flags), 0)
    assert loss_of(folder, data, "--frozen-type", kind) == loss_of(wide, data)

    # What is saved is what was trained with.
    out = tmp_path / "out"
    training = ("--steps", 2, "--seq", 16, "--freeze", "mlp,embed_tokens", "--val-data", data)
    flags = ("--data", data, "--out", out, "--frozen-type", kind, *training)
    result = contraflow("train", "--model", folder, *flags)
    assert loss_of(out, data, "--seq", 16) == pytest.approx(result["val_loss"], rel=1e-6)


@pytest.mark.parametrize(
    ("family", "sizes"),
    [
        ("recurrent_gemma", {"lru_width": 1260}),
        ("gpt2", {"n_inner": 7000}),
        ("llama", {"intermediate_size": 7000}),
    ],
)
def test_a_narrower_type_reads_every_layout_in_bands(family, sizes, data, tmp_path):
    folder = make_model(tmp_path / "model", family, **sizes)
    narrow = with_weights(folder, tmp_path / "narrow", lambda _, values: values.astype("f2"))
    assert loss_of(folder, data, "--frozen-type", "f16") == loss_of(narrow, data)


def test_a_run_resumes_only_on_the_same_type(tmp_path):
    file = in_gguf(make_servable_model(tmp_path / "model", "llama"), "f16")
    train = ("train", "--model", file, "--data", TEXT, "--lora-rank", 2, "--seq", 16, "--steps", 4)
    train += ("--val-batches", 1, "--warmup", 0, "--final-lr-share", 1, "--resume")
    q4 = ("--frozen-type", "q4_0", "--out")
    contraflow(*train, *q4, tmp_path / "whole", "--eval-every", 2)
    contraflow(*train, *q4, tmp_path / "broken", "--eval-every", 2, "--steps", 2)
    message = refusal(*train, "--out", tmp_path / "broken")
    assert "frozen-type has changed from q4_0 to as stored" in message
    contraflow(*train, *q4, tmp_path / "broken", "--eval-every", 2, "--no-mmap")
    assert_same_result(tmp_path / "broken", tmp_path / "whole")


def test_the_estimate_counts_blocks_and_the_advice_names_a_type_that_fits(tmp_path):
    folder = tmp_path / "model"
    folder.mkdir()
    sizes = {"hidden_size": 1024, "intermediate_size": 4096, "num_attention_heads": 8}
    config = {"model_type": "llama", "vocab_size": 1000, "num_hidden_layers": 4, **sizes}
    (folder / "config.json").write_text(json.dumps(config))
    bench = ("bench", "--model", folder, "--seq", 8, "--steps", 1, "--warmup", 0, "--threads", 1)
    lora = (*bench, "--lora-rank", 2)
    for limit, kind in ((100, "q8_0"), (60, "q4_0")):
        assert f"--frozen-type {kind}, it would fit" in refusal(*lora, "--memory-limit", limit)
        result = contraflow(*lora, "--memory-limit", limit, "--frozen-type", kind)
        assert result["estimate_mib"] - 5 < result["peak_mib"] < result["estimate_mib"] + 30
    assert "--frozen-type q4_0, it would still need" in refusal(*lora, "--memory-limit", 20)
    advice = refusal(*bench, "--memory-limit", 100)
    promised = re.search(r"that and --frozen-type q8_0, it would fit, in about (\d+)", advice)[1]
    result = contraflow(*bench, "--lora-rank", 8, "--frozen-type", "q8_0")
    assert result["estimate_mib"] == pytest.approx(int(promised), abs=1)


def test_a_type_that_cannot_apply_draws_a_warning(data, tmp_path):
    folder = make_servable_model(tmp_path / "model", "llama", intermediate_size=100)
    flags = ("--model", folder, "--data", data, "--frozen-type", "q4_0")
    assert "2 frozen matrices, such as layers.0.mlp.down_proj" in run("eval", *flags).stderr
    assert "has no effect" in run("grad", *flags, "--out", tmp_path / "gradients").stderr
