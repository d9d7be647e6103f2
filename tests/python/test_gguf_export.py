"""llama.cpp takes what `export` writes for the same model: its ids, probabilities and tokens."""

import json
import unicodedata

import gguf
import numpy as np
import pytest
import torch
from adapters import load_adapted, make_adapter
from command import TEXT, contents, contraflow, refusal, run, write_model
from gguf_models import (
    MODELS,
    TEMPLATE,
    Conventions,
    export,
    make_servable_model,
    read_keys,
    read_tensors,
    types_in,
    with_weights,
)
from llama_cpp_tools import quantize, serving
from published import PUBLISHED, download_model
from reference import YARN, load, make_model
from safetensors.torch import load_file
from trained_tokenizers import prose

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")

PROMPT = "You may reproduce and distribute copies of the Work or Derivative Works thereof in any"
TEXTS = [
    prose()[:3000],
    "It's 12345.67 and WE'VE gone,\n\n\n  to a café\t(你好 \U0001f600)!  ",
    " a space first",
    "<s>one</s> two<|im_end|>three",
]


def generate(model, prompt, count, *flags):
    flags = ("--prompt", prompt, "--max-tokens", count, "--temperature", 0, *flags)
    return contraflow("generate", "--model", model, *flags)


def assert_same_ids(server, *models):
    for text in TEXTS[:-1]:
        for model in models:
            assert server.ids(text) == generate(model, text, 0)["prompt_ids"], text[:60]
    # llama.cpp would add a second <s>.
    text = "x" + TEXTS[-1]
    assert server.ids(text) == generate(models[0], text, 0)["prompt_ids"]


def assert_same_model(server, reference, *ours, count=24, tolerance=0.01):
    """ggml looks GELU up in a table of f16, which sets the tolerance."""
    result = generate(ours[0], PROMPT, count, *ours[1:])
    assert server.greedy(result["prompt_ids"], count) == result["output_ids"]
    assert len(result["output_ids"]) == count
    with torch.no_grad():
        expected = reference(input_ids=torch.tensor([result["prompt_ids"]])).logits[0, -1]
    for token, value in server.log_probabilities(result["prompt_ids"], 50).items():
        assert value == pytest.approx(expected.log_softmax(-1)[token].item(), abs=tolerance)


@pytest.mark.parametrize("family", MODELS)
def test_each_family_alone_merged_and_with_its_adapter_apart(family, tmp_path):
    folder = make_servable_model(tmp_path / "model", family)
    file = export(folder, tmp_path / "model.gguf", "--type", "f32")
    conventions, tensors = Conventions(folder), read_tensors(file)
    for name, values in load_file(folder / "model.safetensors").items():
        stored = tensors.pop(conventions.name_of(name))
        rounding = 3e-7 if "A_log" in name else 0  # of the exponential
        assert np.allclose(stored, conventions.apply(name, values.numpy()), rounding, 0), name
    assert all(name.startswith("rope_f") for name in tensors)
    with serving(file) as server:
        assert_same_model(server, load(folder), folder)
        messages = [{"role": "user", "content": "Hi"}]
        assert server.ask("/apply-template", messages=messages)["prompt"] == "[user] Hi</s>"

    adapter = make_adapter(folder, tmp_path / "adapter", target_modules="all-linear", lora_alpha=1)
    adapted, flags = load_adapted(folder, adapter), ("--adapter", adapter)
    with serving(export(file, tmp_path / "merged.gguf", *flags, "--type", "f32")) as server:
        assert_same_model(server, adapted, folder, *flags)
    if family == "gemma4_text":
        out = ("--out", tmp_path / "adapter.gguf", "--adapter-only")
        assert "would ignore" in refusal("export", "--model", folder, *flags, *out)
        others = {"target_modules": "all-linear", "exclude_modules": ["per_layer_model_projection"]}
        adapter = make_adapter(folder, tmp_path / "other", lora_alpha=1, **others)
        adapted, flags = load_adapted(folder, adapter), ("--adapter", adapter)
    apart = export(folder, tmp_path / "adapter.gguf", *flags, "--adapter-only")
    with serving(file, "--lora", apart) as server:
        assert_same_model(server, adapted, file, *flags)


