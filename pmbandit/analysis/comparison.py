"""Several backends on one posterior, side by side."""

from collections.abc import Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from html import escape
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr
from numpy.random import Generator
from numpy.typing import NDArray

from pmbandit import checks
from pmbandit.agents.averaging import visitors_seen
from pmbandit.agents.bayesian import BayesianAgent
from pmbandit.analysis import COMPARED, EXACT, PLAIN_GIBBS
from pmbandit.analysis.measure import Choice, measure, sample
from pmbandit.backends import Backend, Gibbs, resolve
from pmbandit.display import as_text, titled_html
from pmbandit.errors import (
    SampleCollapsed,
    SamplingBudgetExceeded,
    UnsupportedModel,
)
from pmbandit.inputs import Context
from pmbandit.numerics.jit import Floats
from pmbandit.numerics.samples import win_shares
from pmbandit.plots.chains import plot_chains
from pmbandit.plots.scalars import scalar_draws, scalar_labels
from pmbandit.progress import progress_bar

_REFUSALS = UnsupportedModel, SamplingBudgetExceeded, SampleCollapsed
_MOST_LATENTS = 5e8  # in a Gibbs row that nobody asked for: a few seconds
_MOST_VISITORS = 20
_FORMATS = {
    "seconds": ".3g",
    "compile_seconds": ".1f",
    "ess_bulk": ",.0f",
    "ess_tail": ",.0f",
    "ess_per_draw": ".2g",
    "ess_per_second": ",.0f",
    "r_hat": ".3f",
    "mean_error": ".3f",
    "prob_best_error": ".3f",
}


@dataclass(frozen=True, repr=False, eq=False)
class Comparison:
    """The result of ``compare_backends``. It prints as a table, also in a notebook.

    Parameters
    ----------
    table
        A row per backend. ``ess_bulk``, ``ess_tail``, ``ess_per_draw``, ``ess_per_second`` and
        ``r_hat`` are each for the worst parameter, and ``worst`` names the one with the least bulk
        ESS. ``mean_error`` is the largest distance of a parameter's mean from that of the exact
        draws, in posterior sds, and ``prob_best_error`` that of an arm's P(best), for any of the
        visitors. ``note`` holds a refusal, a warning or "approximate".
    posteriors
        The draws of each backend that gave some.
    exact
        Separate draws of ``conjugate`` or ``sun``, if one of them serves the model.

    Examples
    --------
    >>> import pmbandit as pmb
    >>> agent = pmb.ThompsonSampling(pmb.models.bernoulli(["a", "b"]), seed=1)
    >>> agent.update(["a", "b"], [12, 15], trials=100)
    >>> comparison = pmb.compare_backends(agent, ["conjugate"], draws=200, seed=1)
    >>> comparison.table.index.tolist()
    ['conjugate']
    """

    table: pd.DataFrame
    posteriors: dict[str, xr.DataTree]
    exact: xr.DataTree | None

    def plot(self, parameter: str | None = None, ax: Any = None) -> NDArray[Any]:
        """Traces, autocorrelations, ranks and marginals, with a row per backend.

        Parameters
        ----------
        parameter : str, optional
            A scalar of the posterior, such as ``"theta[0]"`` or ``"mean_reward[red]"``. By default
            the one that mixed worst.
        ax : array of Axes, optional
            Four axes for each of ``posteriors``.

        Returns
        -------
        array of Axes
            Four for each backend.

        Examples
        --------
        >>> import pmbandit as pmb
        >>> agent = pmb.ThompsonSampling(pmb.models.bernoulli(["a", "b"]), seed=1)
        >>> agent.update(["a", "b"], [12, 15], trials=100)
        >>> comparison = pmb.compare_backends(agent, ["conjugate"], draws=200, seed=1)
        >>> comparison.plot().shape
        (1, 4)
        """
        if not self.posteriors:
            raise ValueError("no backend gave draws to plot; table['note'] says why")
        if parameter is None:
            parameter = str(self.table.sort_values("ess_bulk")["worst"].iloc[0])
        first = next(iter(self.posteriors.values()))
        places = {
            label: (name, at)
            for name in map(str, first["posterior"].data_vars)
            for at, label in enumerate(scalar_labels(first, [name]))
        }
        if parameter not in places:
            some = ", ".join(map(repr, list(places)[:8]))
            raise ValueError(f"parameter must name one scalar, such as {some}, not {parameter!r}")
        name, at = places[parameter]
        draws = {row: scalar_draws(tree, [name])[at] for row, tree in self.posteriors.items()}
        exact = None if self.exact is None else scalar_draws(self.exact, [name])[at]
        return plot_chains(draws, parameter, exact, ax)

    def formatted(self) -> tuple[pd.DataFrame, list[str]]:
        """The table's numbers as rounded text, and a line for each different note."""
        columns = {name: as_text(self.table[name], form) for name, form in _FORMATS.items()}
        alike: dict[str, list[str]] = {}
        for row, note in self.table["note"].items():
            subject, _, rest = note.partition(" ")
            is_own = rest and str(row).startswith(subject)
            alike.setdefault(f"each {rest}" if is_own else note, []).append(str(row))
        notes = [
            f"{', '.join(rows)}: {shared if rows[1:] else self.table['note'][rows[0]]}"
            for shared, rows in alike.items()
            if shared
        ]
        return pd.DataFrame(columns, self.table.index.rename(None)), notes

    def __repr__(self) -> str:
        text, notes = self.formatted()
        return "\n".join([text.to_string(), *notes])

    def _repr_html_(self) -> str:
        text, notes = self.formatted()
        items = "".join(f"<li>{escape(note)}</li>" for note in notes)
        return titled_html("Backends", f"{text.to_html()}<ul>{items}</ul>")


