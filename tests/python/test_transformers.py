"""Every family gives the loss, gradients and tokens of transformers, and saves what it loads."""

import functools
import json
import math
import shutil

import pytest
import torch
from command import contraflow, refusal, with_matrix_libraries
from reference import (
    FAMILIES,
    LLAMA3_ROPE,
    LONG_ROPE,
    YARN,
    assert_close,
    assert_greedy,
    autocast_loss_and_gradients,
    load,
    loss_and_gradients,
    make_model,
    mean_loss,
    our_loss_and_gradients,
    random_examples,
    relative_errors,
    write_examples,
)
from safetensors.torch import load_file, save_file
from transformers import AutoConfig, AutoModelForCausalLM

EXAMPLES = random_examples()
SHAPE = ("--batch", 4, "--seq", 160)
every_family = pytest.mark.parametrize("family", FAMILIES)


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    return write_examples(tmp_path_factory.mktemp("data") / "data.jsonl", EXAMPLES)


@pytest.fixture(scope="module")
def small(tmp_path_factory):
    """Gives a family's folder, and its loss and gradients by transformers."""

    @functools.cache
    def make(family):
        folder = make_model(tmp_path_factory.mktemp(family), family)
        return folder, loss_and_gradients(load(folder), EXAMPLES)

    return make


def assert_matches_transformers(folder, data, scratch):
    ours = our_loss_and_gradients(folder, data, scratch, *SHAPE)
    assert_close(ours, loss_and_gradients(load(folder), EXAMPLES), 1e-4)


def rewrite_weights(source, folder, change):
    shutil.copytree(source, folder)
    tensors = change(load_file(source / "model.safetensors"))
    save_file(tensors, folder / "model.safetensors", {"format": "pt"})
    return folder


@every_family
def test_packed_gradients_equal_separate_runs_on_every_target(family, small, data, tmp_path):
    folder, expected = small(family)
    for target in contraflow("targets")["targets"]:
        ours = our_loss_and_gradients(folder, data, tmp_path, *SHAPE, "--target", target)
        assert_close(ours, expected, 1e-4)


@every_family
def test_gradients_on_each_matrix_library(family, small, data, tmp_path, monkeypatch):
    with_matrix_libraries(monkeypatch)
    folder, expected = small(family)
    for kernel in ("onednn", "cblas"):
        ours = our_loss_and_gradients(folder, data, tmp_path, *SHAPE, "--kernel", kernel)
        assert_close(ours, expected, 1e-4)


@every_family
def test_gradients_add_up_over_batches_with_recomputation(family, small, data, tmp_path):
    folder, expected = small(family)
    ours = our_loss_and_gradients(folder, data, tmp_path, "--batch", 1, "--seq", 160, "--recompute")
    assert_close(ours, expected, 1e-4)


@every_family
def test_bf16_is_as_accurate_as_autocast(family, data, tmp_path):
    """No fixed bound fits: where a gradient's terms nearly cancel, any bf16 product misses it."""
    errors = {"autocast": [], "dot": [], "widen": []}
    for seed in range(8):
        folder = make_model(tmp_path / str(seed), family, seed)
        exact = loss_and_gradients(load(folder), EXAMPLES)
        autocast = autocast_loss_and_gradients(folder, EXAMPLES)
        errors["autocast"].append(relative_errors(autocast, exact))
        for method in ("dot", "widen"):
            flags = (*SHAPE, "--precision", "bf16", "--bf16-method", method)
            ours = our_loss_and_gradients(folder, data, tmp_path, *flags)
            errors[method].append(relative_errors(ours, exact))

    for method in ("dot", "widen"):
        single, pooled = {}, {}
        for name in errors[method][0]:
            ours, theirs = ([run[name] for run in errors[key]] for key in (method, "autocast"))
            single[name] = max(a / b for a, b in zip(ours, theirs, strict=True))
            pooled[name] = math.hypot(*ours) / math.hypot(*theirs)
        # The loss is one number, so its error scatters widely, and may be near zero by chance.
        loss, _ = pooled.pop("loss"), single.pop("loss")
        print(
            f"{method} over autocast: loss {loss:.2f}, worst tensor {max(pooled.values()):.2f},",
            f"on one seed {max(single.values()):.2f}",
        )
        assert loss <= 4
        assert all(ratio <= 3 for ratio in single.values()), single
        assert all(ratio <= 1.5 for ratio in pooled.values()), pooled
        assert max(pooled.values()) > 0.1, "this is not bf16"


