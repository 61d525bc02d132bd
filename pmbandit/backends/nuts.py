"""NUTS through nutpie, compiled once per model."""

import time
import warnings
from typing import Any

import numpy as np
from numpy.random import Generator

from pmbandit import checks
from pmbandit.backends.base import Chains, Live, SampleBackend, State
from pmbandit.errors import SamplingWarning, UnsupportedModel
from pmbandit.history import Statistics
from pmbandit.models.reader import ReadModel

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
_CAUTIOUS = (0.95, 0.99)
_WORST_R_HAT, _MOST_DIVERGENT = 1.05, 0.001


def _compile(model: ReadModel) -> Any:
    import nutpie

    from pmbandit.models.density import kernel_term

    conditioned = model.conditioned(Statistics.empty(model.arms), kernel_term)
    return nutpie.compile_pymc_model(conditioned, var_names=model.names)


def _health(chains: Chains) -> tuple[float, float]:
    """The share of divergent draws, and the worst split R-hat."""
    from arviz_stats.base import array_stats

    n_chains, draws = chains.points.shape[:2]
    r_hat = 1.0
    if draws >= 100:  # on fewer it is noise
        halves = (
            chains.points
            if n_chains > 1
            else chains.points[0, draws % 2 :].reshape(2, draws // 2, -1)
        )
        r_hat = float(np.max(array_stats.rhat(halves, method="split", chain_axis=0, draw_axis=1)))
    return float(chains.stats["diverging"].mean()), r_hat


def _warn(divergent: float, r_hat: float) -> None:
    warnings.warn(
        f"NUTS may be biased here: {divergent:.1%} of its draws diverged and the worst R-hat is "
        f"{r_hat:.2f}. Write scaled effects non-centred (theta = scale * z with z ~ Normal(0, 1)), "
        "narrow very wide priors, or try backend=pmb.backends.NUTS(tune=1000) or 'smc'. "
        "agent.diagnostics() follows both figures from now on.",
        SamplingWarning,
        stacklevel=2,
    )


class NUTS(SampleBackend):
    """The No-U-Turn sampler, refitted whenever a decision follows new data.

    A fit that diverges or mixes poorly is repeated with smaller steps, which later fits keep. If
    that does not help, a ``SamplingWarning`` says so, once.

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

    def _sample(
        self,
        model: ReadModel,
        statistics: Statistics,
        draws: int,
        chains: int,
        target: float,
        rng: Generator,
    ) -> Chains:
        import nutpie
        import pyarrow

        data = {f"reward_{k}": v for k, v in model.likelihood.data(statistics).items()}
        sampler = nutpie.sample(
            model.once("nuts", lambda: _compile(model)).with_data(**data),
            draws=draws,
            tune=self.tune if target == self.target_accept else 2 * self.tune,
            chains=chains,
            seed=int(rng.integers(2**63)),
            target_accept=target,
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
            columns = (pyarrow.array(batch.column(name))[-draws:] for batch in batches)
            flat = (
                column.flatten() if hasattr(column, "flatten") else column for column in columns
            )
            return np.stack([column.to_numpy(zero_copy_only=False) for column in flat])

        values = (kept(of_values, name).reshape(chains * draws, -1) for name in model.names)
        points = model.from_value_rows(model.prior.layout.pack(values))
        stats = {ours: kept(of_stats, theirs) for ours, theirs in _STATS.items()}
        return Chains(points.reshape(chains, draws, -1), stats)

    def _tuned(
        self,
        model: ReadModel,
        statistics: Statistics,
        state: State,
        draws: int,
        chains: int,
        rng: Generator,
    ) -> tuple[Chains, dict[str, Any]]:
        first, warned = float(state["target_accept"]), bool(state["warned"])
        for target in [first, *(x for x in _CAUTIOUS if x > first)]:
            sample = self._sample(model, statistics, draws, chains, target, rng)
            divergent, r_hat = _health(sample)
            if divergent <= _MOST_DIVERGENT and r_hat <= _WORST_R_HAT:
                break
        else:
            if not warned:
                _warn(divergent, r_hat)
            warned = True
        report = {"target_accept": target, "divergent": divergent, "r_hat": r_hat, "warned": warned}
        return sample, {name: np.array(value) for name, value in report.items()}

    def update(
        self, model: ReadModel, state: State, statistics: Statistics, rng: Generator
    ) -> State:
        sample, report = self._tuned(model, statistics, state, self.draws // 2, 2, rng)
        return {**report, "points": sample.points.reshape(-1, model.size)}

    def chains(
        self,
        model: ReadModel,
        statistics: Statistics,
        live: Live,
        draws: int,
        chains: int,
        rng: Generator,
    ) -> Chains:
        return self._tuned(model, statistics, self.start(model, rng), draws, chains, rng)[0]

    def diagnostics(self, model: ReadModel, state: State) -> dict[str, Any]:
        figures = {name: float(state[name]) for name in ("divergent", "r_hat", "target_accept")}
        return {"draws": len(state["points"]), **figures}