@pytest.mark.parametrize(
    ("family", "changes"),
    [
        ("gemma2", {"query_pre_attn_scalar": 20}),
        ("gemma3_text", {"query_pre_attn_scalar": 20, "tie_word_embeddings": False}),
        ("gemma3_text", {"sliding_window_pattern": 1}),
        ("llama", {"rope_scaling": {"rope_type": "linear", "factor": 2.0}, "mlp_bias": True}),
        ("qwen3", {"rope_scaling": {**YARN, "attention_factor": 1.3}}),
        ("mistral", {"sliding_window": 256}),
        ("phi3", {"original_max_position_embeddings": 8}),
        ("gemma4_text", {"attention_k_eq_v": True, "num_global_key_value_heads": 1}),
        ("gemma4_text", {"hidden_size_per_layer_input": 0, "num_kv_shared_layers": 0}),
    ],
)
def test_settings_that_published_models_lack(family, changes, tmp_path):
    folder = make_servable_model(tmp_path / "model", family, **changes)
    file = export(folder, tmp_path / "model.gguf", "--type", "f32")
    with serving(file) as server:
        assert_same_model(server, load(folder), file)


@pytest.mark.parametrize("style", ["gpt2", "smollm", "llama3", "qwen", "llama2", "gemma"])
def test_each_style_of_tokenizer(style, tmp_path):
    folder = make_servable_model(tmp_path / "model", "llama", style, num_hidden_layers=1)
    file = tmp_path / "model.gguf"
    warnings = run("export", "--model", folder, "--out", file).stderr
    # GGUF cannot say that an added token is sought after normalising, as one of these two has it.
    assert ("other ids" in warnings) == (style == "llama2"), warnings
    assert all(unicodedata.is_normalized("NFC", text) for text in TEXTS)
    with serving(file) as server:
        assert_same_ids(server, folder, file)


@pytest.mark.parametrize("name", PUBLISHED)
def test_published_models(name, tmp_path):
    folder = download_model(name, tmp_path / "model")
    file = tmp_path / "model.gguf"
    assert run("export", "--model", folder, "--out", file, "--type", "f32").stderr == ""
    with serving(file) as server:
        assert_same_ids(server, folder)
        assert_same_model(server, load(folder).float(), folder, tolerance=0.02)
        settings = json.loads((folder / "tokenizer_config.json").read_text())
        if "chat_template" in settings:
            assert server.ask("/props")["chat_template"] == settings["chat_template"]
            question = [{"role": "user", "content": "What is the capital of France?"}]
            answer = server.ask("/v1/chat/completions", messages=question, temperature=0)
            assert answer["choices"][0]["finish_reason"] == "stop"
            assert "Paris" in answer["choices"][0]["message"]["content"]
    file.unlink()


def test_an_adapter_trained_over_a_quantised_file_serves_there_and_in_peft(tmp_path):
    folder = make_servable_model(tmp_path / "model", "llama")
    file = quantize(export(folder, tmp_path / "f16.gguf"), tmp_path / "q8.gguf", "Q8_0")
    adapter, flags = tmp_path / "adapter", ("--adapter", tmp_path / "adapter")
    training = ("--lora-rank", 4, "--lora-alpha", 8, "--steps", 10, "--seq", 32, "--lr", 0.01)
    contraflow("train", "--model", file, "--data", TEXT, "--out", adapter, *training)
    assert "tokenizer.json" not in contents(adapter)
    prompt = generate(file, PROMPT, 0)["prompt_ids"]
    with serving(file, "--lora", export(file, tmp_path / "a.gguf", *flags, "--adapter-only")) as s:
        served = s.log_probabilities(prompt, 20)

    def distance(model):
        with torch.no_grad():
            expected = model(input_ids=torch.tensor([prompt])).logits[0, -1].log_softmax(-1)
        return max(abs(value - expected[token].item()) for token, value in served.items())

    # What is left is the rounding of the base, and of llama.cpp's activations.
    assert distance(load_adapted(folder, adapter)) < 0.1 < 1 < distance(load(folder))


@pytest.mark.parametrize("kind", ["f16", "bf16", "q8_0", "q4_0"])
def test_each_type_has_the_bytes_of_the_gguf_package_on_every_target(kind, tmp_path):
    def awkward(name, values):
        if name.endswith("up_proj.weight"):
            values = values.copy()
            values[0], values[1] = 0, values[1] * 1e-5
            values[2] = np.resize([-3, 3, 0.5, 1.5, -2.5], 256) * 2.0**-4  # ties
            values[3] = np.resize([127, 0.5, -1.5, 2.5, 0.49999997], 256)
        return values

    plain = make_servable_model(tmp_path / "plain", "qwen3", num_hidden_layers=1, vocab_size=2520)
    folder = with_weights(plain, tmp_path / "model", awkward)
    exact = read_tensors(export(folder, tmp_path / "exact.gguf", "--type", "f32"))
    for target in contraflow("targets")["targets"]:
        file = export(folder, tmp_path / f"{target}.gguf", "--type", kind, "--target", target)
        assert types_in(file) == {"F32", kind.upper()}
        for tensor in gguf.GGUFReader(file).tensors:
            expected = gguf.quantize(exact[tensor.name], tensor.tensor_type)
            assert tensor.data.tobytes() == expected.tobytes(), (target, tensor.name)


