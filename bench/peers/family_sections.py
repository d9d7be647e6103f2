"""The section on the gated delta rule, the model that is built on it, and an encoder."""

from .lab import Lab
from .model_sections import ROUNDS
from .report import Report, ratio, table


def jobs(lab: Lab) -> dict[str, tuple[str, str]]:
    """By label: a job and its precision."""
    found = {
        f"Gated delta rule, length {length:,}": (f"GatedDeltaRuleBoth/{length}x16x16x128", "f32")
        for length in ((64,) if lab.smoke else (512, 4096))
    }
    lora = f"{lab.model_job('Step', 'qwen3.5-0.8b', '1x512')},lora=8"
    found["`qwen3.5-0.8b`, LoRA step in bf16"] = (lora, "bf16")
    for precision in () if lab.smoke else ("f32", "bf16"):
        step = lab.model_job("ClassifierStep", "minilm", "32x10x128")
        found[f"`minilm`, classifier step in {precision}"] = (step, precision)
    return found


def families(lab: Lab) -> Report:
    rows = []
    for label, (name, precision) in jobs(lab).items():
        job = f"{name},{precision}"
        entries = {
            "ours": (lab.ours(), job),
            "eager": (lab.fastest_torch(precision), job),
            "compiled": (lab.fastest_torch(precision), f"{job},compiled"),
        }
        ours, eager, compiled = lab.time(entries, ROUNDS, 0.2).values()
        lab.close_workers()
        rows.append([
            label,
            *(f"{result.seconds:#.3g}" for result in (ours, eager, compiled)),
            ratio(min(eager.seconds, compiled.seconds) / ours.seconds),
            *(f"{mib:,.0f}" for mib in (ours.peak_mib, min(eager.peak_mib, compiled.peak_mib))),
        ])  # fmt: skip
        print(*rows[-1], sep=" | ", flush=True)
    header = ["Job", "Ours (s)", "PyTorch eager", "PyTorch compiled", "Speed"]
    note = (
        "The delta rule is forward plus backward with 16 heads of 128. The classifier takes 32 "
        "texts, evenly spread from 10 to 128 tokens, which PyTorch pads to the longest."
    )
    return Report(table([*header, "Our MiB", "PyTorch's MiB"], rows), note)
