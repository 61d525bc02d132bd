import itertools
import os
import subprocess
import sys

import pytest

from pmbandit.cli import first_use

ROWS = itertools.product(["red", "blue"], "abc")
RESULTS = "colour,text,visitors,signups\n" + "".join(
    f"{colour},{text},1000,{50 + 3 * at}\n" for at, (colour, text) in enumerate(ROWS)
)
RECOMMEND = ["recommend", "results.csv", "--rewards", "signups", "--trials", "visitors"]

# It prints the kernels that the fit calls with types that no job has prepared, and
# the slow imports that it does not need.
COMPARISON = f"""
import sys
from numba.core.dispatcher import Dispatcher
from pmbandit.cli import first_use, main

SLOW = "arviz_base", "matplotlib", "nutpie", "scipy.stats"
calls, compile_for = [], Dispatcher._compile_for_args
def note(self, *arguments):
    calls.append(self.py_func.__module__ + "." + self.py_func.__name__)
    return compile_for(self, *arguments)
for job in first_use.jobs():
    job()
Dispatcher._compile_for_args = note
main({RECOMMEND}, standalone_mode=False)
print(*calls, *(name for name in sys.modules if name in SLOW), file=sys.stderr)
"""


def run(folder, *arguments, **variables):
    (folder / "results.csv").write_text(RESULTS)
    command = [sys.executable, *arguments]
    return subprocess.run(
        command, cwd=folder, env=os.environ | variables, capture_output=True, text=True, check=True
    )


def test_the_jobs_compile_what_the_fit_calls_and_no_more_is_imported(tmp_path):
    left = run(tmp_path, "-c", COMPARISON).stderr.split()
    assert "pmbandit.numerics.tally.record" in left  # The first process needs it before any job.
    assert all(name.startswith("pmbandit.") for name in left)
    assert not [name for name in left if ".multilevel." in name or ".particles." in name]


@pytest.fixture
def done(monkeypatch):
    done = []
    monkeypatch.setattr(first_use, "_is_worthwhile", lambda: True)
    monkeypatch.setattr(first_use, "jobs", lambda: [lambda k=k: done.append(k) for k in range(3)])
    return done


def test_without_a_second_process_the_first_does_all(done, monkeypatch):
    monkeypatch.setattr(sys, "executable", os.path.join(os.devnull, "python"))
    with first_use.compiling_ahead():
        assert not done
    assert done == [0, 1, 2]


def test_an_error_ends_the_second_process(done, monkeypatch):
    started, start = [], subprocess.Popen
    monkeypatch.setattr(first_use, "_SECOND_PROCESS", "import time; time.sleep(3600)")
    monkeypatch.setattr(
        subprocess, "Popen", lambda *a, **k: started.append(start(*a, **k)) or started[0]
    )
    with pytest.raises(KeyboardInterrupt), first_use.compiling_ahead():
        raise KeyboardInterrupt
    assert started[0].returncode is not None
    assert not done


@pytest.mark.slow
def test_the_first_run_prints_what_later_ones_do(tmp_path):
    empty = {"NUMBA_CACHE_DIR": str(tmp_path / "cache"), "NUMBA_NUM_THREADS": "2"}
    first, second = (run(tmp_path, "-m", "pmbandit.cli", *RECOMMEND, **empty) for _ in range(2))
    assert (first.stdout, first.stderr) == (second.stdout, "")
