"""The peak memory of whole processes at the largest stated sizes. Needs Linux."""

import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np

import pmbandit as pmb
from benchmarks.common import Result

_EXACT = """
agent = pmb.ThompsonSampling(pmb.models.probit(pmb.beds.factorial_arms(), sigma=1), "sun")
for trials in (13, 320, 33_000):
    agent.update(agent.arms, [trials // 12] * 30, trials=trials)
    agent.posterior(2500, 2)
"""
_SIMULATE = """
agents = {"ucb": pmb.UCB(5)}
pmb.simulate(agents, pmb.beds.five_arms(), 10_000, 10_000, every=100, progress=False)
"""
_RECOMMEND = """
from pmbandit.cli import main
main(["recommend", {path!r}, "--rewards", "reward"], standalone_mode=False)
"""


def _peak(work, code, limit):
    script = f"import pmbandit as pmb\n{code}\nprint(open('/proc/self/status').read())"
    run = subprocess.run([sys.executable, "-c", script], capture_output=True, check=True, text=True)
    megabytes = int(run.stdout.split("VmHWM:")[1].split()[0]) * 1024 / 1e6
    return Result(f"{work}; limit", f"{megabytes:.0f} MB", f"{limit:,} MB", limit / megabytes, 1)


def memory():
    yield _peak("5,000 exact draws, up to 10⁶ observations", _EXACT, 500)
    yield _peak("simulate, 10⁴ runs of 10⁴ rounds, every=100", _SIMULATE, 1000)
    rng = np.random.default_rng(0)
    log = pmb.beds.factorial_arms().iloc[rng.integers(30, size=10**7)]
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "log.csv")
        log.assign(reward=(rng.random(10**7) < 0.05).astype(int)).to_csv(path, index=False)
        yield _peak("recommend, 10⁷ rows", _RECOMMEND.format(path=str(path)), 2000)
