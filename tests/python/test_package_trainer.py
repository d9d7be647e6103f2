"""The trainer as Python functions, beside the command."""

import inspect
import json
import os
import signal
import subprocess
import sys
import threading
import time
from pathlib import Path

import contraflow as cf
import datasets
import pytest
from command import (
    EXAMPLE_DATA,
    TEXT,
    assert_same_result,
    contraflow,
    logged_steps,
    run,
    write_lines,
    write_model,
    write_tokenizer,
)

CHECKOUT = Path(__file__).parents[2]
ROWS = [{"prompt": "abc"[: 1 + i % 3], "completion": "defgh"[i % 5 :]} for i in range(30)]
SHORT = {"steps": 6, "batch": 2, "seq": 16, "lr": 0.01}
FLAGS = ("--steps", 6, "--batch", 2, "--seq", 16, "--lr", 0.01)
pytestmark = pytest.mark.filterwarnings("ignore::contraflow.ContraflowWarning")


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    return write_tokenizer(write_model(tmp_path_factory.mktemp("package") / "model"))


@pytest.fixture(scope="module")
def data(model):
    return write_lines(model.parent / "rows.jsonl", *ROWS)


@pytest.fixture(scope="module")
def trained(model, data):
    out = model.parent / "trained"
    return out, contraflow("train", "--model", model, "--data", data, "--out", out, *FLAGS)


def as_parquet(folder, rows=ROWS, name="rows.PARQUET"):
    folder.mkdir(exist_ok=True)
    datasets.Dataset.from_list(rows).to_parquet(folder / name)
    return folder / name


DATA_FORMS = {
    "path": lambda data, _: data,
    "text of a path": lambda data, _: str(data),
    "list": lambda *_: ROWS,
    "generator": lambda *_: iter(ROWS),
    "Dataset": lambda *_: datasets.Dataset.from_list(ROWS),
    "Dataset of tables": lambda *_: datasets.Dataset.from_list(ROWS).with_format("pandas"),
    "transformed Dataset": lambda *_: (
        datasets.Dataset.from_list(ROWS)
        .rename_column("prompt", "q")
        .with_transform(lambda rows: {"prompt": rows["q"], "completion": rows["completion"]})
    ),
    "DataFrame": lambda *_: datasets.Dataset.from_list(ROWS).to_pandas().assign(score=float("nan")),
    "glob": lambda data, _: data.parent.glob(data.name),
    "Parquet": lambda _, folder: as_parquet(folder),
    "folder of Parquet": lambda _, folder: (
        [as_parquet(folder, ROWS[:9], "a.parquet"), as_parquet(folder, ROWS[9:], "b.parquet")][
            0
        ].parent
    ),
    "Parquet, then JSON": lambda _, folder: [
        as_parquet(folder, ROWS[:9]),
        write_lines(folder / "b.jsonl", *ROWS[9:]),
    ],
}


@pytest.mark.parametrize("form", DATA_FORMS)
def test_each_form_of_data_gives_the_bits_of_the_command(model, data, trained, tmp_path, form):
    given = DATA_FORMS[form](data, tmp_path / "data")
    result = cf.train(model=model, data=given, out=tmp_path / "out", **SHORT)
    assert_same_result(tmp_path / "out", trained[0])
    assert vars(result).keys() == trained[1].keys()
    assert (result.val_loss, result.step) == (trained[1]["val_loss"], 6)


def test_a_data_set_of_mixed_rows_is_read_as_its_list(model):
    rows = [{"prompt": "ab", "completion": "c", "text": None}, {"text": "abc def"}]
    losses = [
        cf.evaluate(model=model, data=d).loss
        for d in (datasets.Dataset.from_list(rows), [{"prompt": "ab", "completion": "c"}, rows[1]])
    ]
    assert losses[0] == losses[1]


