"""What the package declares about itself: its dependencies and its public names."""

import ast
import subprocess
import sys
from pathlib import Path

import pmbandit as pmb

ROOT = Path(__file__).parents[1]


def output(*arguments):
    return subprocess.check_output([sys.executable, *arguments], text=True).split()


def test_every_imported_package_has_a_floor():
    imported = set()
    for file in (ROOT / "pmbandit").rglob("*.py"):
        for node in ast.walk(ast.parse(file.read_bytes())):
            if isinstance(node, ast.Import):
                imported |= {alias.name.split(".")[0] for alias in node.names}
            elif isinstance(node, ast.ImportFrom) and not node.level:
                imported.add(node.module.split(".")[0])
    pinned = {pin.split("==")[0].replace("-", "_") for pin in output(ROOT / "scripts/floors.py")}
    # IPython is imported only inside a notebook, which has it.
    assert imported - sys.stdlib_module_names - pinned == {"pmbandit", "IPython"}


def test_editors_see_every_public_name():
    stub = ast.parse(Path(pmb.__file__).with_suffix(".pyi").read_bytes()).body
    names = [x.asname for node in stub if isinstance(node, ast.ImportFrom) for x in node.names]
    names += [node.targets[0].id for node in stub if isinstance(node, ast.Assign)]
    assert sorted(names) == dir(pmb)


def test_modules_of_subpackages_load_on_first_use():
    code = "import pmbandit as pmb; print(pmb.schedules.__name__, pmb.beds.__name__)"
    assert output("-c", code) == ["pmbandit.agents.schedules", "pmbandit.simulation.beds"]
