"""DPO, classification and distillation give the losses and gradients of TRL and transformers."""

import json
import math

import pytest
import torch
from adapters import load_adapted, make_adapter
from chat_models import (
    CLASSES,
    LABELLED,
    PREFERENCES,
    VOCABULARY,
    lines_of,
    make_chat_model,
    training_flags,
    turns,
)
from command import assert_same_result, contraflow, refusal, run, write_lines
from datasets import Dataset
from float64 import without_narrowing
from peft import PeftModel
from reference import (
    assert_close,
    gradients_of,
    load,
    logits_of,
    our_loss_and_gradients,
    randomize,
)
from transformers import AutoModelForSequenceClassification, AutoTokenizer
from trl import DPOConfig, DPOTrainer
from trl.experimental.gkd import GKDTrainer


def as_stored(gradients):
    return {
        name.replace(".modules_to_save.default", "").replace(".default", ""): gradient
        for name, gradient in gradients.items()
    }


@pytest.mark.parametrize("form", PREFERENCES)
def test_dpo_matches_trl(form, tmp_path):
    base = make_chat_model(tmp_path / "base", "gemma2")
    adapter = make_adapter(base, tmp_path / "adapter", target_modules="all-linear")
    model = load_adapted(base, adapter)
    options = {"beta": 0.3, "use_cpu": True, "bf16": False, "gradient_checkpointing": False}
    trainer = DPOTrainer(
        model,
        ref_model=load(base),
        args=DPOConfig(tmp_path / "trl", report_to=[], **options),
        train_dataset=Dataset.from_list(PREFERENCES[form]),
        processing_class=AutoTokenizer.from_pretrained(base),
    )
    with without_narrowing(model):
        loss = trainer.compute_loss(model, trainer.data_collator(list(trainer.train_dataset)))
    trained = {n: g for n, g in gradients_of(loss, model).items() if ".default." in n}

    data = write_lines(tmp_path / "data.jsonl", *PREFERENCES[form])
    flags = ("--objective", "dpo", "--beta", 0.3, "--adapter", adapter, "--batch", 2)
    ours = our_loss_and_gradients(base, data, tmp_path, *flags)
    assert_close(ours, (loss.item(), as_stored(trained)), 1e-4)
    judged = contraflow("eval", "--model", base, "--data", data, *flags)
    (accuracy,) = (
        trainer._metrics["eval"]["rewards/accuracies"]
        or trainer._metrics["train"]["rewards/accuracies"]
    )
    assert judged == pytest.approx({"loss": loss.item(), "tokens": 3, "accuracy": accuracy}, 1e-4)


def test_dpo_of_all_weights_starts_from_its_own_reference(tmp_path):
    base = make_chat_model(tmp_path / "base")
    model, margins = load(base), []
    for line in lines_of("tokenize", base, PREFERENCES["chat"], "--objective", "dpo"):
        chosen, rejected = (
            torch.nn.functional.cross_entropy(
                logits_of(model, line[f"{side}_input_ids"])[:-1],
                torch.tensor(line[f"{side}_labels"][1:]),
                reduction="sum",
            )
            for side in ("chosen", "rejected")
        )
        margins.append(0.1 * (rejected - chosen - (rejected - chosen).detach()))
    loss = -torch.nn.functional.logsigmoid(torch.stack(margins)).mean()
    ours = our_loss_and_gradients(base, tmp_path / "records.jsonl", tmp_path, "--objective", "dpo")
    assert_close(ours, (math.log(2), gradients_of(loss, model)), 1e-4)


def load_classifier(folder, **options):
    return AutoModelForSequenceClassification.from_pretrained(
        folder, dtype=torch.float64, attn_implementation="eager", **options
    ).eval()


def class_logits(model, folder):
    tokenizer = AutoTokenizer.from_pretrained(folder)
    return torch.stack([logits_of(model, tokenizer(r["text"]).input_ids) for r in LABELLED])


@pytest.mark.parametrize("family", ["llama", "gemma3_text", "gpt2"])
def test_a_classifier_of_transformers_gives_its_loss_gradients_and_figures(family, tmp_path):
    folder = make_chat_model(tmp_path / "model", family, pad_token_id=0)
    model = load_classifier(folder, id2label=dict(enumerate(CLASSES)))
    randomize(model.named_parameters())
    model.float().save_pretrained(folder)
    logits = class_logits(model.double(), folder)
    actual = torch.tensor([CLASSES.index(record["label"]) for record in LABELLED])
    loss = torch.nn.functional.cross_entropy(logits, actual)

    data = write_lines(tmp_path / "data.jsonl", *LABELLED)
    flags = ("--objective", "classify", "--batch", 2)
    ours = our_loss_and_gradients(folder, data, tmp_path, *flags)
    assert_close(ours, (loss.item(), gradients_of(loss, model)), 1e-4)
    found = logits.argmax(1)
    f1 = [
        2 * ((found == c) & (actual == c)).sum() / ((found == c).sum() + (actual == c).sum())
        for c in range(3)
    ]
    judged = contraflow("eval", "--model", folder, "--data", data, *flags)
    assert judged["accuracy"] == pytest.approx((found == actual).double().mean().item())
    assert judged["macro_f1"] == pytest.approx(sum(f1).item() / 3)
    assert "this is a classifier" in refusal("generate", "--model", folder, "--prompt", "a")
    unknown = write_lines(data, {"text": "a", "label": 2}, {"text": "a", "label": "ice"})
    assert 'line 2: the label "ice"' in refusal(
        "eval", "--model", folder, "--data", unknown, *flags
    )