def compare_backends(
    agent: BayesianAgent,
    backends: Iterable[Choice] | Mapping[str, Choice] | None = None,
    draws: int = 1000,
    chains: int = 4,
    seed: checks.Seed = None,
    *,
    context: Context = None,
    progress: bool = True,
) -> Comparison:
    """Sample an agent's posterior with several backends, and tabulate speed and quality.

    ESS and R-hat are ArviZ's. They cannot see duplicates among shuffled particles, so the ESS of
    SMC is also held to what the spread between 24 independent runs implies. The errors are
    measured against separate exact draws, so the row of an exact backend shows how large chance
    alone makes them. The agent is not changed.

    Parameters
    ----------
    agent
        Holds the model and the data.
    backends
        Names or objects, or a mapping from row names to those. By default the built-in backends
        but ``drift`` and ``sparse``; ``"gibbs-plain"``, which is ``Gibbs(expand=False)``; and the
        agent's own. One that cannot serve gets a row with the reason, as does a default Gibbs row
        of more than a few seconds.
    draws, chains
        As in ``agent.posterior``.
    seed
        An int or a ``numpy.random.Generator``.
    context
        For a model with inputs, the visitors whose P(best) is compared; by default those seen so
        far. Of more than 20, that many are taken, evenly spaced.
    progress
        Whether to show a progress bar.

    Returns
    -------
    Comparison
        The table, and the draws behind it.

    Examples
    --------
    >>> import pmbandit as pmb
    >>> agent = pmb.ThompsonSampling(pmb.models.probit(2, sigma=1), seed=1)
    >>> agent.update([0, 1], [1, 3], trials=[300, 300])
    >>> plain = pmb.backends.Gibbs(expand=False)
    >>> table = pmb.compare_backends(agent, {"exact": "sun", "plain": plain}, seed=1).table
    >>> (table["ess_per_draw"] > 0.5).to_dict()
    {'exact': True, 'plain': False}
    """
    if not isinstance(agent, BayesianAgent):
        raise TypeError(f"agent must be a Bayesian agent, not {type(agent).__name__}")
    draws, chains = checks.whole("draws", draws, 4), checks.whole("chains", chains)
    choices, rng = _named(agent, backends), checks.generator(seed)
    visitors = _visitors(agent, context)
    rows: dict[str, dict[str, Any]] = {}
    posteriors = {}
    with progress_bar("Comparing backends", len(choices) + 1, progress) as advance:
        for name, choice in choices.items():
            try:
                if backends is None:
                    _refuse_long_gibbs(agent, choice, draws, chains)
                posteriors[name], rows[name] = measure(agent, choice, draws, chains, rng)
            except _REFUSALS as refusal:
                rows[name] = {"note": str(refusal)}
            advance(1)
        refused = [choices[name] for name in choices if name not in posteriors]
        exact = _exact_draws(agent, refused, draws, chains, rng) if posteriors else None
    if exact is not None:
        names = agent.read_model.names
        truth, best = scalar_draws(exact, names), _prob_best(agent, exact, visitors)
        sds = truth.std(axis=(1, 2))
        for name, tree in posteriors.items():
            gaps = scalar_draws(tree, names).mean(axis=(1, 2)) - truth.mean(axis=(1, 2))
            rows[name]["mean_error"] = np.max(np.abs(gaps) / np.where(sds > 0, sds, 1.0))
            rows[name]["prob_best_error"] = np.abs(_prob_best(agent, tree, visitors) - best).max()
    index = pd.Index(list(rows), name="backend")
    table = pd.DataFrame(list(rows.values()), index, [*_FORMATS, "worst", "note"])
    return Comparison(table.astype(dict.fromkeys(_FORMATS, float)), posteriors, exact)


