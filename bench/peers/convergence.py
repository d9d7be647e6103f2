"""Trains in f32 and in int8, prints the final validation losses and draws the curves side by side.

It also counts the steps that int8 and PyTorch in bf16 need to reach one loss. Nothing is timed.
Finished runs are kept in the results folder, and are not repeated.
"""

import argparse
import csv
import json
import math
import shlex
import subprocess
from collections.abc import Sequence
from pathlib import Path

from .report import table
from .turns import ROOT

Curve = dict[int, float]  # the validation loss by step

RACE_STEPS, RACE_LENGTH, RACE_INTERVAL = 60, 512, 3


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser("python -m bench.peers.convergence", description=__doc__)
    add = parser.add_argument
    add("--text", type=Path, required=True, help="tinyshakespeare")
    add("--base", type=Path, required=True, help="the folder of SmolLM2-135M")
    add("--instruct", type=Path, required=True, help="the folder of SmolLM2-135M-Instruct")
    add("--command", type=Path, default=ROOT / "build/bin/contraflow")
    add("--results", type=Path, default=ROOT / "build/convergence")
    add("--chart", type=Path, default=ROOT / "docs/int8.svg")
    return parser.parse_args()


def train(command: Path, out: Path, flags: Sequence[object]) -> Curve:
    if not any(out.glob("*model.safetensors")):
        line = [command, "train", *flags, "--out", out, "--overwrite"]
        subprocess.run(list(map(str, line)), check=True, stdout=subprocess.DEVNULL)
    with (out / "metrics.csv").open() as file:
        rows = csv.DictReader(file)
        return {int(row["step"]): float(row["val_loss"]) for row in rows if row["val_loss"]}


def recipes(arguments: argparse.Namespace) -> dict[str, list[list[object]]]:
    """The flags of each run, by the panel that shows it."""
    text = ["--data", arguments.text]
    nano = ["--model", ROOT / "bench/workloads/gemma-nano", *text]
    nano += shlex.split("--steps 2000 --batch 12 --seq 64 --lr 1e-3")
    lora = ["--model", arguments.instruct, "--data", ROOT / "examples/data/incidents.jsonl"]
    lora += shlex.split("--lora-rank 16 --batch 1 --seq 256 --epochs 4 --eval-every 20")
    full = ["--model", arguments.base, *text]
    full += shlex.split("--steps 300 --batch 1 --seq 256 --eval-every 50 --val-batches 16")
    return {
        "gemma-nano": [[*nano, "--seed", seed] for seed in range(3)],
        "SmolLM2-135M-Instruct, LoRA": [lora],
        "SmolLM2-135M, all weights": [full],
    }


def draw(curves: dict[str, list[dict[str, Curve]]], path: Path) -> None:
    from matplotlib import rc_context
    from matplotlib.figure import Figure

    figure = Figure(figsize=(3.6 * len(curves), 3.2), layout="constrained")
    panels = figure.subplots(1, len(curves), squeeze=False)[0]
    styles = {"f32": ("-", "#909090"), "int8": ("--", "#1f6fb2")}
    for axes, (title, runs) in zip(panels, curves.items(), strict=True):
        for run in runs:
            for precision, curve in run.items():
                line, color = styles[precision]
                axes.plot(list(curve), list(curve.values()), line, color=color, linewidth=1.2)
        axes.set(title=title, xlabel="Step")
        axes.spines[["top", "right"]].set_visible(False)
    panels[0].set(ylabel="Validation loss")
    panels[0].legend(list(styles))
    with rc_context({"svg.fonttype": "none", "svg.hashsalt": "contraflow"}):
        figure.savefig(path, metadata={"Date": None})


def race(arguments: argparse.Namespace) -> str:
    """Both see the same examples, in their own orders. The goal is PyTorch's halfway loss."""
    from tokenizers import Tokenizer

    from .torch_training import lora_curve

    ids = Tokenizer.from_file(str(arguments.base / "tokenizer.json"))
    ids = ids.encode(arguments.text.read_text()).ids
    rows = [ids[i : i + RACE_LENGTH] for i in range(0, len(ids) - RACE_LENGTH, RACE_LENGTH)]
    sets = {"data": rows[: 8 * RACE_STEPS : 8], "val-data": rows[-40::10]}
    flags = ["--model", arguments.base, "--lora-rank", 8, "--batch", 1, "--seq", RACE_LENGTH]
    flags += ["--steps", RACE_STEPS, "--eval-every", RACE_INTERVAL, "--precision", "int8"]
    for name, examples in sets.items():
        path = arguments.results / f"{name}.jsonl"
        path.write_text("".join(json.dumps({"input_ids": row}) + "\n" for row in examples))
        flags += [f"--{name}", path]
    ours = train(arguments.command, arguments.results / "race", flags)
    theirs = lora_curve(arguments.base, sets["data"], sets["val-data"], RACE_INTERVAL)
    goal = math.ceil(100 * theirs[RACE_STEPS // 2]) / 100

    def summary(curve: Curve) -> list[object]:
        reached = [step for step, loss in curve.items() if loss <= goal]
        return [min(reached, default="never"), f"{curve[RACE_STEPS]:.4f}"]

    lines = [["Contraflow in int8", *summary(ours)], ["PEFT in bf16", *summary(theirs)]]
    return table(["Trainer", f"Steps to {goal}", "Final loss"], lines)


def main() -> None:
    arguments = parse_arguments()
    arguments.results.mkdir(parents=True, exist_ok=True)
    curves: dict[str, list[dict[str, Curve]]] = {}
    rows = []
    for panel, (title, runs) in enumerate(recipes(arguments).items()):
        for seed, flags in enumerate(runs):
            run = {
                precision: train(
                    arguments.command,
                    arguments.results / f"{panel}-{seed}-{precision}",
                    [*flags, "--precision", precision],
                )
                for precision in ("f32", "int8")
            }
            curves.setdefault(title, []).append(run)
            f32, int8 = (curve[max(curve)] for curve in run.values())
            rows.append(
                [f"{title}, seed {seed}", f"{f32:.4f}", f"{int8:.4f}", f"{int8 - f32:+.4f}"]
            )
    print(table(["Run", "f32", "int8", "Difference"], rows), flush=True)
    draw(curves, arguments.chart)
    print(f"\n{race(arguments)}")


if __name__ == "__main__":
    main()