def test_the_other_functions_agree_with_the_command(model, data, tmp_path):
    adapter = tmp_path / "adapter"
    cf.train(
        model=model, data=data, out=adapter, lora_rank=2, lora_targets=["c_attn", "c_fc"], **SHORT
    )
    assert json.loads((adapter / "adapter_config.json").read_text())["r"] == 2
    both, flags = {"model": model, "adapter": adapter}, ("--model", model, "--adapter", adapter)
    assert vars(cf.evaluate(data=data, **both)) == contraflow("eval", "--data", data, *flags)
    expected = contraflow("generate", "--prompt", "ab", "--max-tokens", 9, "--seed", 3, *flags)
    assert vars(cf.generate(prompt="ab", max_tokens=9, seed=3, top_k=None, **both)) == expected

    contraflow("generate", "--data", data, "--out", tmp_path / "lines", "--max-tokens", 4, *flags)
    answers = cf.generate(data=ROWS, max_tokens=4, **both).results
    assert answers == [json.loads(line) for line in (tmp_path / "lines").read_text().splitlines()]

    contraflow("merge", "--out", tmp_path / "theirs", *flags)
    assert_same_result(Path(cf.merge(out=tmp_path / "ours", **both).out), tmp_path / "theirs")


def test_a_hub_name_is_downloaded(tmp_path):
    name = "sentence-transformers/all-MiniLM-L6-v2"
    (result,) = cf.embed(model=name, data=[{"text": "A road"}]).results
    assert result["embedding"] == cf.embed(model=name, text="A road").embedding
    assert sum(x * x for x in result["embedding"]) == pytest.approx(1, abs=1e-5)


@pytest.mark.parametrize("text", ["[a]", "--config", "a=b", ""])
def test_texts_stay_as_they_are(model, tmp_path, text):
    folder = write_tokenizer(write_model(tmp_path / "model"), "abcfgino[]-=")
    assert len(cf.generate(model=folder, prompt=text, max_tokens=1).prompt_ids) == 1 + len(text)


def test_a_new_token_keeps_its_brackets(model, data, tmp_path):
    cf.train(model=model, data=data, out=tmp_path, steps=0, seq=16, add_special_tokens=["[PAD]"])
    assert '"[PAD]"' in (tmp_path / "tokenizer.json").read_text()


@pytest.mark.parametrize(
    ("keywords", "kind", "message"),
    [
        ({"lora_rnk": 2}, TypeError, "did you mean 'lora_rank'"),
        ({"recompute": "no"}, TypeError, "True or False"),
        ({"steps": [1, 2]}, TypeError, "one value"),
        ({"steps": -1}, ValueError, "`steps`: needs a whole number"),
        ({"lora_alpha": 2}, cf.UsageError, "`lora_alpha` requires `lora_rank`"),
        ({"freeze": ["a,b"]}, cf.UsageError, "commas"),
        ({"out": None}, cf.UsageError, "`out` is required"),
        ({"data": [{"text": "ab"}, {"text": 3}]}, cf.Error, r"^data\b.*2"),
        ({"data": [{"text": "ab"}, "cd"]}, cf.UsageError, "example 2 is a str"),
        ({"data": [{"text": b"ab"}]}, cf.UsageError, "example 1: the column 'text' holds bytes"),
        ({"data": {"train": ROWS}}, cf.UsageError, "one split"),
        ({"data": ""}, cf.UsageError, "is empty"),
        ({"out": False}, TypeError, "cannot be False"),
        ({"lora_rank": 2, "lora_targets": []}, cf.UsageError, "is empty"),
        ({"data": []}, cf.Error, "^data: "),
        ({"model": "./absent"}, cf.Error, "no such folder"),
    ],
)
def test_a_wrong_call_names_its_cause(model, data, tmp_path, keywords, kind, message):
    with pytest.raises(kind, match=message):
        cf.train(**{"model": model, "data": data, "out": tmp_path / "out", **keywords})
    assert not (tmp_path / "out").exists()


