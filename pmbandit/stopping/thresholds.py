"""The built-in rules: each holds one figure of the posterior against a threshold."""

import math
from abc import abstractmethod
from dataclasses import KW_ONLY, dataclass
from typing import Any, ClassVar

import numpy as np

from pmbandit import checks
from pmbandit.agents.base import Agent
from pmbandit.arms import Arms, Labels
from pmbandit.inputs import Context
from pmbandit.numerics import looks
from pmbandit.numerics.looks import Criterion
from pmbandit.stopping.base import Single, Stop, is_bayesian
from pmbandit.stopping.figures import figure


def _percent(chance: float) -> str:
    """A probability, with enough digits to tell a large one from certainty."""
    if chance > 0.999999:
        return "over 99.9999%"
    return f"{100 * chance:.{6 if chance > 0.999 else 4 if chance > 0.9 else 3}g}%"


class Threshold(Single):
    """A rule that fires when a figure passes ``threshold``, but not while the leader lacks data."""

    threshold: float
    direction: ClassVar[int]
    """1 if the rule fires above its threshold, and −1 if below."""
    limit: ClassVar[float | None] = 1.0

    def __post_init__(self) -> None:
        super().__post_init__()
        self._settle(
            threshold=checks.number("threshold", self.threshold, above=0, below=self.limit)
        )

    @abstractmethod
    def criterion(self, arms: Arms) -> Criterion:
        """The figure, as kernels know it."""

    @abstractmethod
    def reason(self, value: float, chosen: Any) -> str:
        """Why the rule fires at this figure."""

    def check(self, agent: Agent) -> None:
        super().check(agent)
        if not is_bayesian(agent):
            raise TypeError(
                f"{type(self).__name__} reads a posterior, and {type(agent).__name__} has none: "
                "use a Bayesian agent, such as pmb.ThompsonSampling(model) or "
                "pmb.EvenSplit(model), or a function of the agent as the rule"
            )
        self.criterion(agent.current_parts().arms)

    def measure(
        self, agent: Agent, available: Labels | None = None, context: Context = None
    ) -> tuple[float, Any]:
        """The figure now, and the arm that would be chosen. It is NaN while no rule may fire."""
        self.check(agent)
        arms = agent.current_parts().arms
        criterion = self.criterion(arms)

        def read(reader: Agent) -> Any:
            visitors = reader.visitors(available, context, or_everybody=True)
            if visitors.size != 1:
                raise ValueError(f"a rule takes one visitor, not a context of {visitors.size} rows")
            return reader.read_each(
                visitors, 2, lambda _, now, mask: np.array(figure(criterion, now, mask))
            )[0]

        value, arm = agent.read_with(read)
        return (
            (math.nan, None)
            if math.isnan(value)
            else (float(value), None if arm < 0 else arms.labels[int(arm)])
        )

    def look(self, agent: Agent, available: Labels | None, context: Context) -> Stop | None:
        value, chosen = self.measure(agent, available, context)
        if self.direction * value > self.direction * self.threshold:
            return Stop(chosen, self.reason(value, chosen))
        return None


@dataclass(frozen=True)
class ProbBest(Threshold):
    """Choose an arm once it is the best with a probability above ``threshold``.

    Parameters
    ----------
    threshold
        Between 0 and 1. It is not one minus an error rate: see ``calibrate_stop``.
    after, every
        The pulls, over all arms, before the first look and between two looks.

    Examples
    --------
    >>> import pmbandit as pmb
    >>> agent = pmb.ThompsonSampling(pmb.models.bernoulli(["a", "b"]))
    >>> agent.update(["a", "b"], [30, 50], trials=100)
    >>> ProbBest(0.975)(agent).chosen, ProbBest(0.975, after=500)(agent)
    ('b', None)
    """

    threshold: float
    after: int = 0
    every: int = 1
    direction = 1

    def criterion(self, arms: Arms) -> Criterion:
        return Criterion(looks.PROB_BEST)

    def reason(self, value: float, chosen: Any) -> str:
        return (
            f"{chosen} is the best arm with probability {_percent(value)}, above "
            f"{100 * self.threshold:g}%."
        )


@dataclass(frozen=True)
class ExpectedLoss(Threshold):
    """Choose an arm once that would lose less than ``threshold`` per pull, in expectation.

    Unlike ``ProbBest``, it also ends an experiment whose arms are nearly equal.

    Parameters
    ----------
    threshold
        In the units of the reward.
    after, every
        See ``ProbBest``.

    Examples
    --------
    >>> import pmbandit as pmb
    >>> agent = pmb.ThompsonSampling(pmb.models.bernoulli(["a", "b"]))
    >>> agent.update(["a", "b"], [4000, 4010], trials=100_000)
    >>> ExpectedLoss(0.0005)(agent).chosen
    'b'
    """

    threshold: float
    after: int = 0
    every: int = 1
    direction, limit = -1, None

    def criterion(self, arms: Arms) -> Criterion:
        return Criterion(looks.EXPECTED_LOSS)

    def reason(self, value: float, chosen: Any) -> str:
        return (
            f"Choosing {chosen} is expected to lose {value:.3g} per pull, below {self.threshold:g}."
        )


