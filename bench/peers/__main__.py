"""Times Contraflow beside its peers by turns, on two cores of an otherwise idle Linux machine.

Each section's results are kept, so any can be run again alone. All that are kept go in full into
report.md in the results folder. The page gets only the sections for which it has the lines
<!-- peers:SECTION --> and <!-- /peers:SECTION -->.
"""

import argparse
import os
import sys
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path

from . import (
    accelerate_section,
    family_sections,
    int8_sections,
    model_sections,
    op_sections,
    quantized_sections,
)
from .lab import THREADS, Lab
from .report import Report, cpu_name, draw_chart, place
from .turns import ROOT

SECTIONS: dict[str, Callable[[Lab], Report]] = {
    "pytorch": model_sections.pytorch,
    "steps-f32": partial(model_sections.steps, precision="f32"),
    "steps-bf16": partial(model_sections.steps, precision="bf16"),
    "steps-int8": int8_sections.steps,
    "torchao": int8_sections.torchao,
    "stock": model_sections.stock,
    "lora": model_sections.lora,
    "lora-memory": model_sections.lora_memory,
    "kernels": model_sections.kernels,
    "families": family_sections.families,
    "accelerate": accelerate_section.accelerate,
    "steps-quantized": quantized_sections.steps,
    "qlora": quantized_sections.qlora,
    "decode-gguf": quantized_sections.decode,
    "large-model": quantized_sections.large_model,
    "matmul-f32": partial(op_sections.matmul, precision="f32"),
    "matmul-bf16": partial(op_sections.matmul, precision="bf16"),
    "matmul-int8": int8_sections.matmul,
    "avx2": op_sections.avx2,
    "attention": op_sections.attention,
    "cached-attention": op_sections.cached_attention,
    "attention-memory": op_sections.attention_memory,
    "row-ops": op_sections.row_ops,
    "decode": model_sections.decode,
    "threads": model_sections.threads,
    "balance": model_sections.balance,
    "denormals": op_sections.denormals,
    "targets": op_sections.targets,
    "profile": model_sections.profile,
}


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser("python -m bench.peers", description=__doc__)
    add = parser.add_argument
    add("sections", nargs="*", help=f"default: all of {', '.join(SECTIONS)}")
    add("--programs", type=Path, default=ROOT / "build/bin", help="has contraflow_bench")
    add("--results", type=Path, default=ROOT / "build/peers", help="where results are kept")
    add("--page", type=Path, default=ROOT / "docs/performance.md", help="the chart goes beside it")
    add("--python", action="append", help="each with a PyTorch, the usual build first")
    add("--allocator", action="append", default=[], help="a library to preload into PyTorch")
    add("--onednn", default="libdnnl.so.3", help="the shared library")
    add("--openblas", default="libopenblas.so.0", help="the shared library")
    add("--missing", action="store_true", help="run only the sections that have no results yet")
    add("--compile-only", action="store_true", help="fill torch.compile's cache; time nothing")
    add("--smoke", action="store_true", help="try the machinery on small cases; leave the page")
    arguments = parser.parse_args()
    if unknown := set(arguments.sections) - set(SECTIONS):
        parser.error(f"no such section: {', '.join(sorted(unknown))}")
    return arguments


def run_section(lab: Lab, name: str) -> None:
    start = time.monotonic()
    lab.contestants.clear()
    report = SECTIONS[name](lab)
    lab.close_workers()
    machine = f"<sub>{'; '.join([cpu_name(), *sorted(lab.contestants)])}</sub>"
    markdown = "\n\n".join(filter(None, (report.markdown, report.note, machine)))
    summary = report.summary or report.markdown
    lab.save(name, {"markdown": markdown, "summary": summary, "data": report.data})
    print(f"\n{name} ({time.monotonic() - start:.0f} s)\n\n{markdown}\n", flush=True)


def publish(lab: Lab, page: Path) -> None:
    kept = {name: results for name in SECTIONS if (results := lab.load(name))}
    sections = (f"## {name}\n\n{results['markdown']}\n" for name, results in kept.items())
    (lab.results / "report.md").write_text("\n".join(sections))
    if page.exists():
        text = page.read_text()
        for name, results in kept.items():
            text = place(text, name, results.get("summary", results["markdown"]))
        page.write_text(text)
    if steps := {p: kept[f"steps-{p}"]["data"] for p in ("f32", "bf16") if f"steps-{p}" in kept}:
        draw_chart(steps, page.with_name("performance.svg"))


def main() -> None:
    arguments = parse_arguments()
    os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[:THREADS])
    lab = Lab(
        programs=arguments.programs.resolve(),
        results=arguments.results.resolve() / ("smoke" if arguments.smoke else ""),
        pythons=arguments.python or [sys.executable],
        allocators=arguments.allocator,
        libraries={"onednn": arguments.onednn, "openblas": arguments.openblas},
        smoke=arguments.smoke,
    )
    lab.results.mkdir(parents=True, exist_ok=True)
    try:
        if arguments.compile_only:
            model_sections.compile_ahead(lab)
            int8_sections.compile_ahead(lab)
            return
        for name in arguments.sections or SECTIONS:
            if not (arguments.missing and lab.load(name)):
                run_section(lab, name)
            publish(lab, lab.results / "performance.md" if lab.smoke else arguments.page)
    finally:
        lab.close_workers()


if __name__ == "__main__":
    main()
