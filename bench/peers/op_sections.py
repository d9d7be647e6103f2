"""The sections that run single ops."""

import itertools
import json
import statistics
import subprocess
from collections import defaultdict

from .lab import Lab
from .report import Report, grid, ratio, share, table

# tokens x in x out
MATMULS = (
    "64x128x128",
    "768x128x512",
    "256x768x3072",
    "512x576x1536",
    "1024x512x4096",
    "512x2048x2048",
    "256x768x50257",
)
LARGER_MATMULS = MATMULS[2:]
PRODUCTS = {"forward": "MatMul/{}", "dx": "MatMulVJP/{},dx", "dw": "MatMulVJP/{},dw"}

# Fewer heads keep the long cases short.
HEADS_BY_LENGTH = {256: 8, 1024: 8, 4096: 2, 8192: 2}

IN_CACHE, OUT_OF_CACHE = "128x768", "32768x1024"
UNARY = "reads=1,writes=1", "reads=2,writes=1"
GATED = "reads=2,writes=1", "reads=3,writes=2"
# The matrices that the forward pass and the VJP must move.
TRAFFIC = {
    **dict.fromkeys(("RMSNorm", "LayerNorm", "Softmax", "Softcap"), UNARY),
    **dict.fromkeys(("Gelu", "GeluErf", "Silu", "Tanh", "Sigmoid"), UNARY),
    **dict.fromkeys(("GatedGelu", "GatedSilu"), GATED),
    "Rope": ("reads=1,writes=1", "reads=1,writes=1"),
    "CrossEntropy": ("reads=1", "reads=1,writes=1"),
    "AdamWUpdate": ("reads=1,updates=3",),
}


def spaced(shape: str) -> str:
    return shape.replace("x", " x ")


def matmul(lab: Lab, precision: str) -> Report:
    ours, onednn = lab.ours(), lab.blas("onednn")
    peers = {"oneDNN matmul": (onednn, "")}
    if precision == "f32":
        peers |= {"oneDNN sgemm": (onednn, ",sgemm"), "OpenBLAS": (lab.blas("openblas"), "")}
    rows, speeds = [], []
    cells: dict[str, dict[str, str]] = defaultdict(dict)
    for shape, product in itertools.product(MATMULS[:2] if lab.smoke else MATMULS, PRODUCTS):
        job = f"{PRODUCTS[product].format(shape)},{precision}"
        entries = {"ours": (ours, job), "peak": (ours, f"Peak/64,{precision}")}
        entries |= {label: (worker, job + option) for label, (worker, option) in peers.items()}
        mine, peak, *theirs = lab.time(entries).values()
        rates = [f"{mine.gflops * mine.seconds / r.seconds:.0f}" for r in (mine, *theirs)]
        speeds.append(min(result.seconds for result in theirs) / mine.seconds)
        speed = ratio(speeds[-1])
        of_peak = share(mine.gflops / peak.gflops)
        rows.append([f"{spaced(shape)}, {product}", *rates, speed, of_peak])
        cells[spaced(shape)][product] = f"{rates[0]}, {speed}, {of_peak}"
    header = [f"Tokens x in x out, {precision}", "Ours", *peers, "Speed", "Share of peak"]
    note = (
        "GFLOP/s, packing included; the cost of calling the peers from Python is taken off. Speed "
        "is against the fastest peer."
    )
    mean = f"\n\nThe geometric mean of the speeds is {ratio(statistics.geometric_mean(speeds))}."
    return Report(table(header, rows) + mean, note, summary=grid(header[0], cells) + mean)


def avx2(lab: Lab) -> Report:
    ours, rows = lab.ours(), []
    for shape in LARGER_MATMULS[:1] if lab.smoke else LARGER_MATMULS:
        jobs = ["Peak/64", *(job.format(shape) for job in PRODUCTS.values())]
        peak, *products = lab.time({job: (ours, f"{job},target=AVX2") for job in jobs}).values()
        shares = (share(product.gflops / peak.gflops) for product in products)
        rows.append([spaced(shape), *shares, f"{peak.gflops:.0f}"])
    note = "The AVX2 target's matmul as a share of its own peak."
    return Report(table(["Tokens x in x out", *PRODUCTS, "Peak GFLOP/s"], rows), note)


def attention(lab: Lab) -> Report:
    ours, torch, rows = lab.ours(), lab.fastest_torch("attention"), []
    cells: dict[str, dict[str, str]] = defaultdict(dict)
    for length, heads in list(HEADS_BY_LENGTH.items())[: 1 if lab.smoke else None]:
        for size, kv_heads in itertools.product((64, 128, 256), (1, heads)):
            job = f"AttentionBoth/{length}x{heads}x{kv_heads}x{size}"
            entries = {"ours": (ours, job), "peak": (ours, "Peak/64"), "torch": (torch, job)}
            if kv_heads < heads:
                entries["repeated"] = (torch, f"{job},repeated")
            mine, peak, *theirs = lab.time(entries, 11 if length <= 1024 else 5).values()
            speed = min(result.seconds for result in theirs) / mine.seconds
            rate, of_peak = f"{mine.gflops:.0f}", share(mine.gflops / peak.gflops)
            rows.append([
                *(f"{length:,}", size, f"{heads}, {kv_heads}"),
                *(rate, f"{mine.gflops / speed:.0f}", ratio(speed), of_peak),
            ])  # fmt: skip
            label = f"{length:,} x {heads} x {kv_heads}"
            cells[label][f"Head size {size}"] = f"{rate}, {ratio(speed)}, {of_peak}"
    header = ["Length", "Head size", "Heads, KV heads", "Ours", "SDPA", "Speed", "Share of peak"]
    note = (
        "Useful GFLOP/s of causal attention, forward plus backward. SDPA gets the faster of shared "
        "and repeated KV heads."
    )
    return Report(table(header, rows), note, summary=grid("Length x heads x KV heads", cells))


