"""Simulation-based calibration of a model and a backend."""

import warnings
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import arviz as az
import numpy as np
import pandas as pd
import pymc as pm
import xarray as xr
from arviz_stats.base import array_stats
from numpy.random import Generator

from pmbandit import checks
from pmbandit.agents.bayesian_policies import ThompsonSampling
from pmbandit.analysis.measure import sampling_warnings
from pmbandit.backends import Backend
from pmbandit.display import printable
from pmbandit.errors import SamplingWarning
from pmbandit.models.reader import ReadModel
from pmbandit.numerics.jit import Floats, Ints
from pmbandit.plots.scalars import scalar_draws, scalar_labels
from pmbandit.progress import progress_bar
from pmbandit.simulation.from_model import model_visitors, prior_points
from pmbandit.simulation.population import VisitorSource, draw_visitors

MISFIT = "(misfit)"


@dataclass(frozen=True, repr=False, eq=False)
class Calibration:
    """The result of ``check_calibration``. It is true if the check passed.

    Parameters
    ----------
    ranks
        By simulation and quantity, the truth's place among the posterior draws, between 0 and 1.
        Under a right posterior each column is uniform.
    table
        By quantity: ``mean_rank`` (0.5 is right), ``coverage_90`` (how often the central 90%
        interval held the truth), ArviZ's ``p_value`` of uniformity, and ``passed``.
    backend
        The name of the backend that was checked.
    level
        As given to ``check_calibration``.

    Examples
    --------
    >>> import pmbandit as pmb
    >>> result = pmb.check_calibration(pmb.models.bernoulli(2), simulations=20, seed=1)
    >>> result.passed, len(result.ranks)
    (True, 20)
    """

    ranks: pd.DataFrame
    table: pd.DataFrame
    backend: str
    level: float

    @property
    def passed(self) -> bool:
        """Whether no p-value lies below ``level`` divided by the number of quantities."""
        return bool(self.table["passed"].all())

    def plot(self, quantities: str | list[str] | None = None, **options: Any) -> Any:
        """Plot the ranks against their uniform law.

        Parameters
        ----------
        quantities
            Rows of ``table``. By default the twelve with the smallest p-values.
        **options
            Those of ArviZ's ``plot_ecdf_pit``.

        Returns
        -------
        arviz.PlotCollection
            A panel for each quantity.

        Examples
        --------
        >>> import pmbandit as pmb
        >>> result = pmb.check_calibration(pmb.models.bernoulli(2), simulations=20, seed=1)
        >>> panels = result.plot("(misfit)")
        """
        if quantities is None:
            quantities = list(self.table["p_value"].nsmallest(12).index)
        shown = {}
        for name in [quantities] if isinstance(quantities, str) else quantities:
            checks.one_of("quantity", name, tuple(self.ranks))
            # Matplotlib would read a label between dollar signs as a formula.
            title = printable(name).replace("$", r"\$")
            shown[title] = ("chain", "draw"), self.ranks[name].to_numpy()[None]
        coords = {"chain": [0], "draw": np.arange(len(self.ranks))}
        tree = xr.DataTree.from_dict({"prior_sbc": xr.Dataset(shown, coords)})
        threshold = {"envelope_prob": 1 - self.level / len(self.table)}
        caption = {"text": lambda p: f"p = {p:.2g}"}
        return az.plot_ecdf_pit(
            tree, **threshold | {"visuals": {"p_value_text": caption}} | options
        )

    def __bool__(self) -> bool:
        return self.passed

    def __repr__(self) -> str:
        verdict = "passed" if self.passed else "FAILED"
        table = self.table.to_string(float_format="{:.3g}".format, max_rows=40)
        return f"Calibration of {self.backend} {verdict} in {len(self.ranks)} simulations\n{table}"


