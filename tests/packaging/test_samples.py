"""The C++ samples in the README and in docs/ compile. docs/building.md has the rules."""

import re

import pytest
from toolchain import CHECKOUT, Toolchain, run

SAMPLE = re.compile(r"^```cpp\n(.*?)^```|<!-- cpp:(.*?)-->", re.DOTALL | re.MULTILINE)
WHOLE_FILE = re.compile(r"int main\(|HWY_TARGET_INCLUDE")
DEFINITIONS = re.compile(r"^(template\b|void |namespace \w+ \{)", re.MULTILINE)
INCLUDE = re.compile(r"^#include.*", re.MULTILINE)
GIVEN = """
#include <cstdio>
#include <iostream>
#include <vector>
#include <contraflow/contraflow.h>
#include <contraflow/io.h>
#include <contraflow/tape.h>
#include <contraflow/testing.h>
namespace cf = contraflow;
"""
PAGES = [CHECKOUT / "README.md", *sorted((CHECKOUT / "docs").glob("*.md"))]


def source_files(page):
    """A file for each complete sample, and one that holds all others."""
    text = page.read_text()
    includes, definitions, statements = [], [], []
    for match in SAMPLE.finditer(text):
        code = match[match.lastindex]
        line = text.count("\n", 0, match.start(match.lastindex)) + 1
        if WHOLE_FILE.search(code):
            yield code
            continue
        includes += INCLUDE.findall(code)
        located = f'\n#line {line} "{page.name}"\n{INCLUDE.sub("", code)}\n'
        (definitions if DEFINITIONS.search(code) else statements).append(located)
    if definitions or statements:
        nested = "".join(f"{{{code}" for code in statements) + "}" * len(statements)
        body = f"void Samples(cf::Context& ctx) {{{nested}}}"
        yield "\n".join([GIVEN, *includes, *definitions, body])


@pytest.mark.parametrize(
    "page", [page for page in PAGES if SAMPLE.search(page.read_text())], ids=lambda page: page.name
)
def test_samples_compile(prefix, tmp_path, page):
    toolchain = Toolchain.using(prefix, "contraflow-precompiled", "contraflow-io")
    mpi = [f"-I{folder}" for folder in run("mpicxx", "--showme:incdirs").split()]
    for code in source_files(page):
        (tmp_path / "sample.cc").write_text(code)
        toolchain.compile("-fsyntax-only", "-w", f"-I{tmp_path}", *mpi, tmp_path / "sample.cc")
