"""The text tower of a multimodal checkpoint trains, and the other towers come through unchanged."""

import json
import shutil

import pytest
import torch
from command import MIB, contraflow, refusal
from peft import LoraConfig, PeftModel, get_peft_model
from reference import (
    assert_close,
    config_of,
    mean_loss,
    our_loss_and_gradients,
    random_examples,
    randomize,
    write_examples,
)
from safetensors.torch import load_file, save_file
from transformers import (
    AutoConfig,
    AutoModelForCausalLM,
    AutoModelForImageTextToText,
    AutoModelForSequenceClassification,
)

EXAMPLES = random_examples((70, 37))
VISION = {
    "hidden_size": 16,
    "intermediate_size": 16,
    "num_hidden_layers": 1,
    "num_attention_heads": 2,
}
OUTER = {
    "gemma3": {
        "vision_config": {**VISION, "image_size": 28, "patch_size": 14},
        "tie_word_embeddings": False,
    },
    "gemma4": {
        "vision_config": {
            **VISION,
            "num_key_value_heads": 2,
            "head_dim": 8,
            "position_embedding_size": 16,
            "use_clipped_linears": True,
        }
    },
    "qwen3_5": {"vision_config": {**VISION, "depth": 1, "num_heads": 2, "out_hidden_size": 42}},
}
every_family = pytest.mark.parametrize("family", OUTER)
pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    return write_examples(tmp_path_factory.mktemp("data") / "data.jsonl", EXAMPLES)


def make_whole(folder, family, **changes):
    text = config_of(f"{family}_text", **changes)
    config = json.dumps({"model_type": family, "text_config": text, **OUTER[family]})
    folder.mkdir()
    (folder / "config.json").write_text(config)
    model = AutoModelForImageTextToText.from_config(AutoConfig.from_pretrained(folder))
    randomize(model.named_parameters())
    model.save_pretrained(folder)
    (folder / "config.json").write_text(config)
    (folder / "preprocessor_config.json").write_text('{"do_resize": false}')
    return folder


def load_whole(folder, kind=AutoModelForImageTextToText):
    model, report = kind.from_pretrained(
        folder, dtype=torch.float64, attn_implementation="eager", output_loading_info=True
    )
    assert not any(report.values()), report
    return model.eval()


def add_tensors(folder, tensors):
    file = folder / "model.safetensors"
    stored = {name: tensor.clone() for name, tensor in load_file(file).items()}
    save_file(stored | tensors, file, {"format": "pt"})


def our_loss(model, data, *flags):
    return contraflow("eval", "--model", model, "--data", data, *flags)["loss"]


def in_text_tower(name):
    return "language_model" in name or name.startswith("lm_head")


def within_tower(tensors):
    """Checkpoints and modules begin the same names differently."""
    return {n.split("language_model.")[-1].removeprefix("model."): t for n, t in tensors.items()}


@every_family
@pytest.mark.parametrize("tied", [True, False])
def test_gradients(family, tied, data, tmp_path):
    base = make_whole(tmp_path / "base", family, tie_word_embeddings=tied)
    model = load_whole(base)
    loss = mean_loss(model, EXAMPLES)
    loss.backward()
    expected = {name: p.grad for name, p in model.named_parameters() if in_text_tower(name)}
    our_loss, ours = our_loss_and_gradients(base, data, tmp_path)
    assert ours.keys() <= load_file(base / "model.safetensors").keys()
    assert_close((our_loss, within_tower(ours)), (loss.item(), within_tower(expected)), 1e-4)


@every_family
def test_what_is_trained_loads_in_the_original_class(family, data, tmp_path):
    base, out = tmp_path / "base", tmp_path / "out"
    load_whole(make_whole(tmp_path / "made", family)).float().save_pretrained(
        base, max_shard_size="99KB"
    )
    shutil.copy(tmp_path / "made" / "preprocessor_config.json", base)
    contraflow("train", "--model", base, "--data", data, "--out", out, "--steps", 2, "--lr", 0.01)
    before, after = (load_file(f / "model.safetensors") for f in (tmp_path / "made", out))
    assert before.keys() == after.keys()
    for name, tensor in after.items():
        trained = in_text_tower(name) and not name.endswith("layer_scalar")
        assert torch.equal(tensor, before[name]) != trained, name
    model = load_whole(out)
    assert model.config.architectures == [type(model).__name__]
    assert (out / "preprocessor_config.json").exists()
    assert our_loss(out, data) == pytest.approx(mean_loss(model, EXAMPLES).item(), rel=1e-5)


