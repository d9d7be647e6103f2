"""Times a training step of a 16-64-64-4 network on 32 rows, on our tape and in PyTorch."""

import argparse
import re
import statistics
import subprocess
import timeit
from collections.abc import Callable
from pathlib import Path

import torch
from torch import nn

ROUNDS = 7
STEPS = 300


def torch_step(*, fused: bool, compiled: bool) -> Callable[[], None]:
    """Forward, backward and AdamW. Ours also clips the gradient."""
    network = nn.Sequential(
        nn.Linear(16, 64), nn.ReLU(), nn.Linear(64, 64), nn.ReLU(), nn.Linear(64, 4)
    )
    optimizer = torch.optim.AdamW(network.parameters(), fused=fused)
    x, labels = torch.randn(32, 16), torch.arange(32) % 4

    def loss() -> torch.Tensor:
        return nn.functional.cross_entropy(network(x), labels)

    forward = torch.compile(loss) if compiled else loss

    def step() -> None:
        optimizer.zero_grad()
        forward().backward()
        optimizer.step()

    return step


def our_microseconds(program: Path) -> float:
    printed = subprocess.run([program, "step"], check=True, capture_output=True, text=True).stdout
    return float(re.findall(r": ([\d.]+) µs", printed)[0])


def main() -> None:
    parser = argparse.ArgumentParser("python -m bench.peers.small_network", description=__doc__)
    parser.add_argument("--program", type=Path, default=Path("build/bin/contraflow_small_bench"))
    program = parser.parse_args().program
    steps = {
        "eager": torch_step(fused=False, compiled=False),
        "eager, fused AdamW": torch_step(fused=True, compiled=False),
        "compiled, fused AdamW": torch_step(fused=True, compiled=True),
    }
    thread_counts = sorted({1, torch.get_num_threads()})
    times: dict[str, list[float]] = {}
    for _ in range(ROUNDS):
        times.setdefault("ours", []).append(our_microseconds(program))
        for threads in thread_counts:
            torch.set_num_threads(threads)
            for name, step in steps.items():
                step()
                seconds = statistics.median(timeit.repeat(step, number=1, repeat=STEPS))
                times.setdefault(f"PyTorch, {name}, {threads} threads", []).append(1e6 * seconds)
    ours = statistics.median(times["ours"])
    for name, each in times.items():
        print(f"{name}: {statistics.median(each):.1f} µs, {statistics.median(each) / ours:.1f}x")


if __name__ == "__main__":
    main()
