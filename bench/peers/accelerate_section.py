"""The section on PyTorch with our ops. Each Python must be able to import `contraflow`."""

from .lab import Lab
from .model_sections import ROUNDS, STEPS, lora_job
from .report import Report, ratio, table


def jobs(lab: Lab) -> dict[str, tuple[str, str, str]]:
    """By label: a job, PyTorch's precision, and that of our ops."""

    def step(workload: str) -> str:
        return f"{lab.model_job('Step', workload, STEPS[workload])},f32"

    faster = lab.winner("precision")
    return {
        "`gemma2-long`, f32": (step("gemma2-long"), "f32", "f32"),
        "`smollm2-135m`, f32": (step("smollm2-135m"), "f32", "f32"),
        "`smollm2-135m` with LoRA, bf16": (lora_job(lab, "bf16"), "bf16", "bf16"),
        "`smollm2-135m` with LoRA, int8": (lora_job(lab, faster), faster, "int8"),
    }


def accelerate(lab: Lab) -> Report:
    rows = []
    for label, (job, theirs, precision) in jobs(lab).items():
        entries = {
            mode: (lab.fastest_torch(theirs), f"{job},{mode}".removesuffix(",eager"))
            for mode in (f"accelerated={precision}", "eager", "compiled")
        }
        ours, eager, compiled = lab.time(entries, 2 * ROUNDS + 1, 0.2).values()
        lab.close_workers()
        rows.append([
            label,
            *(f"{result.seconds:#.3g}" for result in (ours, eager, compiled)),
            ratio(min(eager.seconds, compiled.seconds) / ours.seconds),
            *(f"{result.peak_mib:,.0f}" for result in (ours, eager, compiled)),
        ])  # fmt: skip
        print(*rows[-1], sep=" | ", flush=True)
    header = ["Step", "Accelerated (s)", "PyTorch eager", "PyTorch compiled", "Speed"]
    faster = lab.winner("precision")
    note = f"Beside int8, PyTorch runs in {faster}. Memory is the peak of the whole process."
    return Report(table([*header, "Accelerated MiB", "Eager MiB", "Compiled MiB"], rows), note)
