"""The same examples give the same tokens in any container, and flags may come from a file."""

import csv
import gzip
import io
import json

import pytest
from chat_models import lines_of, make_chat_model, turns
from command import assert_same_result, contraflow, logged_steps, refusal, run, write_lines

RECORDS = [
    {"prompt": 'Say "hi", twice;\nthen stop', "completion": " hi\thi"},
    {"prompt": "Zürich {[", "completion": "007"},
    {"prompt": "long " * 20_000, "completion": "\\"},
]
LINES = "".join(json.dumps(record) + "\n" for record in RECORDS)
WHOLE = ("--seq", 100_000)


def table(header=("prompt", "completion"), **dialect):
    text = io.StringIO()
    csv.writer(text, **dialect).writerows([header, *(record.values() for record in RECORDS)])
    return text.getvalue()


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    return make_chat_model(tmp_path_factory.mktemp("containers") / "model")


@pytest.fixture(scope="module")
def expected(model):
    return lines_of("tokenize", model, RECORDS, *WHOLE)


def write(path, text):
    data = text.encode() if isinstance(text, str) else text
    path.parent.mkdir(exist_ok=True)
    path.write_bytes(gzip.compress(data) if path.suffix.lower() == ".gz" else data)
    return path


CONTAINERS = {
    "list.json": json.dumps(RECORDS),
    "pretty.json": "\ufeff" + json.dumps(RECORDS, indent=2).replace("\n", "\r\n"),
    "flat.json": json.dumps(RECORDS, indent=0),
    "jq.jsonl": "\n".join(json.dumps(record, indent=2) for record in RECORDS),
    "lines.jsonl.gz": LINES,
    "joined.jsonl": LINES.replace("\n", "\n\ufeff"),
    "capitals.jsonl": LINES.replace('"prompt"', '"Prompt"').replace('"completion"', '"COMPLETION"'),
    "plain.csv": table(),
    "excel.CSV": "\ufeffsep=;\r\n" + table((" Prompt", "COMPLETION "), delimiter=";") + ";\r\n\r\n",
    "titled.csv.GZ": "My data,\n\n" + table(quoting=csv.QUOTE_ALL).rstrip(),
    "tabs.tsv": table(delimiter="\t"),
}


@pytest.mark.parametrize("name", CONTAINERS)
def test_a_container_changes_no_token(model, expected, name, tmp_path):
    assert lines_of("tokenize", model, write(tmp_path / name, CONTAINERS[name]), *WHOLE) == expected


def test_columns_are_mapped_and_folders_are_read_in_order(model, expected, tmp_path):
    folder = tmp_path / "data"
    write(folder / "a.csv", table(("Q", "prompt")))
    write(
        folder / "b" / "c.jsonl",
        LINES.replace('"prompt"', '"Q"').replace('"completion"', '"prompt"'),
    )
    for name in ("README.md", ".hidden.jsonl", "notes.txt"):
        write(folder / name, "not data")
    flags = ("--columns", "prompt=Q,completion=prompt", *WHOLE)
    assert lines_of("tokenize", model, folder, *flags) == expected * 2
    assert '"Q" is no name' in refusal(
        "tokenize", "--model", model, "--data", folder, "--columns", "Q=prompt"
    )
    assert (
        "not read: notes.txt\n"
        in run("tokenize", "--model", model, "--data", folder, *flags).stderr
    )


def test_a_cell_may_hold_a_conversation(model, tmp_path):
    messages = turns("Why?", "Fog.")
    cell = json.dumps(messages).replace('"', '""')
    data = write(tmp_path / "chat.csv", f'id,messages\n1,"{cell}"\n')
    assert lines_of("tokenize", model, data) == lines_of(
        "tokenize", model, [{"messages": messages}]
    )


