"""Accelerated models, beside the same models of transformers in float64."""

import copy
import inspect
import pickle
import subprocess
import sys

import contraflow as cf
import datasets
import peft
import pytest
import torch
import transformers
import trl
from contraflow.torch import _layers, accelerate
from encoders import make_encoder
from float64 import without_narrowing
from reference import FAMILIES, assert_close, gradients_of, load, make_model, randomize
from test_multimodal import OUTER, load_whole, make_whole
from tokenizers import Tokenizer, models
from torch.nn import functional

TOKENS = torch.randint(1, 131, (3, 45), generator=torch.Generator().manual_seed(0))
POSITIONS = torch.arange(45)
# Whole, padded on the right, and padded on the left.
SHOWN = torch.stack([POSITIONS >= 0, POSITIONS < 20, POSITIONS >= 13])
BATCHES = {
    "plain": {"input_ids": TOKENS, "labels": TOKENS},
    "padded": {
        "input_ids": TOKENS,
        "attention_mask": SHOWN.long(),
        "labels": TOKENS.masked_fill(~SHOWN | ~SHOWN.roll(1, 1), -100),
    },
}
PACKED = {**BATCHES["plain"], "position_ids": (POSITIONS % 17).expand(3, -1), "use_cache": False}
NO_DROPOUT = dict.fromkeys(["attn_pdrop", "embd_pdrop", "resid_pdrop"], 0.0)


@pytest.fixture(scope="module")
def folders(tmp_path_factory):
    made = {}

    def folder_of(family):
        if family not in made:
            changes = NO_DROPOUT if family == "gpt2" else {}
            made[family] = make_model(tmp_path_factory.mktemp(family), family, **changes)
        return made[family]

    return folder_of


def exact(model, batch):
    """The model's own loss would be narrowed to float32."""
    inputs = {name: value for name, value in batch.items() if name != "labels"}
    with without_narrowing(model):
        logits = model(**inputs).logits[:, :-1].flatten(0, 1).double()
    loss = functional.cross_entropy(logits, batch["labels"][:, 1:].flatten())
    return loss.item(), gradients_of(loss, model)


def result_of(model, batch):
    model.zero_grad()
    loss = model(**batch).loss
    return loss.item(), gradients_of(loss, model)


def fast_copy(model, **options):
    fast = copy.deepcopy(model).float().train()
    return fast, accelerate(fast, **options)


def with_lora(model, **options):
    adapted = peft.get_peft_model(
        model,
        peft.LoraConfig(
            r=3, lora_alpha=5, target_modules="all-linear", task_type="CAUSAL_LM", **options
        ),
    )
    randomize([(name, p) for name, p in adapted.named_parameters() if "lora_B" in name])
    return adapted


@pytest.mark.parametrize("batch", BATCHES)
@pytest.mark.parametrize("family", FAMILIES)
def test_a_family_keeps_its_loss_and_gradients(folders, family, batch):
    model = load(folders(family))
    fast, report = fast_copy(model)
    assert {"attention", "loss", "linear", "norm", "activation"} <= set(report.replaced.values())
    assert not [kind for kind in report.left_alone.values() if "Norm" in kind or "Linear" in kind]
    assert_close(result_of(fast, BATCHES[batch]), exact(model, BATCHES[batch]), 1e-4)


@pytest.mark.filterwarnings("ignore:fan_in_fan_out")
@pytest.mark.parametrize("family", ["gemma2", "gpt2", "qwen3_5_text"])
def test_lora_with_gradient_checkpointing(folders, family):
    model = with_lora(load(folders(family)))
    fast, _ = fast_copy(model)
    fast.gradient_checkpointing_enable()
    assert_close(result_of(fast, BATCHES["padded"]), exact(model, BATCHES["padded"]), 1e-4)


def test_what_peft_does_later_is_honoured(folders):
    model = with_lora(load(folders("llama")))
    fast, _ = fast_copy(model)

    def assert_same_logits():
        torch.testing.assert_close(
            fast(TOKENS).logits.double(), model(TOKENS).logits, atol=1e-4, rtol=0
        )

    with fast.disable_adapter(), model.disable_adapter():
        assert_same_logits()
    fast.merge_adapter()
    assert_same_logits()
    fast = fast.merge_and_unload()
    assert_same_logits()


def test_dora_and_an_adapted_head_are_left_to_peft(folders):
    config = peft.LoraConfig(
        r=3, target_modules=["q_proj", "lm_head"], use_dora=True, init_lora_weights=False
    )
    model = peft.get_peft_model(load(folders("llama")), config)
    fast, report = fast_copy(model)
    assert "LlamaForCausalLM" in report.left_alone.values()
    assert_close(result_of(fast, BATCHES["plain"]), exact(model, BATCHES["plain"]), 1e-4)


@pytest.mark.parametrize("family", ["gemma2", "llama"])
def test_packed_documents_stay_apart(folders, family):
    model = load(folders(family))
    assert_close(result_of(fast_copy(model)[0], PACKED), exact(model, PACKED), 1e-4)