def test_end_tokens_and_templates_come_back(tmp_path):
    folder = make_servable_model(tmp_path / "model", "qwen3", num_hidden_layers=1)
    (folder / "generation_config.json").write_text('{"eos_token_id": [2503, 7]}')
    (folder / "additional_chat_templates").mkdir()
    (folder / "chat_template.jinja").write_bytes(b"\xef\xbb\xbfone\r\ntwo\r")
    (folder / "additional_chat_templates/tools.jinja").write_text(TEMPLATE)
    file = export(folder, tmp_path / "model.gguf")
    keys = read_keys(file)
    ends = [keys[f"tokenizer.ggml.{role}_token_id"] for role in ("eos", "eot", "eom")]
    assert ends == [2501, 2503, 7]
    assert keys["tokenizer.chat_template"] == "one\ntwo\n"
    assert keys["tokenizer.chat_template.tools"] == TEMPLATE

    out = tmp_path / "out"
    contraflow("train", "--model", file, "--data", TEXT, "--out", out, "--steps", 0, "--seq", 16)
    assert json.loads((out / "generation_config.json").read_text())["eos_token_id"] == ends
    again = read_keys(export(out, tmp_path / "again.gguf"))
    assert {k: v for k, v in again.items() if k.startswith("tokenizer.")} == {
        k: v for k, v in keys.items() if k.startswith("tokenizer.")
    }


def test_a_model_that_reads_bytes(tmp_path):
    folder = write_model(tmp_path / "model")
    with serving(export(folder, tmp_path / "model.gguf", "--type", "f32")) as server:
        assert server.ids("café au lait") == list("café au lait".encode())


@pytest.mark.parametrize(
    ("family", "changes", "cause"),
    [
        ("recurrent_gemma", {}, '"recurrent_gemma", which is not supported in GGUF'),
        ("qwen2", {"hidden_size": 48, "use_sliding_window": False}, "would run another qwen2"),
        ("qwen3", {"attention_bias": False}, "local_attention"),
        ("qwen3", {"use_sliding_window": False}, "attention_output_bias is true"),
        ("llama", {"hidden_act": "relu"}, "activation"),
        ("gemma", {"tie_word_embeddings": False}, "tied_head is false"),
        ("gemma2", {"attn_logit_softcapping": None}, "attention_softcap"),
        ("gpt2", {"scale_attn_weights": False}, "attention_scale"),
    ],
)
def test_a_model_that_llama_cpp_would_run_otherwise_is_refused(family, changes, cause, tmp_path):
    folder = make_model(tmp_path / "model", family, **changes)
    assert cause in refusal("export", "--model", folder, "--out", tmp_path / "model.gguf")
    assert [path.name for path in tmp_path.iterdir()] == ["model"]


@pytest.mark.parametrize(
    ("style", "cause"), [("prefix_space", "cuts text"), ("llama2_metaspace", "other ids")]
)
def test_a_tokenizer_that_llama_cpp_cannot_follow_is_named(style, cause, tmp_path):
    folder = make_servable_model(tmp_path / "model", "llama", style, num_hidden_layers=1)
    assert cause in run("export", "--model", folder, "--out", tmp_path / "model.gguf").stderr


def test_nothing_is_replaced_unasked_and_no_input_ever(tmp_path):
    plain = write_model(tmp_path / "plain", n_embd=32)
    file = export(plain, tmp_path / "model.gguf")
    huge = with_weights(plain, tmp_path / "huge", lambda _, values: values * 1e9)
    before = contents(tmp_path)
    to = ("export", "--overwrite", "--out")
    assert "--overwrite" in refusal("export", "--model", plain, "--out", file)
    assert "never replaced" in refusal(*to, file, "--model", file)
    assert "never replaced" in refusal(*to, plain / "model.safetensors", "--model", plain)
    for kind in ("f16", "q8_0"):
        assert f"too large for {kind}" in refusal(*to, file, "--model", huge, "--type", kind)
    assert run(*to, file, "--model", plain, "--adapter-only").returncode == 2
    assert contents(tmp_path) == before
    assert "BF16" in types_in(export(plain, file, "--overwrite", "--type", "BF16"))
