"""Small random models of every family, and what transformers computes for them in float64."""

import json
import random
from pathlib import Path
from typing import Any

import torch
from command import contraflow
from float64 import without_narrowing
from safetensors.torch import load_file
from transformers import AutoConfig, AutoModelForCausalLM

Tensors = dict[str, torch.Tensor]
Example = dict[str, list[int]]

# No size is a multiple of a vector, and each KV head is shared.
SIZES = {
    "vocab_size": 131,
    "hidden_size": 42,
    "intermediate_size": 75,
    "num_hidden_layers": 3,
    "num_attention_heads": 6,
    "num_key_value_heads": 2,
    "head_dim": 10,
    "eos_token_id": None,
    "bos_token_id": None,
}
LLAMA3_ROPE = {
    "rope_type": "llama3",
    "factor": 8.0,
    "low_freq_factor": 1.0,
    "high_freq_factor": 4.0,
    "original_max_position_embeddings": 64,
}
SLIDING = {"use_sliding_window": True, "sliding_window": 9, "max_window_layers": 1}

YARN = {"rope_type": "yarn", "factor": 4.0, "original_max_position_embeddings": 64}
# Of the examples below, two are longer than that context.
LONG_ROPE = {
    "max_position_embeddings": 480,
    "original_max_position_embeddings": 60,
    "rope_scaling": {
        "type": "longrope",
        "short_factor": [1.0, 1.1, 1.3],
        "long_factor": [1.5, 3.0, 7.0],
    },
}
FAMILIES: dict[str, dict[str, Any]] = {
    "gemma": SIZES,
    "gemma2": {
        **SIZES,
        "sliding_window": 9,
        "query_pre_attn_scalar": 7,
        "attn_logit_softcapping": 2.0,
        "final_logit_softcapping": 5.0,
    },
    "gemma3_text": {
        **SIZES,
        "sliding_window": 9,
        "sliding_window_pattern": 2,
        "query_pre_attn_scalar": 13,
        "rope_theta": 500.0,
        "rope_local_base_freq": 30.0,
        "rope_scaling": {"rope_type": "linear", "factor": 4.0},
    },
    "recurrent_gemma": {
        **SIZES,
        "head_dim": 12,
        "intermediate_size": 150,
        "lru_width": 54,
        "attention_window_size": 9,
        "logits_soft_cap": 5.0,
    },
    "llama": {**SIZES, "rope_theta": 200.0, "rope_scaling": LLAMA3_ROPE},
    "qwen2": {**SIZES, **SLIDING},
    "qwen3": {**SIZES, **SLIDING, "attention_bias": True, "tie_word_embeddings": True},
    "gpt2": {
        "vocab_size": 131,
        "n_embd": 42,
        "n_layer": 3,
        "n_head": 6,
        "n_positions": 170,
        "eos_token_id": None,
        "bos_token_id": None,
    },
    "mistral": {**SIZES, "sliding_window": 9},
    "smollm3": {
        **SIZES,
        "no_rope_layer_interval": 2,
        "pad_token_id": None,
        "rope_theta": 200.0,
        "rope_scaling": YARN,
    },
    "phi3": {
        **SIZES,
        **LONG_ROPE,
        "hidden_size": 54,
        "head_dim": 9,
        "partial_rotary_factor": 0.75,
        "sliding_window": 9,
        "pad_token_id": 0,
    },
    "granite": {
        **SIZES,
        "embedding_multiplier": 3.0,
        "residual_multiplier": 0.4,
        "attention_multiplier": 0.2,
        "logits_scaling": 1.7,
    },
    "lfm2": {
        **SIZES,
        "full_attn_idxs": [1],
        "conv_bias": True,
        "block_multiple_of": 7,
        "block_ffn_dim_multiplier": 1.3,
    },
    "qwen3_5_text": {
        **SIZES,
        "head_dim": 24,
        "full_attention_interval": 2,
        "linear_num_key_heads": 2,
        "linear_num_value_heads": 6,
        "linear_key_head_dim": 11,
        "linear_value_head_dim": 7,
        "rope_parameters": {"rope_theta": 200.0, "mrope_section": [1, 1, 1]},
    },
    "gemma4_text": {
        **SIZES,
        "num_hidden_layers": 5,
        "layer_types": [*["sliding_attention", "full_attention"] * 2, "full_attention"],
        "sliding_window": 9,
        "global_head_dim": 18,
        "num_kv_shared_layers": 3,
        "use_double_wide_mlp": True,
        # With very few, some token's vector nearly vanishes, and its norm magnifies any rounding.
        "hidden_size_per_layer_input": 13,
        "vocab_size_per_layer_input": 131,
        "final_logit_softcapping": 5.0,
    },
}


def randomize(parameters: Any, seed: int = 0) -> None:
    """Makes every term count: attention is far from uniform, and no gain or bias is neutral."""
    torch.manual_seed(seed)
    with torch.no_grad():
        for name, parameter in parameters:
            noise = torch.randn_like(parameter)
            if name.endswith("recurrent_param"):
                parameter.copy_(noise - 3)
            elif name.endswith("A_log"):
                parameter.copy_(2 * noise - 2)
            elif parameter.dim() == 1:
                parameter.add_(0.3 * noise)
            else:
                parameter.copy_(0.15 * noise)