def test_bert_keeps_its_loss_and_gradients(tmp_path):
    kind = transformers.BertForSequenceClassification
    model = kind.from_pretrained(make_encoder(tmp_path, kind, num_labels=3), dtype=torch.float64)
    batch = {"input_ids": TOKENS % 60, "attention_mask": SHOWN.long(), "labels": torch.arange(3)}
    fast, report = fast_copy(model)
    assert "attention" in report.replaced.values()
    ours, theirs = result_of(fast.eval(), batch), result_of(model, batch)
    for name in [name for name in theirs[1] if name.endswith("key.bias")]:  # truly zero
        assert ours[1].pop(name).abs().max() < 1e-6 > theirs[1].pop(name).abs().max()
    assert_close(ours, theirs, 1e-4)


@pytest.mark.parametrize("family", OUTER)
def test_a_multimodal_model_keeps_its_loss_and_gradients(tmp_path, family):
    model = load_whole(make_whole(tmp_path / "whole", family))
    for name, parameter in model.named_parameters():
        parameter.requires_grad_("language_model" in name)
    batch = {**BATCHES["padded"], "input_ids": TOKENS % 100 + 1}
    if family == "gemma3":
        batch["token_type_ids"] = torch.zeros_like(TOKENS)
    fast, report = fast_copy(model)
    assert "attention" in report.replaced.values()
    assert_close(result_of(fast, batch), exact(model, batch), 1e-4)


@pytest.mark.parametrize("cache", ["dynamic", "static"])
@pytest.mark.parametrize("family", ["gemma4_text", "mistral", "qwen3_5_text"])
def test_generation_is_unchanged(folders, family, cache):
    model = load(folders(family)).float()
    options = {
        "attention_mask": SHOWN[::2, :20].long(),
        "max_new_tokens": 12,
        "do_sample": False,
        "pad_token_id": 0,
        "cache_implementation": cache,
    }
    fast = fast_copy(model)[0].eval()
    assert torch.equal(
        fast.generate(TOKENS[::2, :20], **options), model.generate(TOKENS[::2, :20], **options)
    )


def trained_by(trainer, model, folder):
    options = {
        "output_dir": folder,
        "max_steps": 3,
        "per_device_train_batch_size": 2,
        "gradient_accumulation_steps": 2,
        "learning_rate": 0.05,
        "optim": "sgd",
        "logging_steps": 1,
        "save_strategy": "no",
        "use_cpu": True,
        "bf16": False,
        "disable_tqdm": True,
    }
    rows = [TOKENS[i % 3, : 10 + 4 * i].tolist() for i in range(8)]
    data = datasets.Dataset.from_list([{"input_ids": ids, "labels": ids} for ids in rows])
    vocabulary = Tokenizer(models.WordLevel({str(i): i for i in range(131)}, "1"))
    tokenizer = transformers.PreTrainedTokenizerFast(
        tokenizer_object=vocabulary, pad_token="0", eos_token="2"
    )
    if trainer == "Trainer":
        run = transformers.Trainer(
            model,
            transformers.TrainingArguments(**options),
            transformers.DataCollatorForSeq2Seq(tokenizer),
            data,
        )
    else:
        run = trl.SFTTrainer(
            model, trl.SFTConfig(**options), train_dataset=data, processing_class=tokenizer
        )
    run.train()
    return [(row["loss"], row["grad_norm"]) for row in run.state.log_history[:3]]


@pytest.mark.parametrize("trainer", ["Trainer", "SFTTrainer"])
@pytest.mark.parametrize("family", FAMILIES)
def test_the_trainers_take_the_same_steps(folders, tmp_path, family, trainer):
    model = load(folders(family)).float()
    fast, _ = fast_copy(model)
    torch.testing.assert_close(
        trained_by(trainer, fast, tmp_path), trained_by(trainer, model, tmp_path), rtol=1e-4, atol=0
    )


@pytest.mark.parametrize("backend", ["aot_eager", pytest.param("inductor", marks=pytest.mark.slow)])
def test_a_model_compiles_whole(folders, backend):
    fast, _ = fast_copy(with_lora(load(folders("gemma2"))))
    expected = result_of(fast, BATCHES["padded"])
    fast.compile(fullgraph=True, backend=backend)
    assert_close(result_of(fast, BATCHES["padded"]), expected, 1e-4)


@pytest.mark.parametrize("precision", ["bf16", "int8"])
def test_narrower_precisions_stay_near(folders, precision):
    model = load(folders("llama"))
    fast, _ = fast_copy(model, precision=precision)
    with torch.autocast("cpu", torch.bfloat16):
        ours = result_of(fast, BATCHES["padded"])
    theirs = exact(model, BATCHES["padded"])
    flat = [
        torch.cat([g.flatten().double() for g in result[1].values()]) for result in (ours, theirs)
    ]
    assert 0 < 1 - functional.cosine_similarity(*flat, 0) < 0.02