@pytest.mark.parametrize(
    ("name", "text", "cause"),
    [
        ("a.csv", "question,answer\na,b\n", "Map its columns with --columns"),
        ("a.csv", 'prompt,completion\n"a\nb",c\nd,e,f\n', "line 4: the row has 3 cells"),
        ("a.csv", 'prompt,completion\na,"b\nc,d\n', "line 2: a quoted cell is not closed"),
        ("a.csv", "text,Text\na,b\n", 'two columns named "text"'),
        ("a.csv", "text\nZürich\n".encode("cp1252"), "line 2: not UTF-8"),
        ("a.csv", "text\n", "holds no examples"),
        ("a.json", '[{"text": "a"},\n{"text": 3}]', 'line 2, item 2: "text" should be a string'),
        ("a.json", '[{"text": "a"},', "cut short"),
        ("a.jsonl", '{"text": "a"\n{"text": "b"}\n', "line 1: invalid JSON"),
        ("a.jsonl", '{"question": "a"}', 'but found "question"; --columns'),
        (
            "a.jsonl",
            '{"messages": [{"role": "user", "text": "a"}]}',
            '"messages[0].content" is missing',
        ),
        ("a.jsonl", gzip.compress(b"{}"), "end its name in .gz"),
        ("a.gz", b"PAR1\x15", "Parquet"),
    ],
)
def test_a_doubtful_file_is_refused_with_its_cause(model, name, text, cause, tmp_path):
    assert cause in refusal("tokenize", "--model", model, "--data", write(tmp_path / name, text))


def test_a_gzip_file_that_is_cut_short_is_refused(model, tmp_path):
    data = write(tmp_path / "a.txt.gz", LINES)
    data.write_bytes(data.read_bytes()[:-9])
    assert "damaged or cut short" in refusal("tokenize", "--model", model, "--data", data)


def test_the_held_out_share_is_drawn_by_the_seed(model, tmp_path):
    data = write_lines(
        tmp_path / "data.jsonl", *({"input_ids": [5] * (1 + 2**n)} for n in range(8))
    )
    train = (
        "train",
        "--model",
        model,
        "--data",
        data,
        "--out",
        tmp_path / "out",
        "--overwrite",
        "--steps",
        0,
    )
    # The bits of the count tell which examples are trained on.
    drawn = [
        contraflow(*train, "--val-share", 0.25, "--seed", seed)["counted_tokens"]
        for seed in (0, 1, 0)
    ]
    assert [count.bit_count() for count in drawn] == [6, 6, 6]
    assert drawn[0] == drawn[2] != drawn[1]
    assert contraflow(*train, "--val-share", 0)["counted_tokens"] == 255


def test_flags_from_a_file_give_way_to_those_of_the_command_line(model, tmp_path):
    data = write_lines(tmp_path / "data.jsonl", *RECORDS[:2])
    text = f"""\ufeff# A run.\r
model = "{model}"\r
data = ["missing.jsonl"]
lora_rank = 2
lora-targets = ["q_proj", "v_proj"]
recompute = true
overwrite = false
[train]
steps = 99
warmup-share = 0.25
[eval]
batch = 7
"""
    common = ("train", "--data", data, "--steps", 10, "--out")
    contraflow(*common, tmp_path / "a", "--config", write(tmp_path / "run.toml", text))
    flags = ("--model", model, "--lora-rank", 2, "--lora-targets", "q_proj,v_proj", "--warmup", 3)
    contraflow(*common, tmp_path / "b", *flags)
    assert_same_result(tmp_path / "a", tmp_path / "b")
    assert len(logged_steps(tmp_path / "a")) >= 10
    wrong = run(
        "train",
        "--config",
        write(tmp_path / "run.toml", text.replace("recompute", "recompile")),
        "--out",
        "x",
    )
    assert (wrong.returncode, "--recompile" in wrong.stderr) == (2, True)


def test_a_space_after_each_separator_is_no_part_of_a_cell(model, tmp_path):
    data = write(tmp_path / "typed.csv", 'prompt, completion\n a,  b\nc, "d"\n')
    records = [{"prompt": " a", "completion": " b"}, {"prompt": "c", "completion": "d"}]
    assert lines_of("tokenize", model, data) == lines_of("tokenize", model, records)


@pytest.mark.parametrize(
    ("objective", "records", "message"),
    [
        ("sft", [{"messages": [{"role": "usr", "content": "a"}, *turns("b", "c")]}], 'role "usr"'),
        ("classify", [{"text": "a", "label": x} for x in ("ok", "ok", "ok.")], '"ok." occurs only'),
        ("dpo", [{"chosen": "a", "rejected": "b"}], 'there is no "prompt"'),
    ],
)
def test_a_likely_slip_is_named(model, objective, records, message, tmp_path):
    data = write_lines(tmp_path / "data.jsonl", *records)
    assert (
        message
        in run("tokenize", "--model", model, "--data", data, "--objective", objective).stderr
    )
