"""Prints the loss that each type of base costs, before and after a LoRA fine-tune.

The types in capitals come from llama-quantize. Finished runs are kept, and are not repeated.
"""

import argparse
import shlex
import subprocess
import sys
from pathlib import Path

from .convergence import train
from .report import grid
from .turns import ROOT

STEPS = 40
RECIPE = f"--lora-rank 8 --batch 1 --seq 256 --steps {STEPS} --eval-every 20 --val-batches 16"
KINDS = ("bf16", "q8_0", "Q5_K_M", "Q4_K_M", "Q4_0", "q4_0")


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser("python -m bench.peers.quantized_loss", description=__doc__)
    add = parser.add_argument
    add("models", nargs="+", type=Path, help="folders with weights in bf16")
    add("--text", type=Path, required=True, help="tinyshakespeare")
    add("--command", type=Path, default=ROOT / "build/bin/contraflow")
    add("--quantize", type=Path, default=Path(sys.prefix) / "bin/llama-quantize")
    add("--results", type=Path, default=ROOT / "build/quantized-loss")
    return parser.parse_args()


def base_flags(arguments: argparse.Namespace, folder: Path, kind: str) -> list[object]:
    if kind.islower():
        return ["--model", folder, "--frozen-type", kind]
    wide, file = (arguments.results / f"{folder.name}-{name}.gguf" for name in ("bf16", kind))
    if not wide.exists():
        export = ["export", "--model", str(folder), "--out", str(wide), "--type", "bf16"]
        subprocess.run([arguments.command, *export], check=True, capture_output=True)
    if not file.exists():
        subprocess.run([arguments.quantize, wide, file, kind], check=True, capture_output=True)
    return ["--model", file]


def main() -> None:
    arguments = parse_arguments()
    arguments.results.mkdir(parents=True, exist_ok=True)
    cells: dict[str, dict[str, str]] = {kind: {} for kind in KINDS}
    for folder in arguments.models:
        for number, kind in enumerate(KINDS):
            flags = [*base_flags(arguments, folder, kind), "--data", arguments.text]
            out = arguments.results / f"{folder.name}-{number}"
            curve = train(arguments.command, out, [*flags, *shlex.split(RECIPE)])
            cells[kind][f"{folder.name}, before"] = f"{curve[0]:.3f}"
            cells[kind][f"{folder.name}, after"] = f"{curve[STEPS]:.3f}"
    print(grid("Base", cells))


if __name__ == "__main__":
    main()