@dataclass(frozen=True)
class ValueRemaining(Threshold):
    """Choose the leader once no arm is likely to beat it by more than a fraction ``threshold``.

    Parameters
    ----------
    threshold
        A fraction of the leader's mean.
    after, every
        See ``ProbBest``.
    quantile
        How likely, as in ``agent.value_remaining``.

    Examples
    --------
    >>> import pmbandit as pmb
    >>> agent = pmb.ThompsonSampling(pmb.models.bernoulli(["a", "b"]))
    >>> agent.update(["a", "b"], [4000, 4010], trials=100_000)
    >>> ValueRemaining(0.01)(agent), ValueRemaining(0.05)(agent).chosen
    (None, 'b')
    """

    threshold: float = 0.01
    after: int = 0
    every: int = 1
    _: KW_ONLY
    quantile: float = 0.95
    direction, limit = -1, None

    def __post_init__(self) -> None:
        super().__post_init__()
        self._settle(quantile=checks.number("quantile", self.quantile, above=0, below=1))

    def criterion(self, arms: Arms) -> Criterion:
        return Criterion(looks.VALUE_REMAINING, quantile=self.quantile)

    def reason(self, value: float, chosen: Any) -> str:
        return (
            f"With probability {100 * self.quantile:g}%, no arm beats {chosen} by as much as "
            f"{100 * self.threshold:g}%."
        )


@dataclass(frozen=True)
class _AgainstControl(Threshold):
    control: Any
    threshold: float
    after: int = 0
    every: int = 1
    _: KW_ONLY
    lift: float = 0.0
    kind: ClassVar[int]

    def __post_init__(self) -> None:
        super().__post_init__()
        self._settle(lift=checks.number("lift", self.lift, above=-1))

    def criterion(self, arms: Arms) -> Criterion:
        return Criterion(self.kind, int(arms.positions([self.control], "control")[0]), self.lift)

    def _claim(self) -> str:
        if self.lift < 0:
            return f"is less than {-100 * self.lift:g}% worse than {self.control}"
        return f"beats {self.control}" + (f" by {100 * self.lift:g}%" if self.lift else "")


@dataclass(frozen=True)
class BeatsControl(_AgainstControl):
    """Choose the arm most likely to beat the control, once that is above ``threshold``.

    Parameters
    ----------
    control
        The control's label.
    threshold, after, every
        See ``ProbBest``.
    lift
        The fraction of the control's mean by which an arm must be better. Below 0, it is the
        margin of a non-inferiority test.

    Examples
    --------
    >>> import pmbandit as pmb
    >>> agent = pmb.ThompsonSampling(pmb.models.bernoulli(["old", "b", "c"]))
    >>> agent.update(["old", "b", "c"], [400, 480, 485], trials=10_000)
    >>> ProbBest(0.99)(agent), BeatsControl("old", 0.99)(agent).chosen
    (None, 'c')
    """

    kind, direction = looks.BEATS_CONTROL, 1

    def reason(self, value: float, chosen: Any) -> str:
        return (
            f"{chosen} {self._claim()} with probability {_percent(value)}, above "
            f"{100 * self.threshold:g}%."
        )


@dataclass(frozen=True)
class Futility(_AgainstControl):
    """Stop without a winner once each arm's chance to beat the control is below ``threshold``.

    It waits until every arm has data.

    Parameters
    ----------
    control
        The control's label.
    threshold
        Between 0 and 1.
    after, every, lift
        See ``BeatsControl``. With a ``lift``, the rule also ends a test of equal arms.

    Examples
    --------
    >>> import pmbandit as pmb
    >>> agent = pmb.ThompsonSampling(pmb.models.bernoulli(["old", "new"]))
    >>> agent.update(["old", "new"], [4000, 4010], trials=100_000)
    >>> Futility("old", lift=0.05)(agent)
    Stop(chosen=None, reason='No arm beats old by 5% with a probability of 5% or more.')
    """

    threshold: float = 0.05
    kind, direction = looks.FUTILITY, -1

    def reason(self, value: float, chosen: Any) -> str:
        return f"No arm {self._claim()} with a probability of {100 * self.threshold:g}% or more."
