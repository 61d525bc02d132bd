"""Four workers on the same units, with kills, refreshes, and a crash of the server."""

import json
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import pmbandit as pmb
from tests.live.support import sql

VISITING = Path(__file__).with_name("visiting.py")
POSTGRES = Path(__file__).parents[2] / "scripts" / "postgres.sh"


@pytest.fixture
def own_server():
    """The URL of a server that this test alone uses, and a function that makes it crash."""
    folder = tempfile.mkdtemp(prefix="pmbandit-postgres.")  # The server's user must reach it.

    def control(action):
        return subprocess.run([POSTGRES, action, folder], stdout=subprocess.PIPE, text=True)

    def crash():
        control("stop").check_returncode()
        control("start").check_returncode()

    try:
        if sys.platform == "win32" or (started := control("start")).returncode == 3:
            pytest.skip("PostgreSQL is not installed")
        started.check_returncode()
        yield started.stdout.strip(), crash
        control("stop")
    finally:
        shutil.rmtree(folder)


class Visitor:
    """A process that is started again, at the last unit that it printed, when it is killed."""

    def __init__(self, url, output, *units):
        self.url, self.output, self.units = url, output, units
        self.start()

    def start(self):
        with self.output.open("ab") as file:
            command = [sys.executable, VISITING, self.url, *map(str, self.units)]
            self.process = subprocess.Popen(command, stdout=file)

    def lines(self):
        return self.output.read_text().splitlines()

    def kill(self):
        self.process.kill()
        self.process.wait()

    def restart(self):
        self.kill()
        if self.units and (lines := self.lines()):
            self.units = int(lines[-1].split()[0]), self.units[1]
        self.start()


def run(url, folder, size, kills, crash=None):
    """Every unit is visited by two workers at about the same time."""
    test = pmb.Experiment.create(url, ["a", "b", "c"], model="bernoulli", period=None)
    halves = [(0, size // 2), (size // 2, size)] * 2
    workers = [Visitor(url, folder / f"{at}.txt", *half) for at, half in enumerate(halves)]
    others = [Visitor(url, folder / "refresher.txt")] if size > 10_000 else []
    try:
        done, deadline = 0, time.monotonic() + 3000
        while any(x.process.poll() is None for x in workers):
            assert time.monotonic() < deadline
            test.refresh()
            if test.agent.statistics.pulls.sum() > size * (done + 1) / (kills + 2) and done < kills:
                workers[done % 4].restart()
                done += 1
                if crash and done == (kills + 1) // 2:
                    crash()
                for other in others if done % 4 == 3 else ():
                    other.restart()
            time.sleep(0.5 if others else 0.05)
        assert [x.process.returncode for x in workers] == [0] * 4
        assert all(x.process.poll() is None and x.lines() for x in others)
        assert done
    finally:
        for visitor in workers + others:
            visitor.kill()

    log = test.log().astype({"unit": int}).set_index("unit").sort_index()
    assert log.index.tolist() == list(range(size))
    told = pd.DataFrame([line.split() for worker in workers for line in worker.lines()])
    stored = log.loc[told[0].astype(int)]
    assert len(told) >= 2.4 * size
    assert stored["arm"].tolist() == told[1].tolist()
    assert stored["propensity"].tolist() == [*map(float, told[2])]
    assert log["reward"].tolist() == (log.index % 5 == 0).tolist()

    chances = dict(sql(url, "SELECT number, chances FROM pmbandit_allocations"))
    used = sql(url, "SELECT DISTINCT allocation, arm, propensity FROM pmbandit_units")
    assert all(json.loads(chances[number])[arm] == share for number, arm, share in used)
    assert len({number for number, _, _ in used}) > 1
    fits = sql(url, "SELECT fit FROM pmbandit_allocations ORDER BY number")
    assert (np.diff([json.loads(fit)["units"] for (fit,) in fits]) >= 0).all()

    test.refresh()
    counted = log.groupby("arm")["reward"].agg(["count", "sum"])
    np.testing.assert_array_equal(test.summary()[["pulls", "total"]], counted)
    assert not test.status().problems


SIZES = [(4000, 2), (100_000, 8)]


@pytest.mark.parametrize(("size", "kills"), SIZES)
@pytest.mark.slow
def test_on_sqlite(tmp_path, size, kills):
    run(str(tmp_path / "test.db"), tmp_path, size, kills)


@pytest.mark.parametrize(("size", "kills"), SIZES)
@pytest.mark.slow
def test_on_a_server_that_crashes(own_server, tmp_path, size, kills):
    run(own_server[0], tmp_path, size, kills, own_server[1])
