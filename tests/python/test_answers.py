"""Judging by answers: generate --data, stop strings, and keeping the best model."""

import csv

import pytest
from chat_models import TRIPLES, lines_of, make_chat_model, training_flags, turns
from command import assert_same_result, contents, contraflow, refusal, write_lines


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    return make_chat_model(tmp_path_factory.mktemp("answers") / "model", "recurrent_gemma")


@pytest.mark.parametrize("sampling", [(), ("--temperature", 1, "--repetition-penalty", 1.5)])
def test_a_batch_answers_each_prompt_as_it_is_answered_alone(model, sampling):
    prompts = ["Fog", "Zq jx, " * 60, "The road", "A", "Why is it closed?"]
    flags = ("--max-tokens", 6, "--temperature", 0, *sampling)
    lines = lines_of("generate", model, [{"prompt": p} for p in prompts], *flags, "--batch", 3)
    for seed, (prompt, line) in enumerate(zip(prompts, lines, strict=True)):
        alone = contraflow("generate", "--model", model, "--prompt", prompt, *flags, "--seed", seed)
        assert (line["prompt_ids"], line["output_ids"]) == (
            alone["prompt_ids"],
            alone["output_ids"],
        )


def test_exact_match_and_stop_strings(tmp_path):
    out = tmp_path / "out"
    report = contraflow(
        *training_flags("sft", tmp_path), "--steps", 60, "--val-generate", "--out", out
    )
    assert report["val_exact_match"] == 1
    (question, answer, wrong), *_ = TRIPLES
    records = [
        {"messages": turns(question, f"<think>Hm.</think>\n{answer.strip()}\n")},
        {"messages": turns(question, wrong)},
        {"messages": turns(question)},
    ]
    assert [line.get("match") for line in lines_of("generate", out, records)] == [True, False, None]
    data = tmp_path / "records.jsonl"
    assert contraflow("generate", "--model", out, "--data", data)["exact_match"] == 0.5
    stops = ("--stop", "never", "--stop", "closer", "--stop", "ed tod")
    assert lines_of("generate", out, data, *stops)[0]["text"] == " clos"
    asked = ("generate", "--model", out, "--chat", "--prompt", question, "--temperature", 0)
    assert contraflow(*asked, "--stop", "today.!")["text"] == answer
    assert "never replaced" in refusal(
        "generate", "--model", out, "--data", data, "--out", data, "--overwrite"
    )


@pytest.mark.parametrize("lora", [(), ("--lora-rank", 8)])
def test_the_best_model_is_kept_and_the_run_ends_without_patience(model, lora, tmp_path):
    data = write_lines(tmp_path / "data.jsonl", {"text": "Fog on the hill, and ice in town."})
    held_out = write_lines(tmp_path / "held.jsonl", {"text": "Fog on the road, and snow."})
    train = ("train", "--model", model, "--data", data, "--val-data", held_out, *lora)
    train += ("--lr", 1e-2, "--warmup", 0, "--final-lr-share", 1, "--eval-every", 2)
    best = (*train, "--keep-best", "--patience", 3, "--out")
    report = contraflow(*best, tmp_path / "whole", "--steps", 200)
    with (tmp_path / "whole" / "metrics.csv").open() as file:
        losses = {
            int(r["step"]): float(r["val_loss"]) for r in csv.DictReader(file) if r["val_loss"]
        }
    step = min(losses, key=losses.get)
    assert (report["best_step"], report["step"], report["val_loss"]) == (
        step,
        step + 6,
        losses[step],
    )

    contraflow(*train, "--steps", step, "--out", tmp_path / "plain")
    weights = "adapter_model.safetensors" if lora else "model.safetensors"
    assert contents(tmp_path / "whole")[weights] == contents(tmp_path / "plain")[weights]
    for steps in (step, step + 2, step + 6, step + 6, 200):
        resumed = contraflow(*best, tmp_path / "parts", "--steps", steps, "--resume")
        assert (resumed["best_step"], resumed["val_loss"]) == (step, losses[step])
    assert_same_result(tmp_path / "parts", tmp_path / "whole")
