"""How kernels are compiled and cached, tried on tiny kernels in a copy of the package."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from numba.core.errors import NumbaError

from pmbandit.numerics import jit

MODULES = {
    "limits": "BASE = 1",
    "scales": "from .limits import BASE\nSCALE = 10 * BASE",
    "records": "from typing import NamedTuple\nclass Pair(NamedTuple):\n    a: int\n    b: int",
    "tiny": """
from pmbandit.numerics.jit import kernel
from pmbandit.numerics.records import Pair
from pmbandit.numerics.scales import SCALE
from pmbandit.numerics.tally import COUNT

@kernel
def value():
    return SCALE + Pair(100, 200).a + 1000 * COUNT
""",
}
VALUE = "print(value(), sum(value.stats.cache_hits.values()))"


def copy_package(root):
    ignored = shutil.ignore_patterns("__pycache__")
    shutil.copytree(Path(jit.__file__).parents[1], root / "pmbandit", ignore=ignored)
    folder = root / "pmbandit" / "numerics"
    for name, source in (MODULES | {"tally": "COUNT = 0"}).items():
        (folder / f"{name}.py").write_text(source)
    return folder


def run(folder, code=VALUE, **variables):
    inherited = {name: x for name, x in os.environ.items() if not name.startswith("NUMBA_")}
    result = subprocess.run(
        [sys.executable, "-B", "-P", "-c", f"from pmbandit.numerics.tiny import value; {code}"],
        env=inherited | {"PYTHONPATH": str(folder.parents[1])} | variables,
        capture_output=True,
        text=True,
    )
    return (result.stdout or result.stderr).strip()


def test_an_edit_of_anything_imported_leaves_no_stale_kernel(tmp_path):
    folder = copy_package(tmp_path)
    assert run(folder) == "110 0"
    (folder / "episodes.py").write_text("")
    assert run(folder) == "110 1"
    (folder / "tally.py").write_text("COUNT = 1")
    assert run(folder) == "1110 0"
    (folder / "limits.py").write_text("BASE = 2")
    assert run(folder) == "1120 0"
    (folder / "records.py").write_text(MODULES["records"].replace("a: int\n    b", "b: int\n    a"))
    assert run(folder) == "1220 0"


def test_the_key_is_the_same_in_any_folder(tmp_path):
    code = "from pmbandit.numerics.jit import kernel_key; print(kernel_key(value))"
    first, second = (run(copy_package(tmp_path / name), code) for name in ("here", "there"))
    assert first == second
    assert first.isidentifier()


def test_kernels_run_without_a_writable_cache_folder(tmp_path):
    folder = copy_package(tmp_path)
    blocked = folder / "__pycache__"
    blocked.touch()  # A file in a folder's place stops root too, which permissions do not.
    homes = dict.fromkeys(["HOME", "XDG_CACHE_HOME", "NUMBA_CACHE_DIR"], str(blocked))
    assert run(folder, **homes) == "110 0"


def test_pytensor_gets_a_folder_only_if_it_has_none(tmp_path, monkeypatch):
    monkeypatch.delenv("PYTENSOR_FLAGS", raising=False)
    monkeypatch.delenv("PYTENSORRC", raising=False)
    folder, blocked = copy_package(tmp_path), tmp_path / "blocked"
    blocked.touch()
    code = "import pytensor; print(pytensor.config.compiledir)"
    assert run(folder, code, HOME=str(blocked), TMPDIR=str(tmp_path)).startswith(str(tmp_path))
    assert not list(tmp_path.glob("pytensor-*"))
    code = "import os; print(os.environ.get('PYTENSOR_FLAGS'))"
    assert run(folder, code, HOME=str(tmp_path / "new")) == "None"
    own = "base_compiledir=own"
    assert run(folder, code, HOME=str(blocked), PYTENSOR_FLAGS=own) == own


def test_a_disabled_compiler_is_named_as_the_cause(tmp_path):
    last_line = run(copy_package(tmp_path), NUMBA_DISABLE_JIT="1").splitlines()[-1]
    assert "pmbandit cannot run with NUMBA_DISABLE_JIT" in last_line


def test_numbas_private_option_still_turns_reference_counting_off():
    def allocate():
        return np.empty(1).size

    assert jit.kernel(allocate)() == 1

    def allocate_inline():
        return np.empty(1).size

    with pytest.raises(NumbaError, match=r"NRT|Only accept returning of array passed"):
        jit.inline(allocate_inline)()