def check_calibration(
    model: pm.Model,
    backend: str | Backend = "auto",
    *,
    context: VisitorSource | None = None,
    simulations: int = 200,
    pulls: int = 10,
    draws: int = 100,
    thin: int = 10,
    level: float = 0.01,
    seed: checks.Seed = None,
    progress: bool = True,
) -> Calibration:
    """Test whether a backend computes a model's posterior, by simulation-based calibration.

    Each simulation draws a truth from the prior and rewards from the truth, and ranks the truth
    among draws of ``agent.posterior()``. A right posterior makes the ranks uniform. Ranked are each
    parameter and ``(misfit)``, the squared distance of the mean rewards from the rewards: a
    backend that ignored the data would pass on the parameters alone. With several outcomes, the
    misfit is their negative log likelihood.

    Parameters
    ----------
    model
        A bandit model with a proper prior. What it has observed is left out.
    backend
        As an agent takes it.
    context
        For a model with inputs, the visitors: rows to draw with replacement, or a function of
        ``(n, rng)`` that returns n rows. By default the model's own data.
    simulations
        The number of fits. More of them find smaller errors.
    pulls
        Rewards per arm in each simulation.
    draws, thin
        The truth is ranked among ``draws`` draws, ``thin`` apart. A Markov chain that remembers
        further back than that can fail although it is right in the long run.
    level
        About the chance that a right backend fails.
    seed
        An int or a ``numpy.random.Generator``.
    progress
        Whether to show a progress bar.

    Returns
    -------
    Calibration
        The ranks and the tests. It is true if the check passed.

    Examples
    --------
    >>> import pmbandit as pmb
    >>> pmb.check_calibration(pmb.models.bernoulli(2), "conjugate", simulations=50, seed=1).passed
    True
    """
    simulations = checks.whole("simulations", simulations, 10)
    pulls, draws = checks.whole("pulls", pulls), checks.whole("draws", draws)
    thin, level = checks.whole("thin", thin), checks.number("level", level, above=0, below=1)
    rng = checks.generator(seed)
    least = 0 if "admissible" in getattr(model, "named_vars", ()) else None
    blank = ThompsonSampling(model, backend, seed=rng, min_admissible=least).without_history(0)
    read = blank.read_model
    if context is not None and not read.inputs:
        raise ValueError("context= is for a model with inputs, and this one has none")
    visitors, arms = model_visitors(read, context), np.tile(np.arange(read.arms), pulls)

    truths = prior_points(read, simulations, max(5000, 20 * simulations), rng)
    true_scalars, data = read.value_rows(truths), _data(read, truths, arms, visitors, rng)

    ranks = np.empty((simulations, true_scalars.shape[1] + 1))
    with (
        progress_bar("Calibrating", simulations, progress) as advance,
        sampling_warnings() as doubts,
    ):
        for i, (inputs, outcomes) in enumerate(data):
            agent = blank.with_backend(backend, seed=rng)
            shown = agent.inputs.frame(inputs) if agent.inputs else None
            agent.update(agent.arms[arms], outcomes, context=shown)
            tree = agent.posterior(draws=draws * thin, chains=1)
            scalars = np.vstack([true_scalars[i], scalar_draws(tree, read.names)[:, 0, ::thin].T])
            values = np.vstack([scalars.T, _misfit(read, scalars, arms, inputs, outcomes)])
            # Spreading a rank over its ties and its cell makes it exactly uniform.
            below, level_with = (values < values[:, :1]).sum(1), (values == values[:, :1]).sum(1)
            ranks[i] = (below + level_with * rng.random(len(values))) / values.shape[1]
            advance(1)

    if doubts:
        message = f"{len(doubts)} warnings in {simulations} simulations; the first: {doubts[0]}"
        warnings.warn(message, SamplingWarning, stacklevel=2)
    labels = pd.Index([*scalar_labels(tree, read.names), MISFIT], name="quantity")
    p_values = array_stats.uniformity_test(ranks.T)[0]
    columns = {
        "mean_rank": ranks.mean(axis=0),
        "coverage_90": (np.abs(ranks - 0.5) < 0.45).mean(axis=0),
        "p_value": p_values,
        "passed": p_values >= level / len(labels),
    }
    table = pd.DataFrame(columns, index=labels)
    return Calibration(pd.DataFrame(ranks, columns=labels), table, blank.backend.name, level)


def _misfit(
    read: ReadModel, values: Floats, arms: Ints, inputs: Floats, outcomes: dict[str, Floats]
) -> Floats:
    """How far each row of parameters is from explaining the data."""
    if len(outcomes) == 1:
        means = read.means(read.row_scores(read.from_value_rows(values), arms, inputs))
        return np.asarray(np.sum((means - next(iter(outcomes.values()))[:, None]) ** 2, axis=0))
    misfit = np.zeros(len(values))
    for name, part in read.by_outcome.items():
        assert part.row_functions is not None
        rows = arms, part.with_parents(inputs, outcomes), outcomes[name]
        misfit -= part.row_functions.log_density(values, *rows).sum(axis=0)
    return misfit


def _data(
    read: ReadModel, truths: Floats, arms: Ints, visitors: VisitorSource, rng: Generator
) -> Iterator[tuple[Floats, dict[str, Floats]]]:
    """For each truth, the encoded inputs and the outcomes of these pulls."""
    if read.inputs is None:
        rewards = read.draw_rewards(truths.repeat(len(arms) // read.arms, axis=0), rng)
        for row in rewards.reshape(len(truths), -1):
            yield np.empty((len(arms), 0)), {"reward": row}
        return
    for truth in truths:
        inputs = read.inputs.encode(draw_visitors(visitors, len(arms), rng))
        yield inputs, read.draw_outcomes(truth, arms, inputs, rng)
