"""The sections on int8."""

import itertools
from collections import defaultdict

from .lab import Lab
from .op_sections import LARGER_MATMULS, PRODUCTS, spaced
from .report import Report, grid, ratio, share, table
from .turns import make_ready

ROUNDS = 9

# By label: the workload, its batch x length, and further options.
STEPS = {
    "`smollm2-135m`, LoRA": ("smollm2-135m", "1x512", ",lora=8"),
    "`qwen3-0.6b`, LoRA": ("qwen3-0.6b", "1x512", ",lora=8"),
    "`gemma-small`": ("gemma-small", "2x512", ""),
    "`smollm2-135m`": ("smollm2-135m", "1x512", ""),
    "`gemma3-270m`": ("gemma3-270m", "1x512", ""),
}


def step_jobs(lab: Lab) -> dict[str, str]:
    jobs = {
        label: lab.model_job("Step", workload, shape) + options
        for label, (workload, shape, options) in STEPS.items()
    }
    return dict(itertools.islice(jobs.items(), 1 if lab.smoke else None))


def compile_ahead(lab: Lab) -> None:
    precision = lab.winner("precision")
    for job in step_jobs(lab).values():
        print("compiling", job, flush=True)
        make_ready({"best": (lab.fastest_torch(precision), f"{job},{precision},compiled")})
        lab.close_workers()


def steps(lab: Lab) -> Report:
    """Our bf16 and PyTorch take their turns apart, because all of them would not fit in memory."""
    rows, precision = [], lab.winner("precision")
    for label, job in step_jobs(lab).items():
        ours = lab.ours()
        entries = {"int8": (ours, f"{job},int8"), "peak": (ours, "Peak/64,int8")}
        int8, peak, bf16 = lab.time(
            entries | {"bf16": (lab.ours(), f"{job},bf16")}, ROUNDS, 0.05
        ).values()
        lab.close_workers()
        entries = {"int8": (lab.ours(), f"{job},int8")}
        entries |= {
            mode: (lab.fastest_torch(precision), f"{job},{precision}{mode}")
            for mode in ("", ",compiled")
        }
        again, *theirs = (result.seconds for result in lab.time(entries, 5, 0.05).values())
        lab.close_workers()
        rows.append([
            label,
            f"{int8.seconds:#.3g}",
            ratio(bf16.seconds / int8.seconds),
            ratio(min(theirs) / again),
            share(int8.gflops / peak.gflops),
            f"{peak.gflops:,.0f}",
            *(f"{result.peak_mib:,.0f}" for result in (int8, bf16)),
        ])  # fmt: skip
        print(*rows[-1], sep=" | ", flush=True)
    header = ["Step in int8", "Ours (s)", "Over our bf16", f"Over PyTorch in {precision}"]
    header += ["Share of peak", "Peak GOP/s", "Our MiB", "Our MiB in bf16"]
    note = "PyTorch runs in its faster precision, and in the faster of eager and compiled."
    return Report(table(header, rows), note)


def torchao(lab: Lab) -> Report:
    label = "`gemma-small`"
    job = step_jobs(lab).get(label, next(iter(step_jobs(lab).values())))
    entries = {"ours": (lab.ours(), f"{job},int8")}
    entries |= {
        mode: (lab.fastest_torch("bf16"), f"{job},bf16{mode}")
        for mode in ("", ",torchao", ",torchao,compiled")
    }
    ours, plain, *int8 = (result.seconds for result in lab.time(entries, 3).values())
    return Report(
        f"On {label}, a step of torchao's int8 mixed-precision training takes "
        f"{min(int8) / ours:.1f} times as long as ours, and {min(int8) / plain:.1f} times as long "
        "as PyTorch's eager step in bf16."
    )


def matmul(lab: Lab) -> Report:
    ours = lab.ours()
    cells: dict[str, dict[str, str]] = defaultdict(dict)
    for shape, product in itertools.product(LARGER_MATMULS[: 1 if lab.smoke else None], PRODUCTS):
        job = PRODUCTS[product].format(shape)
        jobs = (f"{job},int8", f"{job},bf16", "Peak/64,int8")
        int8, bf16, peak = lab.time({name: (ours, name) for name in jobs}).values()
        cells[spaced(shape)][product] = ", ".join([
            f"{int8.gflops:.0f}",
            ratio(bf16.seconds / int8.seconds),
            share(int8.gflops / peak.gflops),
        ])  # fmt: skip
    note = "GOP/s with rounding included, the speed over our bf16, and the share of the int8 peak."
    return Report(grid("Tokens x in x out, int8", cells), note)
