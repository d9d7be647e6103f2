"""The inner loop of a tile has the intended instruction, and keeps its sums in registers."""

import re

import pytest
from toolchain import CHECKOUT, PROGRAMS, run

X86, ARM = ("g++",), ("aarch64-linux-gnu-g++",)
ARM_CLANG = ("clang++-19", "--target=aarch64-linux-gnu")
DOT = "Int8Kernel<true>"
SPILL = re.compile(r"%[yz]mm.*\(%r[sb]p\)|\(%r[sb]p\).*%[yz]mm|\b[qz]\d+, .*\[(sp|x29)\b")


def innermost_loops(assembly):
    labels = {}
    lines = assembly.splitlines()
    for index, line in enumerate(lines):
        if label := re.match(r"(\.L\w+):", line):
            labels[label[1]] = index
        elif (jump := re.match(r"\s+(j|b|cb)\S*\s.*?(\.L\w+)", line)) and jump[2] in labels:
            body = lines[labels[jump[2]] + 1 : index]
            if not any(re.match(r"\.L\w+:", inner) for inner in body):
                yield body


@pytest.mark.slow
@pytest.mark.parametrize(
    ("compiler", "target", "kernel", "instruction", "sums"),
    [
        (X86, "AVX2", DOT, "{vex} vpdpbusd", 12),
        (X86, "AVX3_DL", DOT, "vpdpbusd", 24),
        (ARM, "NEON", "F32Kernel", "fmla", 24),
        (ARM, "SVE_256", "F32Kernel", "fmla", 24),
        (ARM, "SVE_256", DOT, "sdot", 24),
        (ARM, "SVE", DOT, "sdot", 24),
        (ARM_CLANG, "NEON_BF16", "F32Kernel", "fmla", 24),
        (ARM_CLANG, "NEON_BF16", "Bf16Kernel", "bfdot", 24),
        (ARM_CLANG, "NEON_BF16", DOT, "sdot", 24),
    ],
)
def test_the_inner_loop(compiler, target, kernel, instruction, sums):
    assembly = run(
        *(*compiler, "-std=c++20", "-O2", "-S", "-o", "-", PROGRAMS / "one_tile.cc"),
        *(f"-I{CHECKOUT}/include", f"-isystem{CHECKOUT}/build/test/deps/bundled/include"),
        *(
            f"-DCONTRAFLOW_TARGETS=HWY_{target}",
            f"-DTILE_TARGET=N_{target}",
            f"-DTILE_KERNEL={kernel}",
        ),
    )
    loops = [
        body for body in innermost_loops(assembly) if any(instruction in line for line in body)
    ]
    assert loops, f"no loop has {instruction}"
    for body in loops:
        text = "\n".join(body)
        assert text.count(instruction) % sums == 0, text
        assert not SPILL.search(text), text