def test_a_missing_package_is_named(model, tmp_path, monkeypatch):
    table = as_parquet(tmp_path)
    monkeypatch.setitem(sys.modules, "pyarrow.parquet", None)
    monkeypatch.setitem(sys.modules, "huggingface_hub", None)
    with pytest.raises(cf.Error, match="pip install pyarrow"):
        cf.evaluate(model=model, data=table)
    with pytest.raises(cf.Error, match="no such folder.*pip install huggingface_hub"):
        cf.evaluate(model="some/name", data=ROWS)


def test_parquet_is_never_replaced_nor_read_in_part(model, tmp_path):
    table = as_parquet(tmp_path)
    with pytest.raises(cf.Error, match="never replaced"):
        cf.generate(model=model, data=table, out=table, overwrite=True)
    table.write_bytes(table.read_bytes()[:-9])
    with pytest.raises(cf.Error, match=table.name):
        cf.evaluate(model=model, data=table)


def test_a_folder_of_parquet_says_what_it_reads(model, data, tmp_path):
    as_parquet(tmp_path, ROWS[:20], "train.parquet")
    as_parquet(tmp_path, ROWS[20:], "test.parquet")
    as_parquet(tmp_path / ".cache")
    other = write_lines(tmp_path / "other.jsonl", *ROWS)
    with pytest.warns(cf.ContraflowWarning) as caught:
        assert (
            cf.evaluate(model=model, data=tmp_path).tokens
            == cf.evaluate(model=model, data=data).tokens
        )
    assert "other.jsonl is not read" in str(caught[0].message) and caught[0].filename == __file__
    assert "test.parquet is read with the rest" in str(caught[1].message)
    with pytest.raises(cf.Error, match="never replaced"):
        cf.generate(model=model, data=tmp_path, out=other, overwrite=True)