@every_family
def test_cached_decoding_equals_the_full_pass(family, tmp_path):
    folder = make_model(tmp_path, family, vocab_size=256, tie_word_embeddings=False)
    flags = ("--prompt", "Longer than a window", "--max-tokens", 50, "--temperature", 0)
    result = contraflow("generate", "--model", folder, *flags)
    assert len(result["output_ids"]) == 50
    assert len(set(result["output_ids"])) > 3
    assert_greedy(load(folder), result["prompt_ids"], result["output_ids"])


@every_family
def test_the_config_as_transformers_saves_it(family, small, data, tmp_path):
    folder, expected = small(family)
    shutil.copytree(folder, tmp_path / "model")
    AutoConfig.from_pretrained(folder).save_pretrained(tmp_path / "model")
    assert_close(our_loss_and_gradients(tmp_path / "model", data, tmp_path, *SHAPE), expected, 1e-4)


@pytest.mark.parametrize(
    ("family", "changes"),
    [
        ("gemma", {"hidden_act": "gelu", "hidden_activation": "silu", "pad_token_id": None}),
        ("gemma", {"hidden_act": "gelu_python"}),
        ("gemma2", {"hidden_activation": "gelu", "hidden_act": "silu"}),
        ("gemma", {"attention_bias": True, "tie_word_embeddings": False, "pad_token_id": -1}),
        ("gemma2", {"attn_logit_softcapping": None, "final_logit_softcapping": None}),
        ("gemma2", {"layer_types": ["full_attention", *["sliding_attention"] * 2]}),
        ("gemma3_text", {"attn_logit_softcapping": 1.0, "final_logit_softcapping": 3.0}),
        ("gemma3_text", {"rope_parameters": {"full_attention": {"rope_theta": 70.0}}}),
        ("recurrent_gemma", {"partial_rotary_factor": 1.0, "sliding_window": 5, "conv1d_width": 2}),
        ("recurrent_gemma", {"block_types": ["attention", "recurrent"], "attention_bias": True}),
        ("recurrent_gemma", {"hidden_activation": "silu", "lru_width": None}),
        ("llama", {"rope_scaling": {"type": "linear", "factor": 3.0}, "pad_token_id": 130}),
        ("llama", {"rope_scaling": None, "rope_parameters": {**LLAMA3_ROPE, "rope_theta": 50.0}}),
        ("llama", {"mlp_bias": True, "num_key_value_heads": None, "sliding_window": 4}),
        ("llama", {"hidden_size": 36, "head_dim": None, "rms_norm_eps": 0.1}),
        ("qwen2", {"use_sliding_window": False, "attention_bias": False, "hidden_act": "tanh"}),
        ("qwen3", {"attention_bias": False, "max_window_layers": 0, "hidden_act": "sigmoid"}),
        ("gpt2", {"n_inner": 51, "scale_attn_weights": False, "activation_function": "gelu"}),
        ("gpt2", {"hidden_size": 30, "tie_word_embeddings": False, "pad_token_id": 0}),
        ("qwen3", {"rope_scaling": {**YARN, "beta_fast": 4, "truncate": False}}),
        ("llama", {"rope_scaling": {**YARN, "factor": None, "mscale": 2, "mscale_all_dim": 0.5}}),
        ("gemma3_text", {"rope_scaling": {**YARN, "attention_factor": 1.5}}),
        ("llama", {**LONG_ROPE, "head_dim": 6}),
        ("mistral", {"sliding_window": None}),
        ("mistral", {"layer_types": ["full_attention", *["sliding_attention"] * 2]}),
        ("smollm3", {"no_rope_layers": [0, 1, 1], "use_sliding_window": True, "sliding_window": 5}),
        ("phi3", {"rope_scaling": {**LONG_ROPE["rope_scaling"], "type": "su", "factor": 3.0}}),
        ("phi3", {"rope_scaling": None, "sliding_window": None, "embd_pdrop": 0.5}),
        ("granite", {"attention_bias": True, "mlp_bias": True, "tie_word_embeddings": True}),
        ("lfm2", {"block_ff_dim": 50, "block_multiple_of": 1, "tie_embedding": False}),
        ("lfm2", {"layer_types": ["conv"] * 3, "conv_bias": False, "conv_L_cache": 5}),
        ("qwen3_5_text", {"linear_num_key_heads": 6, "attention_bias": True, "hidden_act": "gelu"}),
        ("gemma4_text", {"attention_k_eq_v": True, "num_global_key_value_heads": 1}),
        ("gemma4_text", {"hidden_size_per_layer_input": 0, "num_global_key_value_heads": 1}),
        ("gemma4_text", {"layer_types": None, "num_kv_shared_layers": 0, "attention_bias": True}),
    ],
)
def test_settings_mean_what_they_do_in_transformers(family, changes, data, tmp_path):
    assert_matches_transformers(make_model(tmp_path / "model", family, **changes), data, tmp_path)


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16])
@pytest.mark.parametrize("family", ["recurrent_gemma", "gpt2", "qwen3"])
def test_narrow_sharded_checkpoints(family, dtype, small, data, tmp_path):
    folder = tmp_path / "model"
    load(small(family)[0]).to(dtype).save_pretrained(folder, max_shard_size="30KB")
    assert len(list(folder.glob("*.safetensors"))) > 2
    expected = loss_and_gradients(load(folder), EXAMPLES)
    assert_close(our_loss_and_gradients(folder, data, tmp_path, *SHAPE), expected, 1e-4)
    # Here the weights stay narrow.
    loss = contraflow("eval", "--model", folder, "--data", data, *SHAPE)["loss"]
    assert loss == pytest.approx(expected[0], rel=1e-5)


