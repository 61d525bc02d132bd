"""NUTS through nutpie, compiled once per model."""

import dataclasses
import time
import warnings
from typing import Any, NamedTuple

import numpy as np
from numpy.random import Generator

from pmbandit import checks
from pmbandit.backends.base import Chains, Live, SampleBackend, State
from pmbandit.backends.modes import can_hide_modes, initial_point
from pmbandit.errors import SamplingWarning, UnsupportedModel
from pmbandit.history import Statistics
from pmbandit.models.graphs import COMPILING
from pmbandit.models.reader import ReadModel
from pmbandit.models.row_likelihood import RowLikelihood
from pmbandit.numerics.jit import Floats
from pmbandit.numerics.threads import thread_count

_STATS = {  # from PyMC's name to nutpie's
    "diverging": "diverging",
    "energy": "energy",
    "lp": "logp",
    "n_steps": "n_steps",
    "step_size": "step_size",
    "tree_depth": "depth",
    "acceptance_rate": "mean_tree_accept",
}
_FAR_DATA = "see that the prior allows values near the data, and that the model is differentiable"
_CAUTIOUS, _THINNING = (0.95, 0.99), 25
WORST_R_HAT, _MOST_DIVERGENT = 1.05, 0.001
_PILOT_CHAINS, _PILOT_DRAWS, _WORST_PILOT_R_HAT, _AGREED = 16, 100, 1.5, 1.1
_HASTY = {"tune": 70, "maxdepth": 5}


class _Search(NamedTuple):
    """What short chains found."""

    starts: Floats
    """Unconstrained values in the modes that matter."""
    r_hat: float
    """That of the chains in those modes."""
    one_mode: bool


class _Compiled:
    """nutpie's compiled model, which can start from any rows of unconstrained values."""

    def __init__(self, model: ReadModel) -> None:
        import nutpie

        from pmbandit.models.density import kernel_term

        conditioned = model.conditioned(model.no_data(), kernel_term)
        # nutpie takes only text and whole numbers as labels, and the raw trace needs none.
        conditioned.coords.update(dict.fromkeys(conditioned.coords))
        self.model = model
        with COMPILING:
            self.compiled = nutpie.compile_pymc_model(conditioned, var_names=model.names)
        where = model.prior.free.unpack(np.arange(model.prior.free.size, dtype=float)[None])
        self.order = np.hstack([where[x.name].ravel() for x in conditioned.value_vars]).astype(int)

    def sample(
        self, statistics: Statistics, starts: Floats | None, rng: Generator, **settings: Any
    ) -> Chains:
        """Chains from rows of ``starts`` picked at random, or else from near the initial point."""
        import nutpie
        import pyarrow

        model, draws, chains = self.model, settings["draws"], settings["chains"]
        data = {
            model.likelihood.data_name(k): v for k, v in model.likelihood.data(statistics).items()
        }
        used = {x.name for x in self.compiled.shared_var_keys}  # A model may ignore an input.
        compiled = self.compiled.with_data(**{k: v for k, v in data.items() if k in used})
        if starts is not None:  # nutpie asks again, with a new seed, where the density is zero
            rows = starts.take(self.order, axis=1)
            compiled = dataclasses.replace(
                compiled, initial_point_func=lambda seed: rows[seed % len(rows)].copy()
            )
        sampler = nutpie.sample(
            compiled,
            **settings,
            cores=min(chains, thread_count()),
            seed=int(rng.integers(2**63)),
            adaptation="low_rank",
            return_raw_trace=True,  # building its DataTree would take as long as sampling
            progress_bar=False,
            blocking=False,  # a blocking call would answer Ctrl-C with half a trace
        )
        started = time.perf_counter()
        try:
            trace = sampler.wait()
        except BaseException as error:  # a panic in nutpie's Rust is not an Exception
            sampler.cancel()
            if not isinstance(error, RuntimeError) and type(error).__name__ != "PanicException":
                raise
            # The other chains cannot be joined, and would crash Python if it exited under them.
            time.sleep(min(0.1 + chains * (time.perf_counter() - started), 5))
            flat = model.prior.flat
            cause = f"give {flat[0]!r} a proper prior" if flat else _FAR_DATA
            raise UnsupportedModel(
                f"nuts could not follow the density ({str(error).splitlines()[0]}); {cause}"
            ) from None
        of_values, of_stats = trace.get_arrow_trace()

        def kept(batches: list[Any], name: str) -> Any:
            """The last draws of each chain; the batches begin with the tuning steps."""
            columns = [pyarrow.array(batch.column(name))[-draws:] for batch in batches]
            flat = (x.flatten() if hasattr(x, "flatten") else x for x in columns)
            return np.stack([x.to_numpy(zero_copy_only=False) for x in flat])

        values = (kept(of_values, name).reshape(chains * draws, -1) for name in model.names)
        points = model.from_value_rows(model.prior.layout.pack(values))
        stats = {ours: kept(of_stats, theirs) for ours, theirs in _STATS.items()}
        return Chains(points.reshape(chains, draws, -1), stats)

    def search(self, statistics: Statistics, rng: Generator, **settings: Any) -> _Search:
        """Hasty chains are enough if they all agree; else the search is repeated with care."""
        hasty = self._search(statistics, rng, **settings | _HASTY)
        return hasty if hasty.one_mode else self._search(statistics, rng, **settings)

    def _search(self, statistics: Statistics, rng: Generator, **settings: Any) -> _Search:
        """Short chains from all over the prior.

        They also begin at every distance from the initial point, because a hard constraint may
        hold only very near it.
        """
        model, prior = self.model, self.model.prior
        drawn = prior.unconstrain(prior.forward_draws(256, rng))
        near = 10 ** rng.uniform(-3, 1, (len(drawn), 1)) * rng.uniform(-1, 1, drawn.shape)
        starts = np.vstack([initial_point(model) + near, drawn[np.isfinite(drawn).all(axis=1)]])
        size = {"draws": _PILOT_DRAWS, "chains": _PILOT_CHAINS}
        pilot = self.sample(statistics, starts, rng, **size, **settings)
        free = prior.unconstrain(model.value_rows(np.vstack(list(pilot.points))))
        free = free.reshape(_PILOT_CHAINS, _PILOT_DRAWS, -1)
        # A mode's mass is about its height times its width, give or take the margin.
        log_mass = pilot.stats["lp"].mean(axis=1) + np.log(free.std(axis=1) + 1e-300).sum(axis=1)
        log_mass = np.nan_to_num(log_mass, nan=-np.inf)
        matters = log_mass >= log_mass.max() - 10 - np.sqrt(model.size)
        r_hat = scores_r_hat(model, pilot.points[matters])
        one_mode = bool(matters.all() and r_hat < _AGREED)
        return _Search(np.vstack(list(free[matters])), r_hat, one_mode)


