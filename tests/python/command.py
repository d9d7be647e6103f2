"""Runs the contraflow command, on models and data that need no other package."""

import atexit
import json
import os
import random
import resource
import signal
import subprocess
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

EXAMPLE_DATA = Path(__file__).parents[2] / "examples" / "data"
TEXT = EXAMPLE_DATA / "sample.txt"
LFS_POINTER = b"version https://git-lfs.github.com/spec/v1\noid sha256:0\nsize 548105171\n"
MIB = 1 << 20

# With dropout, so that random state matters.
TINY_GPT2 = {
    "model_type": "gpt2",
    "vocab_size": 256,
    "n_embd": 24,
    "n_layer": 2,
    "n_head": 2,
    "n_positions": 64,
    "initializer_range": 0.1,
    "eos_token_id": None,
    "bos_token_id": None,
}


def command_line(*arguments: object) -> list[str]:
    return [os.environ["CONTRAFLOW_BIN"], *map(str, arguments)]


def with_matrix_libraries(monkeypatch: Any) -> None:
    """Takes the command that links oneDNN and OpenBLAS, which is slower to start."""
    monkeypatch.setenv("CONTRAFLOW_BIN", str(Path(command_line()[0]).with_name("contraflow")))


def run(*arguments: object, **options: Any) -> subprocess.CompletedProcess[str]:
    line = command_line(*arguments)
    return subprocess.run(
        line, capture_output=True, text=True, errors="replace", check=False, **options
    )


def start(line: list[str]) -> subprocess.Popen[str]:
    process = subprocess.Popen(
        line,
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
        # The tests themselves may run under nohup.
        preexec_fn=lambda: signal.signal(signal.SIGHUP, signal.SIG_DFL),
    )
    atexit.register(process.terminate)  # a failed test may leave an endless run behind
    return process


def figures(result: subprocess.CompletedProcess[str]) -> Any:
    assert result.returncode == 0, result.stderr
    return json.loads(result.stdout.splitlines()[-1])


def contraflow(*arguments: object) -> Any:
    return figures(run(*arguments, "--json"))


def refusal(*arguments: object, **options: Any) -> str:
    result = run(*arguments, **options)
    assert result.returncode == 1, result.stderr
    return result.stderr


def cap():
    resource.setrlimit(resource.RLIMIT_AS, (512 * MIB, 512 * MIB))
    resource.setrlimit(resource.RLIMIT_CPU, (10, 10))


def wait_until(condition: Callable[[], object], process: subprocess.Popen[str]) -> None:
    while not condition():
        assert process.poll() is None, process.communicate()
        time.sleep(0.0002)


def write_config(folder: Path, **changes: object) -> Path:
    folder.mkdir()
    (folder / "config.json").write_text(json.dumps({**TINY_GPT2, **changes}))
    return folder


BOS, EOS = 1, 2


def write_tokenizer(folder: Path, letters: str = "abcdefgh \n", **settings: object) -> Path:
    """One token for each letter, after <pad>, <s> and </s>. It puts <s> before a text."""
    special = ["<pad>", "<s>", "</s>"]
    tokenizer = {
        "added_tokens": [{"id": i, "content": t, "special": True} for i, t in enumerate(special)],
        "post_processor": {
            "type": "TemplateProcessing",
            "single": [{"SpecialToken": {"id": "<s>"}}, {"Sequence": {"id": "A"}}],
            "special_tokens": {"<s>": {"ids": [BOS]}},
        },
        "decoder": {"type": "Fuse"},
        "model": {"vocab": {t: i for i, t in enumerate([*special, *letters])}, "merges": []},
    }
    tokenizer["model"]["type"] = "BPE"
    (folder / "tokenizer.json").write_text(json.dumps(tokenizer))
    (folder / "tokenizer_config.json").write_text(json.dumps({"eos_token": "</s>", **settings}))
    return folder


def write_lines(path: Path, *lines: object) -> Path:
    path.write_text("".join(json.dumps(line) + "\n" for line in lines))
    return path


def write_model(folder: Path, seed: int = 0, **changes: object) -> Path:
    """A config and random weights."""
    config = write_config(folder.with_name(folder.name + "-config"), **changes)
    ids = write_lines(config / "ids.jsonl", {"input_ids": [3, 4]})
    contraflow(
        "train", "--model", config, "--data", ids, "--out", folder, "--steps", 0, "--seed", seed
    )
    for record in ("metrics.csv", "loss.svg"):
        (folder / record).unlink()
    return folder


def write_uneven_examples(path: Path, count: int) -> Path:
    """Their lengths differ, and so does the share of each that is counted."""
    rng = random.Random(0)
    with path.open("w") as file:
        for _ in range(count):
            ids = [rng.randrange(256) for _ in range(rng.randrange(2, 32))]
            context = rng.randrange(len(ids))
            print(
                json.dumps({"input_ids": ids, "labels": [-100] * context + ids[context:]}),
                file=file,
            )
    return path


def contents(folder: Path) -> dict[str, bytes]:
    files = [path for path in folder.rglob("*") if not path.is_dir()]
    return {str(path.relative_to(folder)): path.read_bytes() for path in files}


def assert_same_result(folder: Path, other: Path) -> None:
    ours, theirs = contents(folder), contents(other)
    assert ours.keys() - {"training.checkpoint"} == theirs.keys() - {"training.checkpoint"}
    for name in theirs.keys() - {"metrics.csv", "training.checkpoint"}:
        assert ours[name] == theirs[name], name
    assert logged_steps(folder) == logged_steps(other)


def logged_steps(folder: Path) -> list[list[str]]:
    """The whole rows of metrics.csv, without the speed."""
    path = folder / "metrics.csv"
    lines = path.read_text().split("\n")[1:-1] if path.exists() else []
    return [cells[:5] + cells[6:] for cells in (line.split(",") for line in lines)]
