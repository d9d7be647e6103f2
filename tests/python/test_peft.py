"""Adapters give PEFT's gradients, pass between PEFT and us both ways, and merge."""

import json
import os
import shutil
import subprocess
from pathlib import Path

import pytest
import torch
from adapters import load_adapted, make_adapter
from command import contraflow, figures, refusal, run
from peft import PeftModel
from reference import (
    FAMILIES,
    assert_close,
    assert_greedy,
    gradients_of,
    load,
    loss_and_gradients,
    make_model,
    mean_loss,
    our_loss_and_gradients,
    random_examples,
    write_examples,
)
from safetensors.torch import load_file

EXAMPLES = random_examples()
SHAPE = ("--batch", 4, "--seq", 160)

# PEFT warns of what these tests do on purpose, such as adapting a tied head.
pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    return write_examples(tmp_path_factory.mktemp("data") / "data.jsonl", EXAMPLES)


def our_loss(base, data, *flags):
    return contraflow("eval", "--model", base, "--data", data, *SHAPE, *flags)["loss"]


@pytest.mark.parametrize(
    ("family", "options"),
    [
        *((family, {"target_modules": "all-linear"}) for family in FAMILIES),
        ("gpt2", {"lora_dropout": 0.5}),
        ("gpt2", {"target_modules": ["attn.c_proj", "h.1.mlp.c_fc", "lm_head"], "r": 1}),
        ("llama", {"target_modules": r".*\.[02]\.self_attn\.(q|v)_proj", "use_rslora": True}),
        ("llama", {"target_modules": ["up_proj", "lm_head"]}),
        ("qwen3", {"target_modules": ["k_proj", "down_proj"], "layers_to_transform": [1]}),
        ("llama", {"init_lora_weights": "nora"}),
        ("gemma", {"target_modules": ["o_proj"], "exclude_modules": ["0.self_attn.o_proj"]}),
    ],
)
def test_an_adapter_from_peft_has_its_gradients_and_merges(family, options, data, tmp_path):
    base = make_model(tmp_path / "base", family)
    adapter = make_adapter(base, tmp_path / "adapter", **options)
    loss, gradients = loss_and_gradients(load_adapted(base, adapter), EXAMPLES)
    stored = {name.replace(".default", ""): tensor for name, tensor in gradients.items()}
    ours = our_loss_and_gradients(base, data, tmp_path, "--adapter", adapter, *SHAPE)
    assert_close(ours, (loss, stored), 1e-4)

    contraflow("merge", "--model", base, "--adapter", adapter, "--out", tmp_path / "merged")
    assert mean_loss(load(tmp_path / "merged"), EXAMPLES).item() == pytest.approx(loss, rel=1e-6)


@pytest.mark.parametrize("lengths", [(150, 37), (640, 333)], ids=["one chunk", "two chunks"])
def test_a_loss_on_sequences_goes_through_the_softcap_and_the_heads_adapter(lengths, tmp_path):
    base = make_model(tmp_path / "base", "gemma2")
    adapter = make_adapter(base, tmp_path / "adapter", target_modules=["v_proj", "lm_head"])
    chosen, rejected = random_examples(lengths)
    model = load_adapted(base, adapter)
    margin = mean_loss(model, [rejected]) - mean_loss(model, [chosen])
    loss = -torch.nn.functional.logsigmoid(margin)
    stored = {name.replace(".default", ""): g for name, g in gradients_of(loss, model).items()}
    assert any("lm_head.lora_B" in name for name in stored)

    pair, out = tmp_path / "pair.json", tmp_path / "gradients.safetensors"
    pair.write_text(json.dumps([chosen, rejected]))
    program = Path(os.environ["CONTRAFLOW_BIN"]).with_name("preference_gradient")
    ours = float(subprocess.check_output([program, base, adapter, pair, out]))
    assert_close((ours, load_file(out)), (loss.item(), stored), 1e-4)


@pytest.mark.parametrize(
    ("family", "flags"),
    [
        *((family, ()) for family in FAMILIES),
        ("gpt2", ("--lora-targets", "c_attn,attn.c_proj", "--lora-alpha", 2.5)),
        ("recurrent_gemma", ("--lora-targets", "linear_x,layers.1.mlp_block,lm_head")),
    ],
)
def test_peft_loads_our_adapter(family, flags, data, tmp_path):
    base, out = make_model(tmp_path / "base", family), tmp_path / "out"
    training = ("--data", data, "--steps", 4, "--lr", 3e-2, "--lora-rank", 3, *SHAPE, *flags)
    contraflow("train", "--model", base, "--out", out, *training)
    model = load_adapted(base, out)
    names = {
        name.replace(".default", "") for name, p in model.named_parameters() if "lora_" in name
    }
    assert names == load_file(out / "adapter_model.safetensors").keys()
    loss = our_loss(base, data, "--adapter", out)
    assert loss == pytest.approx(mean_loss(model, EXAMPLES).item(), rel=1e-5)
    assert loss != pytest.approx(our_loss(base, data), rel=1e-3)


