"""The Python samples of the manual run. The README's is run by tests/packaging/test_wheel.py."""

import re
from pathlib import Path

import pytest

DOCS = Path(__file__).parents[2] / "docs"
SAMPLES = [
    pytest.param(code, id=f"{page}-{i}", marks=[pytest.mark.slow] if "SmolLM2" in code else [])
    for page in ("python.md", "pytorch.md")
    for i, code in enumerate(re.findall(r"```python\n(.*?)```", (DOCS / page).read_text(), re.S))
]


@pytest.mark.parametrize("code", SAMPLES)
def test_a_sample_runs_and_prints_what_is_shown(code, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    exec(code, {})
    text = "".join(page.read_text() for page in DOCS.glob("py*.md"))
    shown = re.search(re.escape(code) + r"```\n\n```text\n(.*?)```", text, re.S)
    assert shown is None or capsys.readouterr().out == shown[1]