def test_the_result_goes_where_it_was_meant_to(model, data, trained, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    cf.train(model=model, data=data, out="here", on_step=lambda _: os.chdir(model), **SHORT)
    assert_same_result(tmp_path / "here", trained[0])
    monkeypatch.setenv("HOME", str(tmp_path))
    cf.train(model="~/here", data=data, out="~/there", **SHORT)
    assert (tmp_path / "there/model.safetensors").exists()


def test_warnings_point_at_the_caller(model, data, tmp_path):
    with pytest.warns(cf.ContraflowWarning, match="raise `epochs`") as caught:
        cf.train(model=model, data=data, out=tmp_path, seq=16)
    assert caught[0].filename == __file__


def test_each_step_is_reported_and_shown(model, data, trained, tmp_path, capsys):
    steps = []
    cf.train(model=model, data=data, out=tmp_path, on_step=steps.append, progress=True, **SHORT)
    assert [(step.step, step.steps) for step in steps] == [(i, 6) for i in range(1, 7)]
    assert (steps[-1].loss, steps[-1].validation["loss"]) == pytest.approx(
        (trained[1]["train_loss"], trained[1]["val_loss"])
    )
    shown = capsys.readouterr()
    assert "6/6" in shown.err and "100%" in shown.err and "saved" in shown.out
    cf.train(model=model, data=data, out=tmp_path, overwrite=True, progress=False, **SHORT)
    assert capsys.readouterr() == ("", "")


@pytest.mark.parametrize("kind", [cf.StopTraining, KeyboardInterrupt, ZeroDivisionError])
def test_an_exception_saves_a_run_that_resumes(model, data, trained, tmp_path, kind):
    def on_step(step):
        if step.step == 2:
            raise kind

    run = {"model": model, "data": ROWS, "out": tmp_path, **SHORT}
    if kind is cf.StopTraining:
        assert cf.train(on_step=on_step, **run).stopped
    else:
        with pytest.raises(kind):
            cf.train(on_step=on_step, **run)
    assert cf.train(resume=True, **run).resumed_from_step == 2
    assert_same_result(tmp_path, trained[0])


def interrupt_once(condition):
    """The thread can only get that far if the work has released the GIL."""

    def wait():
        while not condition():
            time.sleep(0.001)
        os.kill(os.getpid(), signal.SIGINT)

    signal.signal(signal.SIGINT, signal.default_int_handler)  # the tests may run in the background
    threading.Thread(target=wait, daemon=True).start()


def test_ctrl_c_saves_an_endless_run(model, data, tmp_path):
    interrupt_once(lambda: len(logged_steps(tmp_path)) > 3)
    with pytest.raises(KeyboardInterrupt):
        cf.train(model=model, data=data, out=tmp_path, **{**SHORT, "steps": 10**9})
    assert (tmp_path / "model.safetensors").exists() and (tmp_path / "training.checkpoint").exists()


@pytest.mark.parametrize("threads", [1, 2])
def test_ctrl_c_ends_an_endless_generation(tmp_path, threads):
    config = {
        "model_type": "llama",
        "vocab_size": 256,
        "hidden_size": 64,
        "intermediate_size": 64,
        "num_hidden_layers": 1,
        "num_attention_heads": 2,
        "max_position_embeddings": 2**20,
        "eos_token_id": None,
    }
    (tmp_path / "config.json").write_text(json.dumps(config))
    cf.train(model=tmp_path, data=TEXT, out=tmp_path / "model", steps=0, seq=8, val_batches=1)
    start = time.monotonic()
    interrupt_once(lambda: time.monotonic() > start + 0.3)
    with pytest.raises(KeyboardInterrupt):
        cf.generate(model=tmp_path / "model", prompt="a", max_tokens=10**6, threads=threads)


def python(*arguments):
    line = [sys.executable, *map(str, arguments)]
    return subprocess.run(line, capture_output=True, text=True, check=False)


def test_the_module_is_the_command(model, data):
    for arguments in (["--help"], ["eval", "--model", model, "--data", data], ["eval", "--seq=0"]):
        ours, theirs = python("-m", "contraflow", *arguments), run(*arguments)
        assert (ours.returncode, ours.stdout, ours.stderr) == (
            theirs.returncode,
            theirs.stdout,
            theirs.stderr,
        )


def test_importing_it_loads_no_other_package():
    loaded = python("-c", "import contraflow, sys; print(*sys.modules)").stdout.split()
    assert "contraflow" in loaded and not {"numpy", "torch", "tqdm", "pyarrow"} & set(loaded)


def test_the_hints_follow_the_flags():
    written = python(CHECKOUT / "apps/python/tools/write_flag_types.py").stdout
    assert written == (CHECKOUT / "apps/python/contraflow/_flags.py").read_text()
    assert {"lora_rank", "on_step"} <= inspect.signature(cf.train).parameters.keys()
    assert "lora_rank: Train new adapters" in cf.train.__doc__


def test_the_example_logs_to_tensorboard(tmp_path):
    from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

    example = CHECKOUT / "examples/log_to_tensorboard.py"
    result = python(example, EXAMPLE_DATA / "tiny-gemma", TEXT, tmp_path, 5)
    assert result.returncode == 0, result.stderr
    logged = EventAccumulator(str(tmp_path / "tensorboard")).Reload().Tensors("loss/train")
    rows = [row for row in logged_steps(tmp_path / "model") if row[1]]
    assert [event.tensor_proto.float_val[0] for event in logged] == pytest.approx(
        [float(row[1]) for row in rows], 1e-4
    )


def test_the_c_example_trains_until_its_goal(tmp_path):
    program = Path(os.environ["CONTRAFLOW_BIN"]).with_name("tune_from_c")
    line = [program, EXAMPLE_DATA / "tiny-gemma", TEXT, tmp_path]
    printed = subprocess.run(line, capture_output=True, text=True, check=True).stdout
    *_, before, last = (float(row.split()[-1]) for row in printed.splitlines())
    assert before >= 4 >= last and (tmp_path / "model.safetensors").exists()
    again = subprocess.run(line, capture_output=True, text=True, check=False)
    assert again.returncode == 1 and str(tmp_path) in again.stderr