@pytest.mark.parametrize("family", ["qwen2", "gpt2"])
@pytest.mark.parametrize("lora", [False, True])
def test_a_trained_classifier_labels_as_it_does_in_transformers(family, lora, tmp_path):
    base, out = make_chat_model(tmp_path / "base", family), tmp_path / "out"
    data = write_lines(tmp_path / "data.jsonl", *LABELLED)
    training = ("--data", data, "--val-data", data, "--steps", 40, "--lr", 3e-3, "--out", out)
    training += ("--lora-rank", 4) * lora
    report = contraflow("train", "--model", base, "--objective", "classify", *training)
    assert (report["val_accuracy"], report["val_macro_f1"]) == (1, 1)
    models = []
    if lora:
        models.append(PeftModel.from_pretrained(load_classifier(base, num_labels=3), out).eval())
        contraflow("merge", "--model", base, "--adapter", out, "--out", tmp_path / "merged")
    models.append(load_classifier(tmp_path / "merged" if lora else out))
    assert models[-1].config.id2label == dict(enumerate(CLASSES))

    ours = (base, data, "--adapter", out) if lora else (out, data)
    lines = lines_of("classify", *ours, "--batch", 2)
    assert [line["prediction"] for line in lines] == [line["label"] for line in lines]
    shares = torch.tensor([list(line["probabilities"].values()) for line in lines]).double()
    for model in models:
        assert torch.allclose(shares, class_logits(model, base).softmax(1), atol=1e-4)
    assert run("classify", "--model", ours[0], *ours[2:], "--text", "Mist").stdout == "fog\n"


@pytest.mark.parametrize(("temperature", "lora"), [(1, False), (2, True)])
def test_distillation_matches_trl(temperature, lora, tmp_path):
    base = make_chat_model(tmp_path / "student", "gemma2")
    teacher = make_chat_model(tmp_path / "teacher", "qwen3", seed=1, hidden_size=30)
    flags = ("--objective", "distill", "--teacher", teacher, "--temperature", temperature)
    student = load(base)
    if lora:
        flags += (
            "--adapter",
            make_adapter(base, tmp_path / "adapter", target_modules=["q_proj", "lm_head"]),
        )
        student = load_adapted(base, tmp_path / "adapter")
    # The second has more rows than one chunk.
    records = [{"messages": turns("Why?", "Fog.", "So?", "Wait.")}, {"text": "Zq jx, " * 40}]
    lines = lines_of("tokenize", base, records)
    labels = torch.tensor([label for line in lines for label in line["labels"][1:]])
    logits = [
        torch.cat([logits_of(model, line["input_ids"])[:-1] for line in lines])[None]
        for model in (student, load(teacher).requires_grad_(False))
    ]
    loss = GKDTrainer.generalized_jsd_loss(*logits, labels[None], beta=0, temperature=temperature)
    ours = our_loss_and_gradients(base, tmp_path / "records.jsonl", tmp_path, *flags)
    assert_close(ours, (loss.item(), as_stored(gradients_of(loss, student))), 1e-4)


def test_a_teacher_must_have_the_students_tokens(tmp_path):
    base = make_chat_model(tmp_path / "student")
    call = ("eval", "--model", base, "--data", write_lines(tmp_path / "data.jsonl", {"text": "ab"}))
    call += ("--objective", "distill", "--teacher")
    assert "vocabulary of" in refusal(
        *call, make_chat_model(tmp_path / "a", vocab_size=VOCABULARY + 1)
    )
    file = make_chat_model(tmp_path / "b") / "tokenizer.json"
    tokenizer = json.loads(file.read_text())
    ids = tokenizer["model"]["vocab"]
    ids["a"], ids["b"] = ids["b"], ids["a"]
    file.write_text(json.dumps(tokenizer))
    assert "another tokenizer" in refusal(*call, file.parent)


@pytest.mark.parametrize("precision", ["f32", "bf16", "int8"])
@pytest.mark.parametrize("objective", ["dpo", "classify", "distill"])
def test_an_objective_learns_and_resumes_to_the_same_bits(objective, precision, tmp_path):
    training = (*training_flags(objective, tmp_path), "--precision", precision, "--lora-rank", 4)
    training += ("--lora-dropout", 0.1, "--final-lr-share", 1, "--warmup", 0, "--eval-every", 4)
    whole = contraflow(*training, "--steps", 12, "--out", tmp_path / "whole")
    assert whole["val_loss"] < 0.98 * whole["initial_loss"]
    for steps in (4, 12):
        contraflow(*training, "--steps", steps, "--out", tmp_path / "parts", "--resume")
    assert_same_result(tmp_path / "parts", tmp_path / "whole")
