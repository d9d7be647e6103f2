"""Which tokens the command trains on, and what it says about them."""

import bz2
import gzip
import json
import shutil
import tarfile

import pytest
from command import (
    BOS,
    EOS,
    contents,
    contraflow,
    figures,
    refusal,
    run,
    write_lines,
    write_model,
    write_tokenizer,
)

A, B, C, NEWLINE = 3, 4, 5, 12


@pytest.fixture(scope="module")
def original(tmp_path_factory):
    return write_tokenizer(write_model(tmp_path_factory.mktemp("data") / "model", vocab_size=16))


@pytest.fixture
def model(original, tmp_path):
    return shutil.copytree(original, tmp_path / "model")


@pytest.fixture
def train(model, tmp_path):
    return ("train", "--model", model, "--out", tmp_path / "out", "--overwrite", "--json")


def loss_of(model, *lines, flags=()):
    data = write_lines(model.with_name("lines.jsonl"), *lines)
    return contraflow("eval", "--model", model, "--data", data, *flags)


def counted_from(first, *ids):
    return {"input_ids": ids, "labels": [-100] * first + list(ids[first:])}


@pytest.mark.parametrize(
    ("line", "tokens"),
    [
        ({"text": "<s>ab"}, counted_from(1, BOS, A, B)),
        ({"prompt": "<s>ab", "completion": "c"}, counted_from(3, BOS, A, B, C, EOS)),
        ({"prompt": "a", "completion": "b</s>\n"}, counted_from(2, BOS, A, B, EOS, NEWLINE)),
        (
            {"input_ids": [5, 6, 7, 8, 9, 10], "completion_mask": [0, 0, 0, 0, 1, 1]},
            counted_from(4, 5, 6, 7, 8, 9, 10),
        ),
    ],
)
def test_a_line_is_trained_as_these_tokens(model, line, tokens):
    assert loss_of(model, line) == loss_of(model, tokens)


def test_generate_gives_a_prompt_one_bos(model):
    for prompt in ("ab", "<s>ab"):
        assert contraflow("generate", "--model", model, "--prompt", prompt)["prompt_ids"] == [
            BOS,
            A,
            B,
        ]


def test_text_gets_an_end_token_only_on_request_and_train_says_so(model, train, tmp_path):
    assert loss_of(model, {"text": "ab"}) == loss_of(model, counted_from(1, BOS, A, B))
    for text in ("ab", "ab</s>"):
        assert loss_of(model, {"text": text}, flags=["--append-eos"]) == loss_of(
            model, counted_from(1, BOS, A, B, EOS)
        )
    data = write_lines(tmp_path / "data.jsonl", {"text": "ab"}, {"text": "c</s>"}, {"text": "c"})
    flags = (*train, "--data", data, "--resume")
    assert 'no end token follows 2 of the "text" lines' in run(*flags).stderr
    assert "append-eos has changed from off to on" in refusal(*flags, "--append-eos")
    assert "no end token" not in run(*flags[:-1], "--append-eos").stderr


def test_a_key_that_is_not_applied_draws_one_warning(model, train, tmp_path):
    data = write_lines(tmp_path / "data.jsonl", *[{"text": "ab", "label": 1, "id": 7}] * 3)
    for call in (train, ("eval", "--model", model)):
        warnings = run(*call, "--data", data).stderr
        assert warnings.count('the key "label" is ignored') == 1
        assert '"id"' not in warnings


def test_several_files_are_read_as_one(model, train, tmp_path):
    first, second = (
        [{"text": "ab" * n} for n in range(1, 9)],
        [{"text": "c" * n} for n in range(2, 9)],
    )
    files = [
        write_lines(tmp_path / f"{i}.jsonl", *lines)
        for i, lines in enumerate([first, second, first + second])
    ]
    for flag in ("--data", "--val-data"):
        more = () if flag == "--data" else ("--data", files[0])
        results = []
        for given in [(flag, files[0], flag, files[1]), (flag, files[2])]:
            report = figures(run(*train, *more, *given))
            results.append((report["val_loss"], contents(tmp_path / "out")["model.safetensors"]))
        assert results[0] == results[1]
    evaluate = ("eval", "--model", model, "--data")
    assert contraflow(*evaluate, files[0], "--data", files[1]) == contraflow(*evaluate, files[2])

    last = write_lines(tmp_path / "last.jsonl", {"text": "abc"})
    assert (
        "last.jsonl lies in the last tenth"
        in run(*train, "--data", files[2], "--data", last).stderr
    )
    (tmp_path / "prose.txt").write_text("abc")
    assert "cannot be used together" in refusal(*evaluate, last, "--data", tmp_path / "prose.txt")


