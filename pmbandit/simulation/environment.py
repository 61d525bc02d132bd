"""What the agents face in a simulation."""

import math
from collections.abc import Callable, Hashable, Mapping
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
import pandas as pd
from numpy.random import Generator
from numpy.typing import ArrayLike

from pmbandit import checks, families
from pmbandit.arms import PerArm, match_arms, per_label
from pmbandit.numerics import tally
from pmbandit.numerics.divergence import divergence
from pmbandit.numerics.jit import Floats, Ints
from pmbandit.simulation.population import LabelledTable, Population, VisitorSource
from pmbandit.simulation.timing import Delay, Drift, checked_drift, shifts

if TYPE_CHECKING:
    import pymc as pm

type Clients = int | ArrayLike | Callable[[Generator], ArrayLike] | None


class Truth(NamedTuple):
    """Arrays with a row per run and a column per arm."""

    means: Floats
    sigmas: Floats
    values: Floats
    """What regret is counted in: the means, or a model's own ``mean_reward``."""


@dataclass(frozen=True)
class PoissonClients:
    """A random number of clients per round, for ``Environment(clients=)``.

    Parameters
    ----------
    mean
        That of the Poisson part: one number, or one for each arm.
    least
        The clients who always come.

    Examples
    --------
    >>> import pmbandit as pmb
    >>> bed = pmb.Environment([0.1, 0.3], clients=pmb.beds.PoissonClients(4))
    """

    mean: float | tuple[float, ...]
    least: int = 1

    def __call__(self, rng: Generator, size: tuple[int, int] | None = None) -> Ints:
        return np.asarray(self.least + rng.poisson(self.mean, size))


