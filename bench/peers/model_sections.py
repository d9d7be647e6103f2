"""The sections that run whole models."""

import itertools
import json
import shutil
import subprocess
from collections import defaultdict
from pathlib import Path

from .lab import THREADS, WORKLOADS, Lab
from .report import Report, ratio, share, table
from .turns import Entries, Worker, make_ready

MIB = 2**20
ROUNDS = 5
LORA_WORKLOAD = "smollm2-135m"

# batch x length
STEPS = {
    "gemma-nano": "12x64",
    "gemma-small": "2x512",
    "gemma2-long": "1x4096",
    "gpt2-124m": "4x64",
    "smollm2-135m": "1x512",
    "gemma3-270m": "1x512",
}


def pytorch(lab: Lab) -> Report:
    """Finds the fastest build and allocator for each kind of job, and the faster precision."""
    step = lab.model_job("Step", "gemma-small", "1x512")
    trials = {
        "f32": step,
        "bf16": f"{step},bf16",
        "attention": "AttentionBoth/2048x4x4x64",
        "decode": lab.model_job("Decode", "gpt2-124m", "1x8"),
    }
    setups = itertools.product(lab.pythons, ["", *lab.allocators])
    workers = {json.dumps(setup): lab.torch(*setup) for setup in setups}
    times = {
        trial: lab.time({setup: (worker, job) for setup, worker in workers.items()}, ROUNDS)
        for trial, job in trials.items()
    }
    rows = [
        [worker.description, *(f"{1e3 * times[trial][setup].seconds:.0f}" for trial in trials)]
        for setup, worker in workers.items()
    ]
    winners = {
        trial: json.loads(min((result.seconds, setup) for setup, result in results.items())[1])
        for trial, results in times.items()
    }
    # Without a bf16 dot product, PyTorch's bf16 takes several times as long as its f32.
    winners["precision"] = min(
        (result.seconds, precision)
        for precision in ("f32", "bf16")
        for result in times[precision].values()
    )[1]
    header = ["Set-up", "f32 step", "bf16 step", "Attention", "Decoding"]
    note = (
        "Milliseconds in eager mode: `gemma-small` at 1 x 512, four heads of 64 at length 2,048, "
        "and eight tokens of `gpt2-124m`. The other tables use the fastest set-up for their job."
    )
    return Report(table(header, rows), note, winners)


def step_jobs(lab: Lab, precision: str) -> dict[str, str]:
    names = list(STEPS)[:1] if lab.smoke else list(STEPS)
    return {name: f"{lab.model_job('Step', name, STEPS[name])},{precision}" for name in names}


def lora_job(lab: Lab, precision: str) -> str:
    return f"{lab.model_job('Step', LORA_WORKLOAD, '1x512')},{precision},lora=8"


def step_entries(lab: Lab, job: str, precision: str) -> Entries:
    """Fresh processes, so that each one's peak memory is this job's."""
    ours = lab.ours()
    return {
        "ours": (ours, job),
        "peak": (ours, f"Peak/64,{precision}"),
        "eager": (lab.fastest_torch(precision), job),
        "compiled": (lab.fastest_torch(precision), f"{job},compiled"),
    }


def stock_entries(lab: Lab, job: str) -> Entries:
    return {
        "ours": (lab.ours(), job),
        "eager": (lab.torch(lab.pythons[0], ""), job),
        "compiled": (lab.torch(lab.pythons[0], ""), f"{job},compiled"),
    }


def compile_ahead(lab: Lab) -> None:
    """Fills torch.compile's cache. It times nothing, so the machine may be busy."""
    for precision in ("f32", "bf16"):
        for job in (*step_jobs(lab, precision).values(), lora_job(lab, precision)):
            print("compiling", job, flush=True)
            workers = {"best": lab.fastest_torch(precision), "stock": lab.torch(lab.pythons[0], "")}
            make_ready({label: (worker, f"{job},compiled") for label, worker in workers.items()})
            lab.close_workers()


