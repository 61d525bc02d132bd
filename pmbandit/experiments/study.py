"""What all experiments share: their size, their runs, one figure and one table."""

from collections.abc import Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import nullcontext
from pathlib import Path
from typing import Any

import numba
import numpy as np
import pandas as pd
import xarray as xr
from matplotlib.figure import Figure
from numpy.typing import ArrayLike

import pmbandit as pmb
from pmbandit.progress import progress_bar

_PARTS = 10


class Study:
    """One experiment as it runs."""

    def __init__(self, name: str, quick: bool, progress: bool) -> None:
        self.name, self.quick, self.progress = name, quick, progress
        self.figure = Figure(layout="constrained")
        self._tables: list[pd.DataFrame] = []

    def size[T](self, full: T, quick: T) -> T:
        """The published size, or the small one."""
        return quick if self.quick else full

    def title(self, text: str, width: float, height: float) -> Figure:
        """The figure, with its title and its size in inches."""
        self.figure.set_size_inches(width, height)
        self.figure.suptitle(text + " (quick run)" * self.quick, fontweight="bold")
        return self.figure

    def steps(self, what: str, count: int) -> Iterator[int]:
        """``range(count)`` behind a progress bar."""
        with progress_bar(f"{self.name}: {what}", count, self.progress) as advance:
            for step in range(count):
                yield step
                advance(1)

    def simulate(
        self,
        panel: str,
        agents: Mapping[str, Any],
        bed: Any,
        horizon: int,
        runs: int,
        *,
        batch: int = 1,
        every: int = 1,
        threads: bool = False,
        seed: int = 0,
    ) -> xr.Dataset:
        """Simulate in equal parts, and record the regret. ``seconds`` is per run, by part.

        Calls with the same ``runs`` and ``seed`` face the same truths. ``threads`` pays for
        agents that spend their time in a sampler's kernel.
        """
        count = np.gcd(runs, _PARTS)
        pool = ThreadPoolExecutor(numba.config.NUMBA_NUM_THREADS) if threads else None
        with pool or nullcontext():
            parts = [
                pmb.simulate(
                    agents,
                    bed,
                    horizon,
                    runs // count,
                    batch,
                    every,
                    seed * _PARTS + part,
                    pool,
                    progress=False,
                )
                for part in self.steps(panel, count)
            ]
        result: xr.Dataset = xr.concat([part.drop_vars("seconds") for part in parts], "run")
        result = result.assign_coords(run=np.arange(runs))
        result["seconds"] = xr.concat([part["seconds"] for part in parts], "part") * count / runs
        rounds = result["round"].to_numpy()
        for policy in agents:
            regret = result["regret"].sel(policy=policy).to_numpy()
            self.record(panel, policy, "cumulative regret", rounds, regret)
            rates = np.diff(regret, prepend=0) / np.diff(rounds, prepend=0)
            self.record(panel, policy, "regret per round", rounds, rates)
        return result

    def record(self, panel: str, series: str, quantity: str, at: Any, samples: ArrayLike) -> None:
        """Add the mean and the standard error of samples, which have a row per run or draw."""
        values = np.asarray(samples, dtype=float).reshape(-1, np.size(at))
        se = values.std(axis=0, ddof=1) / len(values) ** 0.5 if len(values) > 1 else np.nan
        self._add(panel, series, quantity, at, values.mean(axis=0), se, len(values))

    def record_exact(self, panel: str, series: str, quantity: str, at: Any, values: Any) -> None:
        """Add values that are computed, not sampled."""
        self._add(panel, series, quantity, at, np.atleast_1d(values), 0.0, None)

    def _add(self, *columns: Any) -> None:
        names = "panel", "series", "quantity", "at", "mean", "se", "n"
        table = pd.DataFrame(dict(zip(names, columns, strict=True)))
        self._tables.append(table.astype({"at": object, "n": "Int64"}))

    def write(self, folder: Path) -> list[Path]:
        """Write the figure and the table."""
        picture, table = folder / f"{self.name}.png", folder / f"{self.name}.csv"
        pd.concat(self._tables).to_csv(table, index=False, float_format="%.6g")
        self.figure.savefig(picture, dpi=self.size(130, 70))
        return [picture, table]
