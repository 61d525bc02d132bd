"""R10: the first ``recommend`` after installing, and ``load``, beside version 0.1.0 from git."""

import json
import os
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import pymc as pm

import pmbandit as pmb
from benchmarks.common import faster, seconds

RELEASE = "dede7f9"  # the commit of version 0.1.0


def _first_recommend(arms):
    """The seconds of the command with empty caches, and with Python's bytecode as pip leaves it."""
    rng = np.random.default_rng(0)
    table = arms.assign(visitors=rng.integers(800, 1200, len(arms)))
    table["signups"] = rng.binomial(table["visitors"], 0.05)
    with tempfile.TemporaryDirectory() as folder:
        table.to_csv(results := Path(folder, "results.csv"), index=False)
        empty = {"NUMBA_CACHE_DIR": f"{folder}/a", "PYTENSOR_FLAGS": f"base_compiledir={folder}/b"}
        options = [results, "--rewards", "signups", "--trials", "visitors"]
        command = [sys.executable, "-m", "pmbandit.cli", "recommend", *options]
        start = time.perf_counter()
        subprocess.run(command, env=os.environ | empty, capture_output=True, check=True)
        return time.perf_counter() - start


def _written(scale):
    design = np.random.default_rng(0).normal(size=(30, 8))
    with pm.Model(coords={"arm": range(30)}) as model:
        theta = pm.StudentT("theta", nu=4, sigma=scale, shape=8)
        pm.Bernoulli("reward", p=pm.math.invprobit(design @ theta), dims="arm")
    return model


def _loads(build, is_passed, folder):
    """The median load of a model that the process has not loaded before, and of one that it has."""
    new = []
    for repeat in range(5):
        model, path = build(1 + repeat / 10), Path(folder, f"{repeat}.nc")
        agent, rng = pmb.ThompsonSampling(model, seed=1), np.random.default_rng(0)
        for _ in range(3):
            agent.update(agent.select(20), rng.random(20) < 0.3)
        agent.select()
        agent.save(path)
        arguments = (path, model) if is_passed else (path,)
        start = time.perf_counter()
        pmb.load(*arguments)
        new.append(time.perf_counter() - start)
    return statistics.median(new), seconds(lambda _: pmb.load(*arguments))


def _times():
    """The seconds of each kind of work, for the version that is imported."""
    package = Path(pmb.__file__).parent
    subprocess.run([sys.executable, "-m", "compileall", "-q", package], check=False)
    for name, arms in (
        ("4 arms", pmb.factorial(page=list("abcd"))),
        ("3 factors", pmb.factorial(colour=["red", "blue"], text=list("abc"), image=list("xy"))),
    ):
        took = statistics.median(_first_recommend(arms) for _ in range(3))
        yield f"the first recommend, {name}", took
    arms = pmb.beds.factorial_arms(30)
    for name, build in (
        ("Beta", lambda scale: pmb.models.bernoulli(10, scale, 1)),
        ("probit", lambda scale: pmb.models.probit(arms, sigma=scale)),
        ("hierarchical", lambda scale: pmb.models.hierarchical(arms.add_suffix(scale))),
        ("hand-written", _written),
    ):
        with tempfile.TemporaryDirectory() as folder:
            new, again = _loads(build, build is _written, folder)
        yield f"load, {name}, a model new to the process", new
        yield f"load, {name}, again", again


def _times_of_the_release():
    here = Path(__file__).parent
    with tempfile.TemporaryDirectory() as folder:
        export = ["git", "archive", "--output", f"{folder}/old.tar", RELEASE, "pmbandit"]
        subprocess.run(export, cwd=here.parent, check=True)
        shutil.unpack_archive(f"{folder}/old.tar", folder, filter="data")
        shutil.copytree(here, Path(folder, here.name))
        # A module that is run with -m finds the package in the working folder first.
        command = [sys.executable, "-m", "benchmarks.first"]
        return json.loads(subprocess.check_output(command, cwd=folder))


def r10():
    before = _times_of_the_release()
    for work, took in _times():
        yield faster(f"{work}; version 0.1.0", took, before[work], 2 if "recommend" in work else 5)


TARGETS = {"R10": r10}

if __name__ == "__main__":
    print(json.dumps(dict(_times())))