def steps(lab: Lab, precision: str) -> Report:
    rows, rates = [], {}
    for name, job in step_jobs(lab, precision).items():
        ours, peak, eager, compiled = lab.time(
            step_entries(lab, job, precision), ROUNDS, 0.2
        ).values()
        lab.close_workers()
        speed = min(eager.seconds, compiled.seconds) / ours.seconds
        rates[name] = {"ours": ours.gflops, "torch": ours.gflops / speed, "peak": peak.gflops}
        planned = ours.figures["planned_bytes"] / MIB
        theirs = min(eager.peak_mib, compiled.peak_mib)
        rows.append([
            f"`{name}`, {STEPS[name].replace('x', ' x ')}",
            *(f"{result.seconds:#.3g}" for result in (ours, eager, compiled)),
            ratio(speed),
            share(ours.gflops / peak.gflops),
            f"{peak.gflops:.0f}",
            *(f"{mib:,.0f}" for mib in (planned, ours.peak_mib, theirs)),
        ])  # fmt: skip
        print(*rows[-1], sep=" | ", flush=True)
    header = [f"Step in {precision}", "Ours (s)", "PyTorch eager", "PyTorch compiled"]
    header += ["Speed", "Share of peak", "Peak GFLOP/s", "Planned MiB", "Our MiB", "PyTorch's MiB"]
    note = (
        "Speed is against the faster of PyTorch's two modes. Memory is the peak resident memory of "
        "the process; PyTorch's is the lower of its two modes."
    )
    return Report(table(header, rows), note, rates)


def stock(lab: Lab) -> Report:
    """The same steps against the first build of PyTorch, with the system's allocator."""
    rows: dict[str, list[str]] = defaultdict(list)
    for precision in ("f32", "bf16"):
        jobs = {f"`{name}`": job for name, job in step_jobs(lab, precision).items()}
        jobs[f"`{LORA_WORKLOAD}` with LoRA"] = lora_job(lab, precision)
        for label, job in jobs.items():
            ours, *theirs = (r.seconds for r in lab.time(stock_entries(lab, job), 3, 0.2).values())
            lab.close_workers()
            rows[label] += [f"{min(theirs):#.3g}", ratio(min(theirs) / ours)]
    header = ["Against the default PyTorch", "Its f32 step (s)", "Speed", "Its bf16 step", "Speed"]
    note = "PyTorch's time is that of the faster of eager and compiled."
    return Report(table(header, ([label, *cells] for label, cells in rows.items())), note)


def kernels(lab: Lab) -> Report:
    """Needs a build that has found both libraries."""
    rows = []
    for precision in ("f32", "bf16"):
        jobs = {f"`{name}`": job for name, job in step_jobs(lab, precision).items()}
        jobs = {
            name: jobs[name]
            for name in ("`gemma-nano`", "`gemma-small`", "`smollm2-135m`")
            if name in jobs
        }
        jobs[f"`{LORA_WORKLOAD}` with LoRA"] = lora_job(lab, precision)
        for label, job in jobs.items():
            entries = {k: (lab.ours(), f"{job},kernel={k}") for k in ("own", "onednn", "cblas")}
            own, *others = lab.time(entries, ROUNDS, 0.1).values()
            lab.close_workers()
            rows.append(
                [f"{label}, {precision}", *(ratio(r.seconds / own.seconds) for r in others)]
            )
    return Report(table(["A step's time over that on our own kernels", "oneDNN", "OpenBLAS"], rows))


def command_bench(lab: Lab, model: Path, *flags: str) -> str:
    command = [str(lab.programs / "contraflow"), "bench", "--model", str(model), "--batch", "1"]
    return subprocess.check_output([*command, "--seq", "512", *flags], text=True)


def lora(lab: Lab) -> Report:
    rows = []
    for precision in ("f32", "bf16"):
        entries = step_entries(lab, lora_job(lab, precision), precision)
        ours, peak, eager, compiled = lab.time(entries, ROUNDS, 0.2).values()
        lab.close_workers()
        rows.append([
            precision,
            *(f"{result.seconds:#.3g}" for result in (ours, eager, compiled)),
            ratio(min(eager.seconds, compiled.seconds) / ours.seconds),
            share(ours.gflops / peak.gflops),
            *(f"{mib:,.0f}" for mib in (ours.peak_mib, min(eager.peak_mib, compiled.peak_mib))),
        ])  # fmt: skip
    header = ["LoRA step", "Ours (s)", "PEFT eager", "PEFT compiled", "Speed", "Share of peak"]
    note = f"`{LORA_WORKLOAD}`, 1 x 512, rank 8 on every projection."
    return Report(table([*header, "Our MiB", "PEFT's MiB"], rows), note)


