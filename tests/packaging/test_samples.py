"""The C++ samples in the README and in docs/ compile. docs/building.md has the rules."""

import re

import pytest
from toolchain import CHECKOUT, MATRIX_LIBRARIES, Toolchain, run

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
        yield "\n".join(['#include "given.h"', *includes, *definitions, body])


def check_syntax(prefix, *arguments):
    toolchain = Toolchain.using(prefix, "contraflow-precompiled", "contraflow-io")
    mpi = [f"-I{folder}" for folder in run("mpicxx", "--showme:incdirs").split()]
    toolchain.compile("-w", *mpi, f"-I{MATRIX_LIBRARIES}/include", *arguments)


@pytest.fixture(scope="module")
def given(prefix, tmp_path_factory):
    """The folder of a precompiled header, since parsing it takes longer than any sample."""
    folder = tmp_path_factory.mktemp("given")
    (folder / "given.h").write_text(GIVEN)
    check_syntax(prefix, "-x", "c++-header", folder / "given.h")
    return folder


@pytest.mark.parametrize(
    "page", [page for page in PAGES if SAMPLE.search(page.read_text())], ids=lambda page: page.name
)
def test_samples_compile(prefix, given, tmp_path, page):
    for code in source_files(page):
        (tmp_path / "sample.cc").write_text(code)
        check_syntax(prefix, "-fsyntax-only", f"-I{given}", f"-I{tmp_path}", tmp_path / "sample.cc")
