"""Runs the Python blocks of the README and of each page, and their console blocks."""

import re
import shlex
from pathlib import Path

import matplotlib.pyplot as plt
import pytest
from click.testing import CliRunner

import pmbandit as pmb
from pmbandit.cli import main

ROOT = Path(__file__).parents[2]
BLOCK = re.compile(r"^```python\n(.*?)^```", re.DOTALL | re.MULTILINE)
CONSOLE = re.compile(r"^```console\n\$ pmbandit ([^\n]*)\n(.*?)^```", re.DOTALL | re.MULTILINE)
FILE = re.compile(r"`([\w.]+)`:\n\n```text\n(.*?)^```", re.DOTALL | re.MULTILINE)
DECIMAL = re.compile(r"\d+\.\d+")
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


@pytest.mark.parametrize(
    ("page", "command", "shown"),
    [
        pytest.param(page, command, shown, id=command)
        for page in PAGES
        for command, shown in CONSOLE.findall(page.read_text("utf-8"))
    ],
)
def test_the_commands_run_and_print_what_is_shown(page, command, shown, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name, content in FILE.findall(page.read_text("utf-8")):
        Path(name).write_text(content, "utf-8")
    result = CliRunner().invoke(main, shlex.split(command), catch_exceptions=False)
    assert result.exit_code == 0, result.output
    if shown:
        assert DECIMAL.sub("#", result.stdout) == DECIMAL.sub("#", shown)
        # Another processor rounds differently, after which SMC takes other random numbers.
        found, expected = ([*map(float, DECIMAL.findall(text))] for text in (result.stdout, shown))
        assert found == pytest.approx(expected, rel=0.1, abs=0.002)


def test_the_links_of_the_readme_lead_to_files():
    """Those of the other pages are checked when the site is built."""
    links = re.findall(r"\]\(([^)#]+)", (ROOT / "README.md").read_text("utf-8"))
    assert links
    assert not [link for link in links if not (ROOT / link).exists()]


def test_every_example_is_listed():
    index = (ROOT / "docs" / "index.md").read_text("utf-8")
    for example in (ROOT / "examples").glob("*.*py*"):
        assert f"`{example.name}`" in index


def test_every_public_name_loads_and_is_in_the_reference():
    reference = (ROOT / "docs" / "api.md").read_text("utf-8")
    for name in pmb.__all__:
        assert getattr(pmb, name).__doc__
        assert re.search(rf"\b{name}\b", reference), name