def checkpoint(lab: Lab, workload: str) -> Path:
    """A folder with random weights in bf16."""
    workload = "gemma-nano" if lab.smoke else workload
    folder = lab.results / workload
    if not (folder / "model.safetensors").exists():
        shutil.copytree(WORKLOADS / workload, folder, dirs_exist_ok=True)
        lab.torch(lab.pythons[0], "").ask(f"Checkpoint/{folder}/1 0")
    return folder


def lora_memory(lab: Lab) -> Report:
    folder = checkpoint(lab, LORA_WORKLOAD)
    flags = ["--lora-rank", "8", "--recompute", "--precision", "bf16"]
    figures = json.loads(
        command_bench(lab, folder, *flags, "--steps", "1", "--json").splitlines()[-1]
    )
    return Report(
        f"From a bf16 checkpoint of `{LORA_WORKLOAD}`, `contraflow bench --batch 1 --seq 512 "
        f"{' '.join(flags)}` peaks at {figures['peak_mib']:.0f} MiB resident "
        f"({figures['estimate_mib']:.0f} MiB planned)."
    )


def decode(lab: Lab) -> Report:
    tokens, rows = 64, []
    ours: Worker = lab.ours()
    for precision, trial in (("f32", "decode"), ("bf16", "bf16")):
        job = f"{lab.model_job('Decode', 'gpt2-124m', f'1x{tokens}')},{precision}"
        entries = {"ours": (ours, job), "torch": (lab.fastest_torch(trial), job)}
        mine, theirs = lab.time(entries, ROUNDS).values()
        rates = (f"{tokens / result.seconds:.1f}" for result in (mine, theirs))
        rows.append([precision, *rates, ratio(theirs.seconds / mine.seconds)])
    note = f"Tokens a second: `gpt2-124m`, one sequence, {tokens} tokens into an empty cache."
    return Report(table(["Weights", "Ours", "transformers", "Speed"], rows), note)


def threads(lab: Lab) -> Report:
    jobs = {
        "Attention, length 4,096, one head of 64": "AttentionBoth/4096x1x1x64",
        "`gemma-small` step, 1 x 512, one KV head": lab.model_job("Step", "gemma-small", "1x512"),
        "`gemma-nano` step, 12 x 64": lab.model_job("Step", "gemma-nano", "12x64"),
    }
    ours, rows = lab.ours(), []
    for label, job in jobs.items():
        entries = {str(n): (ours, f"{job},threads={n}") for n in (1, 2, 8)}
        entries |= {f"peak {n}": (ours, f"Peak/64,threads={n}") for n in (1, 2)}
        one, two, eight, peak_one, peak_two = (
            r.seconds for r in lab.time(entries, 11, 0.1).values()
        )
        rows.append([label, ratio(one / two), ratio(peak_one / peak_two), ratio(eight / two)])
    header = [
        "Job",
        "Speed of 2 threads over 1",
        "The same for the peak",
        "Time of 8 threads over 2",
    ]
    return Report(table(header, rows), f"On {THREADS} cores.")


def balance(lab: Lab) -> Report:
    ours, rows = lab.ours(), []
    for workers in (2, 8, 32, 64):
        job = f"{lab.model_job('Balance', 'smollm2-135m', '4x512')},workers={workers}"
        figures = lab.time({"ours": (ours, job)}, rounds=2)["ours"].figures
        makespan = figures["makespan_s"]
        idle, stage = max((s, key.split(" ")[1]) for key, s in figures.items() if "idle_s" in key)
        rows.append([
            workers,
            f"{figures['work_s']:.3g}",
            f"{makespan:.3g}",
            share(figures["work_s"] / workers / makespan),
            f"{figures['serial_s'] / makespan:.1%}",
            f"{stage or 'outside stages'}, {idle / makespan:.1%}",
        ])  # fmt: skip
    note = (
        "A simulated `smollm2-135m` step at 4 x 512. The work is cut for that many workers, "
        "each task is timed (the least of three runs), and the tasks are dealt out in order. "
        "Serial sections count; memory bandwidth and the cost of waking workers do not."
    )
    header = [
        "Workers",
        "All work (s)",
        "Makespan (s)",
        "Balance",
        "Serial share",
        "Most idle stage",
    ]
    return Report(table(header, rows), note)


def profile(lab: Lab) -> Report:
    workload = "gemma-nano" if lab.smoke else "smollm2-135m"
    output = command_bench(lab, WORKLOADS / workload, "--steps", "2", "--profile")
    command = f"contraflow bench --model bench/workloads/{workload} --batch 1 --seq 512 --profile"
    return Report(f"```text\n$ {command} --steps 2\n{output}```")