def _r_hat(points: Floats) -> float:
    """The worst split R-hat of an array of shape (chain, draw, scalar)."""
    from arviz_stats.base import array_stats

    # Some scalars are constant by construction, as in a correlation matrix.
    varies = np.ptp(points, axis=(0, 1)) > 1e-14 * np.abs(points).max(axis=(0, 1))
    if points.shape[1] < 100 or not varies.any():  # on fewer draws it is noise
        return 1.0
    points, half = points[..., varies], points.shape[1] // 2
    if len(points) == 1:
        points = points[0, -2 * half :].reshape(2, half, -1)
    with np.errstate(all="ignore"):  # chains that never move
        r_hat = array_stats.rhat(points, method="split", chain_axis=0, draw_axis=1)
    return float(np.nan_to_num(r_hat, nan=np.inf).max())


def scores_r_hat(model: ReadModel, points: Floats) -> float:
    """The worst R-hat of the arms' mean rewards, by ranks, which heavy tails do not upset."""
    from scipy.stats import rankdata

    draws = np.vstack(list(points))
    scores = model.defined_scores(draws)
    first = next(iter(model.by_outcome.values())).likelihood
    if isinstance(first, RowLikelihood):  # One visitor may not show a slope.
        others = (model.scores(draws, row) for row in first.probe_rows(2)[1])
        scores = np.vstack([scores, *(x for x in others if not np.isnan(x).any())])
    ranks = rankdata(scores, axis=1)
    return _r_hat(ranks.T.reshape(*points.shape[:2], -1))


def fault_of(report: State) -> str:
    """What is wrong with the chains of a report, and what may help; empty if they are sound."""
    divergent, r_hat = float(report["divergent"]), float(report["r_hat"])
    if divergent <= _MOST_DIVERGENT and not r_hat > WORST_R_HAT:
        return ""
    return (
        f"NUTS may be biased here: {divergent:.1%} of its draws diverged and the worst R-hat is "
        f"{r_hat:.2f}. Write scaled effects non-centred (theta = scale * z with z ~ Normal(0, 1)), "
        "narrow very wide priors, or try backend=pmb.backends.NUTS(tune=1000) or 'smc'."
    )