def cached_attention(lab: Lab) -> Report:
    ours, rows = lab.ours(), []
    for heads, kv_heads, size in ((9, 3, 64), (4, 1, 256), (16, 8, 128), (32, 8, 128)):
        cells = []
        for layers in (16, 1):
            job = f"CachedAttention/4000x{heads}x{kv_heads}x{size},layers={layers}"
            loop = f"PlainLoop/{4000 * layers}x{2 * kv_heads * size},reads=1"
            mine, plain = lab.time({"ours": (ours, job), "loop": (ours, loop)}, 9, 0.01).values()
            cells.append(f"{mine.gbytes:.1f}, {share(mine.gbytes / plain.gbytes)}")
        rows.append([f"{heads} x {kv_heads} x {size}", *cells])
    note = "GB/s for one query on 4,000 keys in f32, and that as a share of a plain loop's rate."
    return Report(table(["Heads x KV heads x head size", "16 layers", "1 layer"], rows), note)


def attention_memory(lab: Lab) -> Report:
    rows = []
    for length in (1024, 2048, 4096, 8192, 16384)[: 2 if lab.smoke else None]:
        ours = lab.ours()
        ours.ask("AttentionBoth/16x2x1x64 0")
        before = ours.peak_mib()
        ours.ask(f"AttentionBoth/{length}x2x1x64 0")
        mib = ours.peak_mib() - before
        rows.append([f"{length:,}", f"{mib:.1f}", f"{1024 * mib / length:.1f}"])
    note = (
        "Growth of resident memory over forward and backward, with inputs, outputs and gradients: "
        "two heads of 64 on one KV head."
    )
    return Report(table(["Length", "MiB", "KiB a token"], rows), note)


def row_ops(lab: Lab) -> Report:
    ours, torch, rows = lab.ours(), lab.fastest_torch("f32"), []
    cells: dict[str, dict[str, str]] = defaultdict(dict)
    large = "1024x1024" if lab.smoke else OUT_OF_CACHE
    for name, passes in TRAFFIC.items():
        for op, traffic in zip((name, f"{name}VJP"), passes, strict=False):
            job = f"{op}/{IN_CACHE}"
            mine, theirs = lab.time({"ours": (ours, job), "torch": (torch, job)}, 9, 0.01).values()
            jobs = f"{op}/{large}", f"PlainLoop/{large},{traffic}"
            far, loop = lab.time({job: (ours, job) for job in jobs}, 9, 0.01).values()
            times = [f"{1e6 * result.seconds:.1f}" for result in (mine, theirs)]
            speed = ratio(theirs.seconds / mine.seconds)
            rate = f"{loop.gbytes * loop.seconds / far.seconds:.1f}"
            of_loop = share(loop.seconds / far.seconds)
            rows.append([f"`{op}`", *times, speed, rate, of_loop])
            cells[f"`{name}`"]["Forward" if op == name else "VJP"] = (
                f"{times[0]}, {speed}, {of_loop}"
            )
    header = ["Op", "In cache (µs)", "PyTorch", "Speed", "Out of cache (GB/s)", "Of a plain loop"]
    note = (
        f"In cache is {spaced(IN_CACHE)}, and PyTorch's time includes its call from Python. Out of "
        f"cache is {spaced(large)}, against a loop that moves the same bytes."
    )
    return Report(table(header, rows), note, summary=grid("Op", cells))


def denormals(lab: Lab) -> Report:
    jobs = {
        "`MatMulVJP` with dy = 1e-40": f"MatMulVJP/{MATMULS[1]}",
        "`AdamWUpdate` after 2,000 zero gradients": f"AdamWUpdate/{IN_CACHE}",
    }
    ours, rows = lab.ours(), []
    for label, job in jobs.items():
        usual, tiny = lab.time({"usual": (ours, job), "tiny": (ours, f"{job},denormal")}).values()
        rows.append([label, ratio(tiny.seconds / usual.seconds)])
    return Report(table(["Denormals", "Time over that of normal values"], rows))


def targets(lab: Lab) -> Report:
    output = lab.results / "google_benchmark.json"
    subprocess.run(
        [
            lab.programs / "contraflow_bench",
            f"--benchmark_min_time={0.001 if lab.smoke else 0.1}",
            f"--benchmark_out={output}",
        ],
        check=True,
        capture_output=True,
    )
    rates: dict[tuple[str, str, str], dict[str, float]] = defaultdict(dict)
    for run in json.loads(output.read_text())["benchmarks"]:
        op, target, shape = run["name"].split("/")[:3]
        unit = "GFLOP" if "GFLOP" in run else "GB"
        rates[op, shape, unit][target] = run[unit]
    names = list(next(iter(rates.values())))
    rows = [
        [f"`{op}/{shape}`", f"{unit}/s", *(f"{by_target[name]:.1f}" for name in names)]
        for (op, shape, unit), by_target in rates.items()
    ]
    note = "From `contraflow_bench`, one after another and not by turns."
    return Report(table(["Op and shape", "Unit", *names], rows), note)