@every_family
def test_peft_loads_our_adapter_and_it_merges(family, data, tmp_path):
    base, out, merged = make_whole(tmp_path / "base", family), tmp_path / "out", tmp_path / "merged"
    training = ("--data", data, "--steps", 3, "--lr", 0.03, "--lora-rank", 2)
    contraflow("train", "--model", base, "--out", out, *training)
    model = PeftModel.from_pretrained(load_whole(base), out).double().eval()
    names = {n.replace(".default", "") for n, _ in model.named_parameters() if "lora_" in n}
    assert names == load_file(out / "adapter_model.safetensors").keys()
    loss = mean_loss(model, EXAMPLES).item()
    assert our_loss(base, data, "--adapter", out) == pytest.approx(loss, rel=1e-5)
    contraflow("merge", "--model", base, "--adapter", out, "--out", merged)
    assert mean_loss(load_whole(merged), EXAMPLES).item() == pytest.approx(loss, rel=1e-5)


@pytest.mark.parametrize(
    ("family", "kind"), [("gemma3", AutoModelForImageTextToText), ("qwen3_5", AutoModelForCausalLM)]
)
def test_adapters_from_either_class(family, kind, data, tmp_path):
    base, adapter = make_whole(tmp_path / "base", family), tmp_path / "adapter"
    model = get_peft_model(kind.from_pretrained(base), LoraConfig(r=2, target_modules=["q_proj"]))
    factors = [(name, p) for name, p in model.named_parameters() if p.requires_grad]
    randomize((name, p) for name, p in factors if "vision" not in name)
    model.save_pretrained(adapter)
    loss = mean_loss(model.eval(), EXAMPLES).item()
    assert our_loss(base, data, "--adapter", adapter) == pytest.approx(loss, rel=1e-5)
    if family == "gemma3":
        randomize(factors)
        model.save_pretrained(adapter)
        assert "vision_tower" in refusal(
            "eval", "--model", base, "--adapter", adapter, "--data", data
        )


@pytest.mark.parametrize("family", ["gemma3", "qwen3_5"])
def test_a_classifier_loads_in_transformers(family, tmp_path):
    base, out = make_whole(tmp_path / "base", family, pad_token_id=0), tmp_path / "out"
    rows = [{"input_ids": [5 + i, 9, 20 + i], "label": i % 3} for i in range(6)]
    data = ("--data", write_examples(tmp_path / "rows.jsonl", rows), "--objective", "classify")
    contraflow("train", "--model", base, "--out", out, "--steps", 2, "--lr", 0.01, *data)
    model = load_whole(out, AutoModelForSequenceClassification)
    logits = model(input_ids=torch.tensor([row["input_ids"] for row in rows])).logits
    loss = torch.nn.functional.cross_entropy(logits, torch.tensor([row["label"] for row in rows]))
    assert contraflow("eval", "--model", out, *data)["loss"] == pytest.approx(loss.item(), rel=1e-5)


@pytest.mark.parametrize(
    ("family", "name"),
    [
        ("gemma4", "model.language_model.layers.4.self_attn.k_proj.weight"),
        ("qwen3_5", "mtp.fc.weight"),
    ],
)
def test_unused_tensors_of_published_checkpoints_are_kept(family, name, data, tmp_path):
    base, out, values = make_whole(tmp_path / "base", family), tmp_path / "out", torch.randn(3, 5)
    add_tensors(base, {name: values})
    contraflow("train", "--model", base, "--data", data, "--out", out, "--steps", 1)
    assert torch.equal(load_file(out / "model.safetensors")[name], values)


def test_other_towers_and_a_frozen_per_layer_table_take_no_memory(tmp_path):
    base = make_whole(
        tmp_path / "base", "gemma4", vocab_size=50_000, hidden_size_per_layer_input=128
    )
    add_tensors(base, {"model.vision_tower.large": torch.zeros(8192, 4096)})
    assert (base / "model.safetensors").stat().st_size > 250 * MIB
    data = write_examples(tmp_path / "data.jsonl", EXAMPLES)
    flags = ("--data", data, "--steps", 2, "--lora-rank", 2, "--memory-limit", 100)
    for more in ((), ("--frozen-type", "q8_0")):
        out = ("--out", tmp_path / "out", "--overwrite")
        assert contraflow("train", "--model", base, *out, *flags, *more)["peak_mib"] < 100


@pytest.mark.parametrize(
    "config",
    [
        {
            "model_type": "gemma4",
            "text_config": {"model_type": "gemma4_text", "enable_moe_block": True},
        },
        {
            "model_type": "qwen3_5_moe",
            "text_config": {"model_type": "qwen3_5_moe_text", "num_experts": 8},
        },
        {"model_type": "mixtral", "num_local_experts": 8},
    ],
)
def test_mixtures_of_experts_are_refused_by_name(config, data, tmp_path):
    (tmp_path / "config.json").write_text(json.dumps(config))
    message = refusal("eval", "--model", tmp_path, "--data", data)
    assert "mixture of experts" in message
    assert config["model_type"] in message