class NUTS(SampleBackend):
    """The No-U-Turn sampler, refitted whenever a decision follows new data.

    Where the posterior may have several modes, short chains look for them first. A fit that
    diverges or mixes poorly is repeated with smaller steps, which later fits keep. If that does
    not help, a ``SamplingWarning`` says so, once.

    Parameters
    ----------
    draws
        The size of the sample on which decisions rest, over two chains.
    tune
        Tuning steps per chain.
    target_accept
        The acceptance rate to tune for at first.

    Examples
    --------
    >>> NUTS(draws=2000)
    NUTS(draws=2000, tune=300, target_accept=0.8)
    """

    name = "nuts"

    def __init__(self, draws: int = 5000, tune: int = 300, target_accept: float = 0.8) -> None:
        self.draws = checks.whole("draws", draws, 2)
        self.tune = checks.whole("tune", tune, 20)
        self.target_accept = checks.number("target_accept", target_accept, above=0, below=1)

    def start(self, model: ReadModel, rng: Generator) -> State:
        return {"target_accept": np.array(self.target_accept), "warned": np.array(False)}

    def tuned(
        self,
        model: ReadModel,
        statistics: Statistics,
        state: State,
        draws: int,
        chains: int,
        rng: Generator,
        starts: Floats | None = None,
    ) -> tuple[Chains, State]:
        """The first sound chains at ever smaller steps, or else the last, with their report.

        ``starts`` are unconstrained values in the only mode, which spare the search for others.
        """
        checks.sample_fits(draws * chains, model.size, "NUTS(draws=...)")
        compiled = model.once("nuts", lambda: _Compiled(model))
        first, between_modes, one_mode = float(state["target_accept"]), 1.0, True
        for target in [first, *(x for x in _CAUTIOUS if x > first)]:
            tune = self.tune if target == self.target_accept else 2 * self.tune
            settings = {"tune": tune, "target_accept": target}
            if can_hide_modes(model) and (starts is None or between_modes > _WORST_PILOT_R_HAT):
                starts, between_modes, one_mode = compiled.search(statistics, rng, **settings)
            sample = compiled.sample(
                statistics, starts, rng, draws=draws, chains=chains, **settings
            )
            # Paths that all end at a hard constraint need more draws; smaller steps make it worse.
            if hits_walls := sample.stats["diverging"].mean() > 0.9:
                size = {"draws": _THINNING * draws, "chains": chains}
                points, stats, _ = compiled.sample(statistics, starts, rng, **size, **settings)
                sample = Chains(
                    points[:, ::_THINNING], {k: stats[k][:, ::_THINNING] for k in stats}
                )
            r_hat = _r_hat(sample.points)
            if between_modes > _WORST_PILOT_R_HAT:  # the long chains may agree by chance
                r_hat = max(r_hat, between_modes)
            divergent = sample.stats["diverging"].mean()
            figures = {"target_accept": target, "divergent": divergent, "r_hat": r_hat}
            report = {k: np.array(x) for k, x in (*figures.items(), ("one_mode", one_mode))}
            if hits_walls or not fault_of(report):
                break
        return sample, report

    def update(
        self, model: ReadModel, state: State, statistics: Statistics, rng: Generator
    ) -> State:
        sample, report = self.tuned(model, statistics, state, self.draws // 2, 2, rng)
        warned = np.array(bool(state["warned"]) or _warn(report))
        return {**report, "warned": warned, "points": sample.points.reshape(-1, model.size)}

    def chains(
        self,
        model: ReadModel,
        statistics: Statistics,
        live: Live,
        draws: int,
        chains: int,
        rng: Generator,
    ) -> Chains:
        sample, report = self.tuned(model, statistics, self.start(model, rng), draws, chains, rng)
        _warn(report)
        return sample

    def diagnostics(self, model: ReadModel, state: State) -> dict[str, Any]:
        figures = {name: float(state[name]) for name in ("divergent", "r_hat", "target_accept")}
        return {"draws": len(state["points"]), **figures}


def _warn(report: State) -> bool:
    """Warn of a fault, and say whether there was one."""
    if fault := fault_of(report):
        message = f"{fault} agent.diagnostics() follows both figures from now on."
        warnings.warn(message, SamplingWarning, stacklevel=2)
    return bool(fault)