def config_of(family: str, **changes: Any) -> dict[str, Any]:
    config = {"model_type": family, **FAMILIES[family], **changes}
    if "vocab_size_per_layer_input" in config:
        config["vocab_size_per_layer_input"] = config["vocab_size"]
    return config


def make_model(folder: Path, family: str, seed: int = 0, **changes: Any) -> Path:
    """Saves random weights beside a config.json that has only the given keys, as they are spelt."""
    text = json.dumps(config_of(family, **changes))
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "config.json").write_text(text)
    model = AutoModelForCausalLM.from_config(AutoConfig.from_pretrained(folder))
    scalars = [(name, b) for name, b in model.named_buffers() if name.endswith("layer_scalar")]
    randomize([*model.named_parameters(), *scalars], seed)
    model.generation_config.pad_token_id = None  # it would refuse a negative one
    model.save_pretrained(folder)
    (folder / "config.json").write_text(text)
    return folder


def load(folder: Path) -> Any:
    """Eager, since the SDPA path has no softcap."""
    model, report = AutoModelForCausalLM.from_pretrained(
        folder, dtype=torch.float64, attn_implementation="eager", output_loading_info=True
    )
    assert not any(report.values()), report
    return model.eval()


def random_examples(lengths: tuple[int, ...] = (150, 37, 2, 71)) -> list[Example]:
    """Each has the padding token 0 and the last token, and some labels are not counted."""
    rng = random.Random(0)
    examples = []
    for length in lengths:
        ids = [0, 130, *(rng.randrange(131) for _ in range(length - 2))]
        labels = [-100 if i > 1 and rng.random() < 0.2 else token for i, token in enumerate(ids)]
        examples.append({"input_ids": ids, "labels": labels})
    return examples


def write_examples(path: Path, examples: list[Example]) -> Path:
    path.write_text("".join(json.dumps(example) + "\n" for example in examples))
    return path


def logits_of(model: Any, ids: list[int]) -> torch.Tensor:
    with without_narrowing(model):
        return model(input_ids=torch.tensor([ids]), use_cache=False).logits[0]


def mean_loss(model: Any, examples: list[Example]) -> torch.Tensor:
    """Runs each example alone. The model's own loss would be narrowed to float32."""
    losses = []
    for example in examples:
        logits = logits_of(model, example["input_ids"])
        targets = torch.tensor(example["labels"][1:])
        each = torch.nn.functional.cross_entropy(logits[:-1].double(), targets, reduction="none")
        losses.append(each[targets != -100])
    return torch.cat(losses).mean()


def gradients_of(loss: torch.Tensor, model: Any) -> Tensors:
    loss.backward()
    return {name: p.grad for name, p in model.named_parameters() if p.requires_grad}


def loss_and_gradients(model: Any, examples: list[Example]) -> tuple[float, Tensors]:
    loss = mean_loss(model, examples)
    return loss.item(), gradients_of(loss, model)


def autocast_loss_and_gradients(folder: Path, examples: list[Example]) -> tuple[float, Tensors]:
    """PyTorch's own mixed precision: f32 weights, and products in bf16."""
    model = load(folder).float()
    with torch.autocast("cpu", torch.bfloat16):
        loss = mean_loss(model, examples)
    return loss.item(), gradients_of(loss, model)


def our_loss_and_gradients(
    folder: Path, data: Path, scratch: Path, *flags: object
) -> tuple[float, Tensors]:
    out = scratch / "gradients.safetensors"
    result = contraflow("grad", "--model", folder, "--data", data, "--out", out, *flags)
    return result["loss"], {name: tensor.clone() for name, tensor in load_file(out).items()}


def relative_errors(ours: tuple[float, Tensors], theirs: tuple[float, Tensors]) -> dict[str, float]:
    """The loss's relative error, and each tensor's in the Euclidean norm."""
    assert ours[1].keys() == theirs[1].keys()
    errors = {"loss": abs(ours[0] / theirs[0] - 1)}
    for name, expected in theirs[1].items():
        actual = ours[1][name]
        assert (actual.dtype, actual.shape) == (torch.float32, expected.shape), name
        errors[name] = ((actual - expected).norm() / expected.norm()).item()
    return errors


def assert_close(
    ours: tuple[float, Tensors], theirs: tuple[float, Tensors], tolerance: float
) -> None:
    errors = relative_errors(ours, theirs)
    worst = max(errors, key=errors.__getitem__)
    print(f"loss error {errors['loss']:.1e}, worst error {errors[worst]:.1e} in {worst}")
    beyond = {name: error for name, error in errors.items() if not error <= tolerance}
    assert not beyond, beyond


def assert_greedy(model: Any, prompt: list[int], output: list[int]) -> None:
    """Each token is the best by one forward pass, without a cache, over all that came before."""
    # With LongRoPE, the tokens up to the original length must not be run with those beyond it.
    short = getattr(model.config, "original_max_position_embeddings", 0) + 1 - len(prompt)
    if 0 < short < len(output):
        assert_greedy(model, prompt, output[:short])
        prompt, output = prompt + output[:short], output[short:]
    with torch.no_grad():
        logits = logits_of(model, prompt + output[:-1])
    assert logits[len(prompt) - 1 :].argmax(-1).tolist() == output
