"""The sections on quantised bases. All contestants read the same random checkpoint."""

import json
import subprocess
import sys
from pathlib import Path

from .lab import WORKLOADS, Lab
from .model_sections import checkpoint, command_bench
from .report import Report, ratio, table

WORKLOAD = "qwen3-0.6b"
BLOCK_TYPES = ("q8_0", "q4_0")


def base(lab: Lab, kind: str) -> Path:
    """The checkpoint's folder for bf16, and otherwise a GGUF file."""
    folder = checkpoint(lab, WORKLOAD)
    if kind == "bf16":
        return folder
    file = folder.with_name(f"{folder.name}-{kind}.gguf")
    if not file.exists():
        flags = ["--model", str(folder), "--out", str(file), "--type", kind]
        subprocess.run([str(lab.programs / "contraflow"), "export", *flags], check=True)
    return file


def step_job(lab: Lab, kind: str, precision: str) -> str:
    return f"Step/{base(lab, kind)}/{'1x64' if lab.smoke else '1x512'},lora=8,{precision}"


def steps(lab: Lab) -> Report:
    rows = []
    for precision in ("f32", "bf16", "int8"):
        jobs = {kind: step_job(lab, kind, precision) for kind in ("bf16", *BLOCK_TYPES)}
        results = lab.time({kind: (lab.ours(), job) for kind, job in jobs.items()}, 5)
        lab.close_workers()
        wide = results["bf16"].seconds
        rows.append([
            precision,
            f"{wide:#.3g}",
            *(ratio(results[kind].seconds / wide) for kind in BLOCK_TYPES),
            *(f"{result.peak_mib:,.0f}" for result in results.values()),
        ])  # fmt: skip
    header = ["Precision", "On bf16 (s)", *(f"Time on {kind}" for kind in BLOCK_TYPES)]
    header += [f"MiB on {kind}" for kind in ("bf16", *BLOCK_TYPES)]
    return Report(table(header, rows), f"A LoRA step of `{WORKLOAD}` at 1 x 512.")


def qlora(lab: Lab) -> Report:
    """PyTorch's bf16 is left out where it would be emulated, and take minutes."""
    has_bf16 = "bf16" in Path("/proc/cpuinfo").read_text()
    entries = {
        f"{kind}, {precision}": (lab.ours(), step_job(lab, kind, precision))
        for kind, precision in (("q4_0", "f32"), ("q4_0", "int8"), ("q8_0", "int8"))
    }
    theirs = {
        f"bitsandbytes, {precision}": (
            lab.fastest_torch(precision),
            f"{step_job(lab, 'bf16', precision)},qlora",
        )
        for precision in ("f32", "bf16")[: 1 + has_bf16]
    }
    results = lab.time(entries | theirs, 3)
    fastest = min(results[label].seconds for label in theirs)
    least = min(results[label].peak_mib for label in theirs)
    rows = [
        [
            label,
            f"{result.seconds:#.3g}",
            ratio(fastest / result.seconds),
            f"{result.peak_mib:,.0f}",
            ratio(result.peak_mib / least),
        ]
        for label, result in results.items()
    ]
    header = ["Base and precision", "Step (s)", "Speed", "MiB", "Memory"]
    return Report(table(header, rows), "Speed and memory are over the best of bitsandbytes.")


def decode(lab: Lab) -> Report:
    tokens, rows = 64, []
    for kind in BLOCK_TYPES:
        job = f"Decode/{base(lab, kind)}/1x{tokens}"
        peer = lab.start([sys.executable, "-m", "bench.peers.llama_peer"])
        entries = {"ours": (lab.ours(), job), "plain": (peer, job), "flash": (peer, f"{job},flash")}
        ours, *theirs = (result.seconds for result in lab.time(entries, 7).values())
        lab.close_workers()
        rates = (f"{tokens / seconds:.1f}" for seconds in (ours, min(theirs)))
        rows.append([kind, *rates, ratio(min(theirs) / ours)])
    note = f"Tokens a second: `{WORKLOAD}`, one sequence, {tokens} tokens into an empty cache."
    return Report(table(["Weights", "Ours", "llama.cpp", "Speed"], rows), note)


def large_model(lab: Lab) -> Report:
    workload = "gemma-nano" if lab.smoke else "qwen3-8b"
    flags = ["--lora-rank", "8", "--frozen-type", "q4_0", "--recompute", "--precision", "int8"]
    output = command_bench(
        lab, WORKLOADS / workload, *flags, "--steps", "1", "--warmup", "0", "--json"
    )
    figures = json.loads(output.splitlines()[-1])
    return Report(
        f"A LoRA step of `{workload}` on q4_0, in int8 with `--recompute`, peaks at "
        f"{figures['peak_mib']:,.0f} MiB resident, loading included "
        f"({figures['estimate_mib']:,.0f} MiB planned), and takes {figures['step_s']:.0f} s."
    )