class Environment:
    """Arms with true mean rewards. For visitors who differ, see ``from_table`` and ``from_model``.

    Parameters
    ----------
    means
        One vector, one row per run, or a function of a generator that gives a run's vector. A
        Series or a DataFrame's columns are matched by label, an array by the agents' order.
    family
        ``"bernoulli"``, ``"poisson"``, ``"exponential"`` or ``"gaussian"``.
    sigma
        The standard deviation of Gaussian rewards, for all arms or for each.
    clients
        How many rewards a played arm gives per round: a number, one per arm, or a function of a
        generator that gives either, called for each round. By default 1.
    thresholds
        What a client of each arm costs, for ``Profitable`` agents. By default their own.
    cap
        Rewards above this are cut to it, for policies that need a bound. Regret ignores the cut.
    drift
        What is added to the means in each round: a sequence, or a function of the round, counted
        from 0. Each value is one number, or one per arm. A function of ``(round, rng)`` may be
        random. Regret is against each round's best arm.
    delay
        How many rounds late a reward is: the mean of a geometric law, or a function of
        ``(n, rng)`` that gives n delays. A late reward is booked on the round of its pull. Until
        then a maximised conversion or count stands as 0, and any other reward is left out.

    Examples
    --------
    >>> round(Environment([0.58, 0.4, 0.3, 0.2, 0.1]).lower_bound(1000), 1)
    46.3
    """

    def __init__(
        self,
        means: ArrayLike | Mapping[Any, float] | Callable[[Generator], ArrayLike] | Population,
        family: str = "bernoulli",
        *,
        sigma: PerArm = 1,
        clients: Clients = None,
        thresholds: PerArm | None = None,
        cap: float | None = None,
        drift: Drift = None,
        delay: Delay = None,
    ) -> None:
        self.population = population = means if isinstance(means, Population) else None
        if population is not None and clients is not None:
            raise TypeError("each visitor is one client: use batch= in simulate, not clients=")
        self.family = families.family_named(family) if population is None else population.family
        self.means: Any = pd.Series(means) if isinstance(means, Mapping) else means
        self.sigma, self.thresholds = sigma, thresholds
        self.clients = 1 if clients is None else clients
        self.cap = math.inf if cap is None else checks.number("cap", cap, above=0)
        self.drift = checked_drift(drift)
        self.delay = (
            delay if delay is None or callable(delay) else checks.number("delay", delay, least=0)
        )
        self.is_timed = self.drift is not None or bool(self.delay)
        if self.is_timed and (population is not None or hasattr(means, "draw_runs")):
            raise TypeError("drift and delay act on plain means: use Environment(means, drift=...)")
        if not isinstance(self.means, Population) and not callable(self.means):
            self._check_means(checks.finite("means", self.means))
        if not callable(self.clients):
            _whole_clients(self.clients)

    @classmethod
    def from_table(cls, table: pd.DataFrame, label: Hashable, **options: Any) -> "Environment":
        """A classification table as a bandit: each class is an arm, which pays 1 for its rows.

        Each run shows the rows in an order of its own, each at most once. Regret is the number
        of rows that were given a wrong class.

        Parameters
        ----------
        table
            A row per visitor. Agents take their inputs from its other columns.
        label
            The column with the classes, which no agent sees.
        **options
            ``thresholds``, as in ``Environment``.

        Returns
        -------
        Environment
            The bed, for ``simulate``.

        Examples
        --------
        >>> import pmbandit as pmb
        >>> table = pd.DataFrame({"x": np.linspace(-1, 1, 200)})
        >>> table["side"] = np.where(table["x"] < 0, "left", "right")
        >>> agents = {"LinUCB": pmb.LinUCB(["left", "right"], ["x"])}
        >>> result = pmb.simulate(agents, Environment.from_table(table, "side"), 200, seed=1)
        >>> result["regret"].max().item() < 20
        True
        """
        if unknown := options.keys() - {"thresholds"}:
            raise TypeError(f"a table pays each visitor 0 or 1, so it takes no {min(unknown)}=")
        return cls(LabelledTable(table, label), **options)

    @classmethod
    def from_model(
        cls,
        model: "pm.Model",
        truth: Any = None,
        context: VisitorSource | None = None,
        *,
        observe: Callable[[pd.DataFrame], pd.DataFrame] | None = None,
        **options: Any,
    ) -> "Environment":
        """Draw the rewards from a PyMC model, under any likelihood and for any number of outcomes.

        Of several outcomes, each agent is told those that it has, by name. Under the constraint
        ``admissible``, regret is the shortfall from the best arm that truly meets it.

        Parameters
        ----------
        model
            A model that an agent could take.
        truth
            A value for each parameter, by name; or a posterior, as ``pm.sample`` and
            ``agent.posterior`` return it, of which each run takes a draw. By default each run
            takes a draw of the prior, whatever the model has observed.
        context
            The visitors: a DataFrame whose rows are drawn with replacement, or a function of
            ``(n, rng)`` that returns the n rows of a run. By default the model's own data.
        observe
            A function from a DataFrame of drawn outcomes to the one that agents see. It may hide
            values, as in ``lambda y: y.assign(amount=y.amount.where(y.sale == 1))``, or add a
            column ``reward`` for agents with one outcome.
        **options
            ``clients``, ``thresholds`` and ``cap``, as in ``Environment``.

        Returns
        -------
        Environment
            The bed, for ``simulate``.

        Examples
        --------
        >>> import pymc as pm
        >>> import pmbandit as pmb
        >>> with pm.Model(coords={"arm": ["a", "b"]}) as model:
        ...     arm_idx, x = pm.Data("arm_idx", [0], dims="pull"), pm.Data("x", [0.0], dims="pull")
        ...     slope = pm.Normal("slope", dims="arm")
        ...     reward = pm.Normal("reward", slope[arm_idx] * x, dims="pull")
        >>> visitors = pd.DataFrame({"x": [-1.0, 1.0]})
        >>> bed = Environment.from_model(model, {"slope": [1, -1]}, visitors)
        >>> agents = {"with x": pmb.ThompsonSampling(model), "without": pmb.UCB(["a", "b"])}
        >>> regret = pmb.simulate(agents, bed, 200, seed=1)["regret"].max(["run", "round"])
        >>> (regret < 40).to_series().to_dict()
        {'with x': True, 'without': False}
        """
        from pmbandit.simulation.from_model import truth_of  # other environments need no PyMC

        if "sigma" in options:
            raise TypeError("sigma comes from the model: it cannot be given as well")
        means = truth_of(model, truth, context, observe)
        return cls(means, means.family.name, **options)

    @property
    def rewards(self) -> families.Family:
        """The values that a reward can take."""
        return replace(self.family, high=min(self.family.high, self.cap))

    def _check_means(self, means: Floats) -> None:
        if means.ndim not in (1, 2) or not means.size:
            raise ValueError(
                f"means must be a vector or one row per run, not of shape {means.shape}"
            )
        family = self.family
        if (at := tally.first_outside(means.ravel(), family.low, family.high, False)) >= 0:
            raise ValueError(
                f"the mean {means.flat[at]:g} at position {at % means.shape[-1]} is impossible "
                f"for {family.name} rewards"
            )

    def truth(self, arms: "pd.Index[Any]", runs: int, rng: Generator) -> Truth:
        """Each run's truth, in the order of ``arms``."""
        if hasattr(self.means, "draw_runs"):
            self._check_means((truth := Truth(*self.means.draw_runs(arms, runs, rng))).means)
            return truth
        if callable(self.means):
            means = np.array([by_arm(self.means(rng), arms) for _ in range(runs)])
        else:
            means = by_arm(self.means, arms)
        self._check_means(means)
        if means.ndim == 2 and len(means) != runs:
            raise ValueError(f"means has {len(means)} rows, one per run, but runs={runs}")
        sigmas = per_label("sigma", self.sigma, arms)
        if (sigmas < 0).any():
            raise ValueError(f"sigma must be at least 0, not {sigmas.min():g}")
        means, sigmas = (np.broadcast_to(x, (runs, len(arms))) for x in (means, sigmas))
        return Truth(means, sigmas, means)

    def drifted(self, means: Floats, arms: "pd.Index[Any]", horizon: int, rng: Generator) -> Floats:
        """One run's means in each round, of shape (rounds, arms)."""
        means, family = means + shifts(self.drift, arms, horizon, rng), self.family
        if (at := tally.first_outside(means.ravel(), family.low, family.high, False)) >= 0:
            raise ValueError(
                f"drift takes the mean of the arm {arms.tolist()[at % len(arms)]!r} to "
                f"{means.flat[at]:g} in round {at // len(arms)}, which is impossible for "
                f"{family.name} rewards; it is added to the means"
            )
        return means

    def draw_clients(self, arms: "pd.Index[Any]", rounds: int, seed: int) -> Ints:
        """The clients of each arm: a row per round, or one row if they never change."""
        clients = self.clients
        if not callable(clients):
            return _whole_clients(per_label("clients", clients, arms))[None]  # type: ignore[arg-type]
        rng = np.random.default_rng(seed)
        if isinstance(clients, PoissonClients):
            return clients(rng, (rounds, len(arms)))
        return _whole_clients([per_label("clients", clients(rng), arms) for _ in range(rounds)])  # type: ignore[arg-type]

    def _bound_terms(self, runs: int, seed: checks.Seed) -> Floats:
        if self.population is not None:
            raise ValueError(
                "the bounds are for arms with one mean each, not for rewards that are drawn "
                "visitor by visitor"
            )
        if self.drift is not None:
            raise ValueError("the bounds are for means that stay the same, not for a drift")
        rng, means = checks.generator(seed), self.means
        first = means(rng) if callable(means) else means
        if not callable(means):
            runs = len(means) if np.ndim(means) == 2 else 1
        arms = labels_of(first)
        arms = pd.RangeIndex(np.shape(first)[-1]) if arms is None else arms
        truth = self.truth(arms, runs, rng)
        if self.thresholds is None:
            levels = np.broadcast_to(truth.means.max(axis=1, keepdims=True), truth.means.shape)
        else:
            levels = np.broadcast_to(
                per_label("thresholds", self.thresholds, arms), truth.means.shape
            )
        worse, terms = truth.means < levels, np.zeros(truth.means.shape)
        unit = truth.sigmas[worse] if self.family.code == tally.GAUSSIAN else 1.0
        pairs = zip(truth.means[worse] / unit, levels[worse] / unit, strict=True)
        terms[worse] = (levels - truth.means)[worse] / [
            divergence(self.family.code, *x) for x in pairs
        ]
        return terms.mean(axis=0)

    def lower_bound(self, horizon: Any, *, runs: int = 1000, seed: checks.Seed = 0) -> Any:
        """The asymptotic least regret.

        It is Lai and Robbins' bound, or with thresholds that of profitable bandits. Good policies
        may lie below it for long. As there are no agents here, thresholds without labels are taken
        in the order of the means.

        Parameters
        ----------
        horizon
            The number of rounds: a number or an array.
        runs, seed
            A random truth is averaged over so many draws, from this seed.

        Returns
        -------
        float or array
            The regret at each horizon.

        Examples
        --------
        >>> import pmbandit as pmb
        >>> pmb.beds.five_arms().lower_bound([1000, 10_000]).round(1).tolist()
        [46.3, 61.7]
        """
        return _grown(self._bound_terms(runs, seed).sum(), horizon)

    def upper_bound(
        self,
        horizon: Any,
        fewest: ArrayLike,
        most: ArrayLike,
        *,
        runs: int = 1000,
        seed: checks.Seed = 0,
    ) -> Any:
        """The asymptotic regret of the profitable policies.

        Parameters
        ----------
        horizon
            The number of rounds: a number or an array.
        fewest, most
            The range of the clients in a round: each a number, or one for each arm.
        runs, seed
            A random truth is averaged over so many draws, from this seed.

        Returns
        -------
        float or array
            The regret at each horizon.

        Examples
        --------
        >>> import pmbandit as pmb
        >>> bed = pmb.beds.profitable()
        >>> bool(bed.upper_bound(1000, fewest=1, most=10) > bed.lower_bound(1000))
        True
        """
        if self.thresholds is None:
            raise ValueError("the upper bound is for profitable bandits: give thresholds=")
        low, high = checks.finite("fewest", fewest), checks.finite("most", most)
        if (low < 1).any() or (high < low).any():
            raise ValueError(f"clients need 1 <= fewest <= most, not {low} and {high}")
        return _grown((self._bound_terms(runs, seed) * high / low).sum(), horizon)


