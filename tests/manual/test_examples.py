import re
import subprocess
import sys
from operator import attrgetter
from pathlib import Path

import nbformat
import pytest

import pmbandit as pmb

EXAMPLES = Path(__file__).resolve().parents[2] / "examples"
NOTEBOOKS = sorted(EXAMPLES.glob("*.ipynb"))
each_notebook = pytest.mark.parametrize("path", NOTEBOOKS, ids=lambda path: path.stem)

# In a process of its own, so that the kernel's sockets and event loop end with it.
EXECUTE = """
import sys, nbclient, nbformat
book = nbformat.read(sys.argv[1], 4)
nbclient.execute(book, timeout=600)
nbformat.write(book, "executed.ipynb")
"""


def python(folder, *arguments):
    done = subprocess.run(
        [sys.executable, *map(str, arguments)], cwd=folder, capture_output=True, encoding="utf-8"
    )
    assert done.returncode == 0, done.stderr
    return done.stdout


def outputs(book):
    return [output for cell in book.cells for output in cell.get("outputs", [])]


def kinds(book):
    """What each cell shows. A warning, a print or a bar's remains make a kind of their own."""
    return [
        [sorted(output.get("data", [output.output_type])) for output in cell.get("outputs", [])]
        for cell in book.cells
    ]


def test_the_notebooks_are_found():
    assert len(NOTEBOOKS) == 9


@each_notebook
def test_a_notebook_is_stored_with_clean_output(path):
    book = nbformat.read(path, 4)
    nbformat.validate(book)
    counts = [cell.execution_count for cell in book.cells if cell.cell_type == "code"]
    assert counts == list(range(1, len(counts) + 1))
    assert "## Conclusion" in book.cells[-1].source
    shown = {tuple(kind) for cell in kinds(book) for kind in cell}
    assert shown == {("image/png", "text/plain"), ("text/html", "text/plain")}
    for output in outputs(book):
        text = output.data["text/plain"] + output.data.get("text/html", "")
        assert not re.search(r"site-packages|/home/|/tmp/|Warning", text)
        assert "image/png" in output.data or "<table" in text
    assert path.stat().st_size < 400_000


@pytest.mark.parametrize(
    "path",
    [NOTEBOOKS[0], *(pytest.param(path, marks=pytest.mark.slow) for path in NOTEBOOKS[1:])],
    ids=lambda path: path.stem,
)
def test_a_notebook_runs_and_shows_what_is_stored(path, tmp_path, monkeypatch):
    monkeypatch.delenv("MPLBACKEND", raising=False)
    python(tmp_path, "-c", EXECUTE, path)
    assert kinds(nbformat.read(tmp_path / "executed.ipynb", 4)) == kinds(nbformat.read(path, 4))


@pytest.mark.parametrize("path", sorted(EXAMPLES.glob("*.*py*")), ids=lambda path: path.stem)
def test_an_example_uses_only_names_that_exist(path):
    """Most examples run only among the slow tests, so this catches a renamed call sooner."""
    if path in NOTEBOOKS:
        cells = nbformat.read(path, 4).cells
        code = "\n".join(cell.source for cell in cells if cell.cell_type == "code")
    else:
        code = path.read_text("utf-8")
    names = re.findall(r"\bpmb\.([\w.]*\w)", code)
    assert names
    for name in names:
        attrgetter(name)(pmb)


def rows(text):
    return {line.split()[0]: line.split()[1:] for line in text.splitlines() if line.strip()}


@pytest.mark.slow
def test_compare_samplers(tmp_path, monkeypatch):
    monkeypatch.setenv("MPLBACKEND", "Agg")
    table = rows(python(tmp_path, EXAMPLES / "compare_samplers.py", "chains.png"))
    assert {"sun", "smc", "nuts", "ep", "gibbs"} <= set(table)
    assert float(table["sun"][-5]) > 2 * float(table["gibbs"][-5])  # ESS per draw
    assert (tmp_path / "chains.png").stat().st_size > 10_000


@pytest.mark.slow
def test_own_backend_agrees_with_exact_draws(tmp_path):
    table = rows(python(tmp_path, EXAMPLES / "own_backend.py"))
    # In posterior sds: four standard errors of a difference between means of 4,000 draws.
    assert float(table["grid"][-2]) < 4 * (2 / 4000) ** 0.5


@pytest.mark.slow
def test_dask_study(tmp_path):
    pytest.importorskip("distributed")
    assert "same as without the cluster: True" in python(tmp_path, EXAMPLES / "dask_study.py")


@pytest.mark.slow
def test_regret_study(tmp_path):
    table = python(tmp_path, EXAMPLES / "regret_study.py", "30", "--runs-share=0.01", "--workers=1")
    cells = [line.split("|") for line in table.splitlines() if "±" in line]
    ratios = {row[1].strip(): float(row[3].split()[0]) for row in cells}
    assert len(ratios) == 7
    assert ratios["Thompson, probit"] == 1 < ratios["Thompson, Beta"]