def test_training_continues_from_an_adapter(data, tmp_path):
    base, out = make_model(tmp_path / "base", "gpt2"), tmp_path / "out"
    adapter = make_adapter(base, tmp_path / "adapter", target_modules=["c_proj"])
    training = ("--data", data, "--steps", 2, "--lr", 1e-4, *SHAPE)
    contraflow("train", "--model", base, "--adapter", adapter, "--out", out, *training)
    before, after = (load_file(f / "adapter_model.safetensors") for f in (adapter, out))
    assert before.keys() == after.keys()
    assert all(0 < (after[name] - before[name]).abs().max() < 1e-3 for name in before)
    config = json.loads((out / "adapter_config.json").read_text())
    expected = {"r": 3, "lora_alpha": 5, "target_modules": ["c_proj"], "fan_in_fan_out": True}
    assert expected.items() <= config.items()


def test_generation_with_an_adapter_on_a_bf16_base(tmp_path):
    base = make_model(tmp_path / "base", "llama", vocab_size=256)
    load(base).to(torch.bfloat16).save_pretrained(base)
    adapter = make_adapter(base, tmp_path / "adapter", target_modules="all-linear")
    flags = ("--prompt", "Adapted", "--max-tokens", 30, "--temperature", 0)
    result = contraflow("generate", "--model", base, "--adapter", adapter, *flags)
    assert len(result["output_ids"]) == 30
    assert_greedy(load_adapted(base, adapter), result["prompt_ids"], result["output_ids"])


@pytest.mark.parametrize(
    ("options", "named"),
    [
        ({"use_dora": True}, "use_dora"),
        ({"bias": "all"}, "bias"),
        ({"trainable_token_indices": [3]}, "trainable_token_indices"),
        ({"rank_pattern": {"q_proj": 2}}, "rank_pattern"),
        ({"alpha_pattern": {"q_proj": 2}}, "alpha_pattern"),
        ({"init_lora_weights": "pissa"}, "init_lora_weights"),
        ({"init_lora_weights": "mica"}, "init_lora_weights"),
        ({"velora_config": {"num_groups": 2}}, "velora_config"),
        ({"kasa_config": {"beta": 0.1}}, "kasa_config"),
        ({"monteclora_config": {"num_samples": 2}}, "monteclora_config"),
        ({"target_modules": ["q_proj", "embed_tokens"]}, "embed_tokens"),
    ],
)
def test_other_peft_options_are_refused_by_name(options, named, data, tmp_path):
    base = make_model(tmp_path / "base", "qwen2")
    adapter = make_adapter(base, tmp_path / "adapter", **options)
    message = refusal("eval", "--model", base, "--adapter", adapter, "--data", data)
    assert named in message.split(str(adapter))[1]


@pytest.fixture(scope="module")
def stored_adapter(tmp_path_factory):
    """A base of three layers, and tensors for the Q and O projections of the first two."""
    base = make_model(tmp_path_factory.mktemp("base"), "llama")
    options = {"target_modules": ["q_proj", "o_proj"], "layers_to_transform": [0, 1]}
    return base, make_adapter(base, tmp_path_factory.mktemp("adapter"), **options)


WHOLE_NAMES = [f"model.layers.{i}.self_attn.{kind}_proj" for i in (0, 1) for kind in "qo"]


@pytest.mark.parametrize(
    ("changes", "named"),
    [
        ({"layers_to_transform": [0]}, "layers_to_transform"),
        ({"layers_to_transform": 0}, "layers_to_transform"),
        ({"layers_to_transform": [1, 2]}, "layers_to_transform"),
        ({"layers_to_transform": []}, None),
        ({"layers_to_transform": [0], "target_modules": WHOLE_NAMES}, None),
        ({"layers_pattern": "layers"}, None),
        ({"layers_pattern": ["h", r"model\.lay.*"]}, None),
        (
            {"layers_pattern": "ayers", "target_modules": ["q_proj", *WHOLE_NAMES[1:]]},
            "layers_pattern",
        ),
        ({"exclude_modules": ["1.self_attn.o_proj"]}, "exclude_modules"),
        ({"exclude_modules": ["proj", "self_attn"]}, None),
        ({"exclude_modules": r".*\.0\..*"}, "exclude_modules"),
        ({"exclude_modules": "q_proj"}, None),
        ({"target_modules": None}, "target_modules"),
        ({"target_modules": "ALL-linear"}, None),
        ({"target_modules": r".*\.(q|v)_proj"}, "target_modules"),
        ({"target_modules": r"^(?!.*layers\.1).*_proj$"}, "target_modules"),
        ({"target_modules": r"\bmodel\.layers\.[\d]{1,}\.(?:self_attn|mlp)\.\w+?_proj"}, None),
    ],
)
def test_an_edited_config_gives_the_result_of_peft_or_a_refusal(
    changes, named, stored_adapter, data, tmp_path
):
    base, original = stored_adapter
    adapter = shutil.copytree(original, tmp_path / "adapter")
    config = json.loads((adapter / "adapter_config.json").read_text())
    if isinstance(changes.get("target_modules"), str):
        del config["layers_to_transform"]  # PEFT refuses the two together
    (adapter / "adapter_config.json").write_text(json.dumps(config | changes))
    model = PeftModel.from_pretrained(load(base), adapter).double().eval()
    applied = {name.replace(".default", "") for name, _ in model.named_parameters()}
    drops_tensors = not applied.issuperset(load_file(adapter / "adapter_model.safetensors"))
    assert drops_tensors == (named is not None)

    result = run("eval", "--model", base, "--adapter", adapter, "--data", data, *SHAPE, "--json")
    if drops_tensors:
        assert result.returncode == 1
        assert f'{named}" leaves out "model.layers.' in result.stderr
    else:
        assert figures(result)["loss"] == pytest.approx(mean_loss(model, EXAMPLES).item(), rel=1e-6)