def _grown(constant: float, horizon: Any) -> Any:
    if (checks.finite("horizon", horizon) < 1).any():
        raise ValueError(f"horizon must be at least 1, not {np.min(horizon)}")
    bound = constant * np.log(horizon)
    return bound if np.ndim(bound) else float(bound)


def _whole_clients(clients: Any) -> Ints:
    array = checks.finite(
        "clients", list(clients.values()) if isinstance(clients, Mapping) else clients
    )
    if (at := tally.first_outside(array.ravel(), 0.0, 1e9, True)) >= 0:
        raise ValueError(f"clients must be whole numbers of at least 0, not {array.flat[at]:g}")
    return array.astype(np.int64)


def labels_of(means: Any) -> "pd.Index[Any] | None":
    """The labels that means come with, if any."""
    if isinstance(means, pd.DataFrame):
        return means.columns
    return means.index if isinstance(means, pd.Series) else None


def by_arm(means: Any, arms: "pd.Index[Any]") -> Floats:
    """Means in the order of ``arms``."""
    array, labels = checks.finite("means", means), labels_of(means)
    if labels is None:
        if array.shape[-1:] != (len(arms),):
            raise ValueError(
                f"the means have shape {array.shape}, but the agents have {len(arms)} arms"
            )
        return array
    if not labels.equals(arms):
        return array[..., match_arms(labels, arms, "the environment", "the agents")]
    return array
