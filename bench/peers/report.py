"""Tables in Markdown, their places in a page, and the chart."""

import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any


@dataclass(frozen=True)
class Report:
    markdown: str
    note: str = ""  # how to read it; the manual says that in its own words
    data: Any = None  # for other sections or the chart
    summary: str = ""  # a shorter form for the manual, if `markdown` is too long for it


def table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> str:
    lines = [header, ["---"] + ["--:"] * (len(header) - 1), *rows]
    return "\n".join(f"| {' | '.join(map(str, line))} |" for line in lines)


def grid(corner: str, cells: Mapping[str, Mapping[str, str]]) -> str:
    """A table of `cells[row][column]`, with the columns of the first row."""
    columns = list(next(iter(cells.values())))
    rows = ([label, *(row.get(column, "") for column in columns)] for label, row in cells.items())
    return table([corner, *columns], rows)


def ratio(value: float) -> str:
    return f"{value:.2f}x"


def share(value: float) -> str:
    return f"{value:.0%}"


def cpu_name() -> str:
    fields = dict(re.findall(r"^(.+?)\s*: (.*)$", Path("/proc/cpuinfo").read_text(), re.MULTILINE))
    if "cpu family" in fields:
        return f"{fields['model name']} (family {fields['cpu family']}, model {fields['model']})"
    return f"Arm part {fields['CPU part']}"


def place(page: str, section: str, markdown: str) -> str:
    """Puts a section between its markers. A page without them stays as it is."""
    begin, end = f"<!-- peers:{section} -->", f"<!-- /peers:{section} -->"
    if begin not in page:
        return page
    before, rest = page.split(begin)
    return f"{before}{begin}\n{markdown}\n{end}{rest.split(end)[1]}"


def draw_chart(steps: Mapping[str, Mapping[str, Mapping[str, float]]], path: Path) -> None:
    """`steps[precision][workload]` has the GFLOP/s of "ours", "torch" and "peak"."""
    from matplotlib import rc_context
    from matplotlib.figure import Figure

    figure = Figure(figsize=(4.8 * len(steps), 3.8), layout="constrained")
    panels = figure.subplots(1, len(steps), sharey=True, squeeze=False)[0]
    for axes, (precision, workloads) in zip(panels, steps.items(), strict=True):
        rates = list(workloads.values())
        for key, label, color, offset in (
            ("ours", "Contraflow", "#1f6fb2", -0.2),
            ("torch", "PyTorch, the faster of eager and compiled", "#b0b0b0", 0.2),
        ):
            shares = [100 * rate[key] / rate["peak"] for rate in rates]
            places = [i + offset for i in range(len(rates))]
            bars = axes.barh(places, shares, 0.38, color=color, label=label)
            if key == "ours":
                axes.bar_label(bars, [f"{r['ours'] / r['torch']:.1f}x" for r in rates], padding=3)
        axes.set(title=f"Training step, {precision}", xlim=(0, 100))
        axes.set(xlabel=f"Useful work, % of the {precision} peak", ylim=(len(rates) - 0.4, -0.6))
        axes.set_yticks(range(len(rates)), list(workloads))
        axes.spines[["top", "right"]].set_visible(False)
    figure.legend(*panels[0].get_legend_handles_labels(), loc="outside lower center", ncols=2)
    with rc_context({"svg.fonttype": "none", "svg.hashsalt": "contraflow"}):
        figure.savefig(path, metadata={"Date": None})