def test_gradients_take_the_names_of_the_checkpoint(small, data, tmp_path):
    source, (loss, gradients) = small("gemma")

    def bare(tensors):
        return {name.removeprefix("model."): tensor for name, tensor in tensors.items()}

    def both(tensors):
        return {**tensors, "lm_head.weight": tensors["model.embed_tokens.weight"].clone()}

    def head_only(tensors):
        return {name: tensor for name, tensor in both(tensors).items() if "embed" not in name}

    for change in (bare, both, head_only):
        folder = rewrite_weights(source, tmp_path / change.__name__, change)
        ours = our_loss_and_gradients(folder, data, tmp_path, *SHAPE)
        assert_close(ours, (loss, change(gradients)), 1e-4)


@every_family
def test_transformers_loads_what_was_trained(family, small, data, tmp_path):
    """From bf16, so that the saved config's dtype would narrow the result if it were kept."""
    source, out = tmp_path / "source", tmp_path / "out"
    load(small(family)[0]).to(torch.bfloat16).save_pretrained(source)
    flags = ("--data", data, "--steps", 3, "--lr", 1e-2, "--freeze", "*.0", *SHAPE)
    contraflow("train", "--model", source, "--out", out, *flags)

    before, after = (load_file(folder / "model.safetensors") for folder in (source, out))
    assert before.keys() == after.keys()
    for name, tensor in after.items():
        frozen = ".0." in name or name.endswith("layer_scalar")
        assert tensor.dtype == (torch.bfloat16 if frozen else torch.float32), name
        assert torch.equal(tensor.float(), before[name].float()) == frozen, name
    assert AutoModelForCausalLM.from_pretrained(out).dtype == torch.float32
    carried = "generation_config.json"
    assert (out / carried).read_bytes() == (source / carried).read_bytes()
    loss = contraflow("eval", "--model", out, "--data", data, *SHAPE)["loss"]
    assert loss == pytest.approx(mean_loss(load(out), EXAMPLES).item(), rel=1e-5)


# transformers 4 has neither of the last two.
@pytest.mark.parametrize(
    "family", sorted(FAMILIES.keys() - {"gpt2", "qwen3_5_text", "gemma4_text"})
)
def test_a_saved_config_means_the_same_without_rope_parameters(family, data, tmp_path):
    """transformers 5 saves that key alone, and transformers 4 ignores it."""
    source, out = tmp_path / "source", tmp_path / "out"
    changes = {"rope_theta": 70.0}
    if family == "recurrent_gemma":
        changes["partial_rotary_factor"] = 1.0
    load(make_model(tmp_path / "made", family, **changes)).float().save_pretrained(source)
    assert "rope_theta" not in json.loads((source / "config.json").read_text())
    contraflow("train", "--model", source, "--data", data, "--out", out, "--steps", 1, *SHAPE)

    loss = contraflow("eval", "--model", out, "--data", data, *SHAPE)["loss"]
    assert mean_loss(load(out), EXAMPLES).item() == pytest.approx(loss, rel=1e-6)
    config = json.loads((out / "config.json").read_text())
    assert AutoConfig.from_pretrained(source).rope_parameters == config.pop("rope_parameters")
    (out / "config.json").write_text(json.dumps(config))
    assert mean_loss(load(out), EXAMPLES).item() == pytest.approx(loss, rel=1e-6)


