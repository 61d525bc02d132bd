"""Runs the Python blocks of the README and of each page, one namespace per page."""

import re
from pathlib import Path

import matplotlib.pyplot as plt
import pytest

import pmbandit as pmb

ROOT = Path(__file__).parents[1]
BLOCK = re.compile(r"^```python\n(.*?)^```", re.DOTALL | re.MULTILINE)
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


@pytest.mark.parametrize(
    "page", [page for page in PAGES if BLOCK.search(page.read_text("utf-8"))], ids=lambda p: p.name
)
def test_the_code_runs(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    namespace = {"__name__": "__main__"}
    for block in BLOCK.findall(page.read_text("utf-8")):
        exec(compile(block, page.name, "exec"), namespace)
    plt.close("all")


def test_every_public_name_loads_and_is_in_the_reference():
    reference = (ROOT / "docs" / "api.md").read_text("utf-8")
    for name in pmb.__all__:
        assert getattr(pmb, name).__doc__
        assert re.search(rf"\b{name}\b", reference), name