def test_it_is_still_an_ordinary_model(folders, tmp_path):
    model = load(folders("gemma2")).float()
    fast, _ = fast_copy(model)
    assert inspect.signature(fast.forward) == inspect.signature(model.forward)
    assert fast(**BATCHES["plain"]).logits is None and fast.eval()(
        **BATCHES["plain"]
    ).logits.shape == (3, 45, 131)

    other = copy.deepcopy(fast)
    other.lm_head.weight.data.zero_()
    assert not other(TOKENS).logits.any()
    mlp = fast.model.layers[0].mlp
    assert torch.equal(pickle.loads(pickle.dumps(mlp))(torch.ones(42)), mlp(torch.ones(42)))

    fast.save_pretrained(tmp_path)
    assert "contraflow" not in (tmp_path / "config.json").read_text()
    assert torch.equal(load(tmp_path).float()(TOKENS).logits, model(TOKENS).logits)


def test_the_report_says_what_was_left_alone(folders):
    fast, report = fast_copy(load(folders("llama")), skip=["loss", "attention"])
    assert report.left_alone[""] == "loss, as asked" and "3 x attention, as asked" in str(report)
    assert report.left_alone["model.embed_tokens"] == "Embedding"
    assert fast(**BATCHES["plain"]).logits is not None
    assert accelerate(fast).replaced[""] == "loss"
    with pytest.raises(cf.UsageError, match="skip must be"):
        accelerate(fast, skip=["norms"])


def test_an_unknown_family_gets_only_what_is_certain():
    config = transformers.Olmo2Config(
        vocab_size=131,
        hidden_size=32,
        intermediate_size=40,
        num_hidden_layers=1,
        num_attention_heads=2,
        eos_token_id=None,
    )
    model = transformers.Olmo2ForCausalLM(config).double()
    fast, report = fast_copy(model)
    assert set(report.replaced.values()) == {"linear", "activation"}
    assert {"Olmo2RMSNorm", "Olmo2Attention", "Olmo2ForCausalLM"} <= set(report.left_alone.values())
    assert_close(result_of(fast, BATCHES["padded"]), exact(model, BATCHES["padded"]), 1e-4)


def test_a_model_that_becomes_float64_goes_back_to_pytorch(folders):
    model = load(folders("mistral"))
    assert_close(
        *[
            (loss, {k: g.float() for k, g in gradients.items()})
            for loss, gradients in (
                exact(fast_copy(model)[0].double(), BATCHES["padded"]),
                exact(model, BATCHES["padded"]),
            )
        ],
        1e-5,
    )


def halve_calls_of(module):
    forward = module.forward
    module.forward = lambda x: forward(x) / 2


CHANGES = {
    "hooked gate": lambda m: m.model.layers[0].mlp.act_fn.register_forward_hook(
        lambda *call: 2 * call[2]
    ),
    "other gate": lambda m: setattr(m.model.layers[0].mlp, "act_fn", torch.nn.ReLU()),
    "wrapped head": lambda m: halve_calls_of(m.lm_head),
    "wrapped base": lambda m: halve_calls_of(m.model.layers[0].self_attn.q_proj.base_layer),
    "copied layer": lambda m: m.model.layers.__setitem__(2, copy.deepcopy(m.model.layers[2])),
}


@pytest.mark.parametrize("when", ["before", "after"])
@pytest.mark.parametrize("change", CHANGES)
def test_what_a_user_does_to_a_module_is_honoured(folders, change, when):
    model = with_lora(load(folders("llama"))).get_base_model()
    fast = copy.deepcopy(model).float().train()
    CHANGES[change](model)
    for step in (CHANGES[change], accelerate)[:: 1 if when == "before" else -1]:
        step(fast)
    assert_close(result_of(fast, BATCHES["plain"]), exact(model, BATCHES["plain"]), 1e-4)


def test_unusual_calls_go_to_pytorch():
    layer, x = torch.nn.Linear(3, 2), torch.ones(3)
    accelerate(layer)
    torch.testing.assert_close(layer(input=x), layer(x))
    torch.testing.assert_close(layer(x[None].to_sparse())[0], layer(x))
    for jacobian in (torch.func.jacfwd, torch.func.jacrev):
        torch.testing.assert_close(jacobian(layer)(x), layer.weight)


@pytest.mark.slow
def test_a_pickled_model_runs_in_a_new_process(tmp_path):
    fast, _ = fast_copy(transformers.BertModel.from_pretrained(make_encoder(tmp_path)))
    torch.save(fast, tmp_path / "pickled")
    code = "import torch; model = torch.load('pickled', weights_only=False)\n"
    code += "print(model(torch.tensor([[1, 2]]))[0].shape[1])"
    assert subprocess.check_output([sys.executable, "-c", code], cwd=tmp_path, text=True) == "2\n"


def test_bf16_products_stay_with_pytorch_on_amx(monkeypatch):
    layer, x = torch.nn.Linear(4, 4), torch.ones(4)
    accelerate(layer)
    monkeypatch.setattr(_layers, "HAS_AMX", True)
    with torch.autocast("cpu", torch.bfloat16):
        assert "contraflow" not in layer(x).grad_fn.name()
    assert "contraflow" in layer(x).grad_fn.name()