LLAMA_FIELDS = {"embedding_scale": "none", "norm": "rms", "activation": "silu"}
MIXED_FIELDS = {"mixers": ["local_attention", "global_attention"], "window": 9, "post_norms": True}
YARN_FIELDS = {"rope_blend": "yarn", "rope_factor": 2, "rope_original_length": 64, "rope_gain": 1.2}
LONG_FIELDS = {
    "short_context": 60,
    "rope_divisors": [1, 1, 1, 2, 2],
    "long_rope_divisors": [2, 3, 4, 5, 6],
}
GPT2_FLAGS = ("learned_positions", "mlp_bias", "fused_qkv", "qkv_bias", "attention_output_bias")


@pytest.mark.parametrize(
    ("family", "fields"),
    [
        ("gemma", {"rope_base": 50, "tied_head": False}),
        ("gemma", {"activation": "gelu"}),
        ("gemma2", {**MIXED_FIELDS, "attention_scale": 0.5, "attention_softcap": 2}),
        ("gemma3_text", {**MIXED_FIELDS, "qk_norms": True, "rope_factor": 2, "local_rope_base": 9}),
        ("gemma3_text", {**MIXED_FIELDS, "qk_norms": True, "local_rope_factor": 3}),
        (
            "recurrent_gemma",
            {
                "mixers": ["recurrent", "local_attention"],
                "window": 9,
                "embedding_scale": "sqrt_hidden_in_bf16",
                "mlp_bias": True,
                "attention_output_bias": True,
                "recurrent_width": 20,
                "rotated_size": 4,
                "final_softcap": 5,
            },
        ),
        ("llama", {**LLAMA_FIELDS, "rope_factor": 8, "rope_original_length": 64}),
        ("qwen2", {**LLAMA_FIELDS, "qkv_bias": True}),
        ("qwen3", {**LLAMA_FIELDS, "qk_norms": True}),
        ("llama", {**LLAMA_FIELDS, **YARN_FIELDS}),
        ("mistral", {**LLAMA_FIELDS, "mixers": ["local_attention"] * 2, "window": 9}),
        ("smollm3", {**LLAMA_FIELDS, "without_rope": [False, True]}),
        ("phi3", {**LLAMA_FIELDS, **LONG_FIELDS, "fused_qkv": True, "fused_gate_up": True}),
        ("granite", {**LLAMA_FIELDS, "logit_divisor": 2, "attention_scale": 0.2}),
        (
            "lfm2",
            {**LLAMA_FIELDS, "qk_norms": True, "mixers": ["short_convolution", "global_attention"]},
        ),
        (
            "qwen3_5_text",
            {
                **dict.fromkeys(
                    ("delta_heads", "delta_key_heads", "delta_key_size", "delta_value_size"), 3
                ),
                "embedding_scale": "none",
                "mixers": ["gated_delta", "global_attention"],
                "qk_norms": True,
                "gated_attention": True,
            },
        ),
        (
            "gemma4_text",
            {
                **MIXED_FIELDS,
                **dict.fromkeys(("qk_norms", "value_norms", "layer_scalars"), True),
                "norm": "rms",
                "attention_scale": 1,
                "per_layer_size": 3,
                "global_head_size": 16,
                "rope_turned_share": 0.5,
            },
        ),
        (
            "gpt2",
            {
                **dict.fromkeys(GPT2_FLAGS, True),
                "embedding_scale": "none",
                "norm": "layer",
                "gated_mlp": False,
                "kv_heads": 4,
            },
        ),
    ],
)
def test_transformers_loads_a_model_that_began_as_a_config(family, fields, data, tmp_path):
    """Our own form of config.json holds a Config's fields, as a program would set them."""
    sizes = {"vocabulary": 131, "hidden": 40, "intermediate": 50, "layers": 2, "heads": 4}
    fields = {**sizes, "head_size": 10, "max_positions": 160, "initial_deviation": 0.2, **fields}
    config = {"model_type": "contraflow", "format_version": 1, "fields": fields}
    source, out = tmp_path / "source", tmp_path / "out"
    source.mkdir()
    (source / "config.json").write_text(json.dumps(config))
    contraflow("train", "--model", source, "--data", data, "--out", out, "--steps", 2, *SHAPE)
    assert AutoConfig.from_pretrained(out).model_type == family
    assert_matches_transformers(out, data, tmp_path)


def test_a_refusal_leaves_an_earlier_result(small, data, tmp_path):
    name = "model.layers.1.mlp.up_proj.weight"
    folder = rewrite_weights(
        small("gemma")[0], tmp_path / "model", lambda t: {**t, name: t[name].T.contiguous()}
    )
    out = tmp_path / "gradients.safetensors"
    out.write_text("earlier")
    message = refusal("grad", "--model", folder, "--data", data, "--out", out, *SHAPE)
    assert f'"{name}" has the shape [42, 75], where [75, 42] is expected' in message
    assert out.read_text() == "earlier"