def _named(
    agent: BayesianAgent, backends: Iterable[Choice] | Mapping[str, Choice] | None
) -> dict[str, Choice]:
    """The backends by row name, with a mistyped one refused before any has run."""
    if backends is None:
        every = _named(agent, COMPARED)
        if repr(agent.backend) not in (repr(resolve(b)) for b in every.values()):
            every[f"{agent.backend.name} (the agent's)"] = agent.backend
        return every
    if isinstance(backends, str | Backend):
        backends = [backends]
    if not isinstance(backends, Iterable):
        raise TypeError(f"backends must be a list or a mapping, not {backends!r}")
    named: dict[str, Choice] = {}
    given = backends.items() if isinstance(backends, Mapping) else ((None, b) for b in backends)
    for row, choice in given:
        stem = str(getattr(choice, "name", choice) if row is None else row)
        if choice == PLAIN_GIBBS:
            choice = Gibbs(expand=False)
        resolve(choice)
        name, copies = stem, 1
        while name in named:
            copies += 1
            name = f"{stem} ({copies})"
        named[name] = choice
    if not named:
        raise ValueError("backends is empty: name at least one, or pass None for all")
    return named


def _refuse_long_gibbs(agent: BayesianAgent, choice: Choice, draws: int, chains: int) -> None:
    """Gibbs alone costs more with more data, and would hold up the other rows for minutes."""
    if isinstance(backend := resolve(choice), Gibbs):
        agent.with_backend(backend, seed=0)  # a model that it cannot serve is the better reason
        latents = agent.statistics.pulls.sum() * chains * (backend.burn_in + draws)
        if latents > _MOST_LATENTS:
            raise SamplingBudgetExceeded(
                f"gibbs would draw {latents:,.0f} latent normals, more than a few seconds' work; "
                "name it among the backends to run it anyway"
            )


def _exact_draws(
    agent: BayesianAgent, refused: list[Choice], draws: int, chains: int, rng: Generator
) -> xr.DataTree | None:
    for name in EXACT:
        if name not in refused:
            with suppress(*_REFUSALS):
                return sample(agent, name, draws, chains, rng)[0]
    return None


def _visitors(agent: BayesianAgent, context: Context) -> list[Floats | None]:
    """The encoded rows at which P(best) is compared, or just None in the short form."""
    if context is not None and not agent.inputs:
        raise ValueError("context= is for a model with inputs, and this one has none")
    if agent.read_model.inputs is None:
        return [None]
    if context is None:
        rows = visitors_seen(agent.read_model, agent.row_statistics)[0]
    else:
        rows = agent.inputs.encode(context, deciding=True)
    if not len(rows):
        raise ValueError("context has no visitors")
    return list(rows[np.linspace(0, len(rows) - 1, min(len(rows), _MOST_VISITORS)).astype(int)])


def _prob_best(agent: BayesianAgent, tree: xr.DataTree, visitors: list[Floats | None]) -> Floats:
    """Each arm's share of wins. Mean rewards would tie where Φ rounds to 0 or 1; scores do not."""
    read = agent.read_model
    arrays = {name: np.asarray(tree["posterior"][name]) for name in read.names}
    points = read.points({k: x.reshape(-1, *x.shape[2:]) for k, x in arrays.items()})
    weights, mask = np.ones(len(points)), np.ones(read.arms, bool)
    scores = (np.ascontiguousarray(read.scores(points, row)) for row in visitors)
    return np.array([win_shares(each, weights, mask) for each in scores])