def test_a_file_is_read_as_what_it_is_or_draws_a_warning(model, tmp_path):
    def evaluate(name, data):
        (tmp_path / name).write_bytes(data)
        return run("eval", "--model", model, "--data", tmp_path / name, "--json")

    line = b'{"text": "abc"}\n'
    assert figures(evaluate("a.jsonlines", line)) == figures(evaluate("a.jsonl", line))
    assert '"messages"' in evaluate("chat.jsonlines", b'{"messages": []}').stderr
    assert "looks like JSON" in evaluate("rows.jsonl.txt", line).stderr
    assert "no header names a column" in evaluate("rows.CSV", b"a,b\nab,c\n").stderr
    assert not evaluate("prose.txt", b"abc abc").stderr
    for name, data, cause in [
        ("rows.jsonl", gzip.compress(line), "compressed with gzip"),
        ("rows.bz2", bz2.compress(line, 1), "compressed with bzip2"),
        ("rows.tar", tarfile.TarInfo("rows.txt").tobuf(), "a tar archive"),
        ("rows.parquet", b"PAR1\x15\x04\x15\x10", "Parquet format; convert it"),
    ]:
        result = evaluate(name, data)
        assert result.returncode == 1
        assert cause in result.stderr


def test_an_example_with_nothing_to_count_is_left_out_wherever_it_stands(train, tmp_path):
    good = [{"prompt": "a" * n, "completion": "b"} for n in range(1, 10)]
    late = {"prompt": "a" * 20, "completion": "b"}
    losses = set()
    for lines in ([late, *good], [*good, late]):
        result = run(*train, "--seq", 16, "--data", write_lines(tmp_path / "data.jsonl", *lines))
        assert "1 example was left out" in result.stderr
        losses.add(figures(result)["val_loss"])
    assert len(losses) == 1


def test_examples_that_are_left_out_are_not_also_counted_as_cut(train, tmp_path):
    lines = (
        [{"text": "a" * 20}] * 3 + [{"prompt": "a" * 20, "completion": "b"}] * 4 + [{"text": "ab"}]
    )
    result = run(*train, "--seq", 16, "--data", write_lines(tmp_path / "data.jsonl", *lines))
    assert "3 examples were cut" in result.stderr
    assert "4 examples were left out" in result.stderr


def test_train_says_what_it_read_and_warns_of_too_few_steps(model, train, tmp_path):
    line = {"prompt": "abc", "completion": "ab"}
    data = write_lines(tmp_path / "data.jsonl", *[line] * 135)
    result = run(*train, "--data", data)
    assert result.stdout.startswith(
        "data     JSON Lines of prompt and completion: 121 examples, 363 counted tokens\n"
        "held out JSON Lines of prompt and completion: 14 examples, 42 counted tokens\n"
    )
    before = loss_of(model, line)["loss"]
    assert figures(result)["initial_loss"] == pytest.approx(before)
    assert f"loss before training {before:.4f}, over 42 held-out tokens" in result.stdout
    assert "the run has only 4 steps" in result.stderr
    assert "only" not in run(*train, "--data", data, "--epochs", 10).stderr
    alone = run(*train, "--data", write_lines(data, line)).stdout
    assert f"loss before training {before:.4f}" in alone


@pytest.mark.parametrize(
    ("generation", "saved"),
    [
        ({"eos_token_id": 0, "top_k": 3}, {"eos_token_id": [2, 0], "top_k": 3}),
        ({"eos_token_id": [0, 2]}, {"eos_token_id": [0, 2]}),
        ({}, {"eos_token_id": [2]}),
    ],
)
def test_a_saved_model_stops_at_the_token_that_it_was_taught(
    model, train, tmp_path, generation, saved
):
    (model / "generation_config.json").write_text(json.dumps(generation))
    data = ("--data", write_lines(tmp_path / "data.jsonl", {"prompt": "a", "completion": "b"}))
    figures(run(*train, *data))
    figures(run(*train, *data, "--lora-rank", 1, "--out", tmp_path / "adapter"))
    (tmp_path / "adapter" / "generation_config.json").unlink()
    contraflow(
        "merge", "--model", model, "--adapter", tmp_path / "adapter", "--out", tmp_path / "merged"
    )
    for folder in ("out", "merged"):
        assert json.loads(contents(tmp_path / folder)["generation_config.json"]) == saved


def test_the_end_token_of_the_older_map_is_taught_and_saved(model, train, tmp_path):
    (model / "special_tokens_map.json").write_text(json.dumps({"eos_token": {"content": "<pad>"}}))
    line = {"prompt": "a", "completion": "b"}
    assert loss_of(model, line) == loss_of(model, counted_from(2, BOS, A, B, 0))
    figures(run(*train, "--data", write_lines(tmp_path / "data.jsonl", line)))
    assert json.loads(contents(tmp_path / "out")["generation_config.json"])["eos_token_id"] == [0]


def test_an_adapter_brings_its_own_tokenizer_end_token_and_template(model, train, tmp_path):
    adapter, merged = tmp_path / "out", tmp_path / "merged"
    (model / "additional_chat_templates").mkdir()
    for name in ("chat_template.jinja", "additional_chat_templates/tools.jinja"):
        (model / name).write_text("the base's")
    line = {"prompt": "a", "completion": "b"}
    figures(
        run(
            *train,
            "--lora-rank",
            1,
            "--steps",
            0,
            "--data",
            write_lines(tmp_path / "data.jsonl", line),
        )
    )
    for name in contents(model).keys() - {"config.json", "model.safetensors"}:
        assert contents(adapter)[name] == contents(model)[name]

    generate = ("generate", "--model", model, "--adapter", adapter, "--temperature", 0, "--prompt")
    first = contraflow(*generate, "c")["output_ids"][0]
    shutil.rmtree(adapter / "additional_chat_templates")
    (adapter / "chat_template.jinja").unlink()
    write_tokenizer(adapter, letters="cba", eos_token="<pad>", chat_template="its own")
    (adapter / "generation_config.json").write_text(json.dumps({"eos_token_id": [0, first]}))
    answer = contraflow(*generate, "a")
    assert (answer["prompt_ids"], answer["output_ids"]) == ([BOS, C], [first])
    assert loss_of(model, line, flags=["--adapter", adapter]) == loss_of(
        model, counted_from(2, BOS, C, B, 0)
    )
    contraflow("merge", "--model", model, "--adapter", adapter, "--out", merged)
    carried = contents(merged).keys() - {"config.json", "model.safetensors"}
    assert carried == {"tokenizer.json", "tokenizer_config.json", "generation_config.json"}
    assert all(contents(merged)[name] == contents(adapter)[name] for name in carried)


def test_generate_names_the_settings_of_the_folder_and_follows_them_on_request(model):
    (model / "tokenizer_config.json").unlink()  # so that nothing ends the text

    def generate(*flags):
        return run(
            "generate", "--model", model, "--prompt", "ab", "--max-tokens", 30, "--json", *flags
        )

    follow = "--follow-generation-config"
    plain = generate()
    assert not plain.stderr
    assert "nothing to follow" in generate(follow).stderr
    stated = {"do_sample": True, "temperature": 0.6, "top_p": 0.8, "repetition_penalty": 1.5}
    (model / "generation_config.json").write_text(json.dumps({**stated, "min_p": 0.1}))
    unmoved = generate()
    assert figures(unmoved) == figures(plain)
    assert all(
        word in unmoved.stderr for word in [*stated, follow, "min_p 0.1, which is not supported"]
    )

    same = ("--top-p", 0.8, "--repetition-penalty", 1.5, "--temperature")
    assert figures(generate(follow)) == figures(generate(*same, 0.6)) != figures(plain)
    assert figures(generate(follow, "--temperature", 2)) == figures(generate(*same, 2))
    (model / "generation_config.json").write_text(json.dumps({**stated, "do_sample": False}))
    assert figures(generate(follow)) == figures(generate(*same, 0))
