"""The interface that every agent shares: learning from rewards, summaries and copies."""

import copy
from collections.abc import Mapping
from typing import Any, Self

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from pmbandit import checks
from pmbandit.agents.core import reading
from pmbandit.agents.deciding import Deciding
from pmbandit.agents.moving import moved_outcomes
from pmbandit.agents.saving import Saving
from pmbandit.agents.visitors import filters
from pmbandit.arms import Arms, ArmsLike
from pmbandit.display import table_html
from pmbandit.feedback import checked_batch
from pmbandit.inputs import PLAIN_NUMBERS, Context
from pmbandit.named_feedback import NamedFeedback
from pmbandit.observations import Observations
from pmbandit.outcomes import JointObservations, Outcome, pull_inputs, with_outcomes

type Named = Mapping[str, Any] | pd.DataFrame


class Agent(Deciding, Saving):
    """A policy with its history. Calls from several threads are safe.

    For a policy of your own, subclass this and write ``compute_probabilities`` or
    ``compute_indices``, from ``statistics`` and, if it is random, ``rng``.

    Parameters
    ----------
    arms
        A number K for the labels 0 to K − 1, a sequence of labels, or a table with a row per arm.
    family
        Which rewards are allowed, such as ``"bernoulli"``. By default any finite number.
    seed
        An int or a ``numpy.random.Generator``.
    floor
        The least probability of each available arm: one number, or a mapping by label. A chance p
        becomes floor + (1 − Σ floor)·p.
    goal
        ``"max"``, or ``"min"`` if lower rewards are better. A policy of your own then sees
        ``statistics`` and ``sample()`` of the negated rewards, and still seeks the largest.
    discount
        The weight that data keep per unit of time; see ``update``.
    keep_rewards
        Keep each reward, so that a likelihood that needs them can be swapped in later.

    Examples
    --------
    >>> class LeastTried(Agent):
    ...     def compute_indices(self, t):
    ...         return -self.statistics.pulls
    >>> agent = LeastTried(["a", "b"])
    >>> agent.update("a", 1)
    >>> agent.select()
    'b'
    """

    def update(
        self,
        arms: Any,
        rewards: ArrayLike | Named,
        *,
        trials: ArrayLike | Named | None = None,
        squares: ArrayLike | Named | None = None,
        buyers: ArrayLike | None = None,
        elapsed: float | None = None,
        context: Context = None,
    ) -> None:
        """Learn from rewards, for any arms, in any order, at any time. All or nothing.

        Parameters
        ----------
        arms, rewards
            One label and its reward or rewards, or two sequences that are paired by position.
            Rewards may be a mapping or a DataFrame by the names in ``outcomes``, and with several
            outcomes they must. One that is NaN, None or left out was then not observed.
        trials
            With this, each reward is the total of so many pulls. It may be a mapping by outcome.
        squares
            With ``trials``, each total's sum of squared deviations from its own mean. With
            several outcomes, a mapping.
        buyers
            With ``trials``, for ``models.revenue``: how many of each total's rewards were above 0.
        elapsed
            The time since the last update, by which the past is discounted first. Required under
            a discount.
        context
            The inputs: a DataFrame with a row for each reward, paired by position, or a mapping
            that holds for all of them.

        Examples
        --------
        >>> import pmbandit as pmb
        >>> agent = pmb.UCB(["a", "b"])
        >>> agent.update("a", 1)
        >>> agent.update(["a", "b", "b"], [0, 1, 1])
        >>> agent.update(["a", "b"], [12, 15], trials=100)
        >>> agent.summary()["total"].tolist()
        [13.0, 17.0]
        """
        with self._lock:
            data = self._observations
            pool = self._pool
            is_single = trials is squares is buyers is elapsed is None
            if pool and is_single and type(rewards) in PLAIN_NUMBERS:
                try:  # The usual single reward takes a short way, and any other goes on below.
                    arm = self._arms.position[arms]
                except (KeyError, TypeError):
                    arm = -1
                if arm >= 0 and context is None and data.rows is None:
                    if pool[0](data.table, arm, rewards, pool[1]):
                        return
                elif arm >= 0 and self._inputs.is_all_of(context):
                    new = data.with_row(pool, arm, rewards, self._inputs.encode(context))  # type: ignore[arg-type]
                    if new is not None:
                        self._observations = new
                        return
            if context is not None and not isinstance(context, pd.DataFrame):
                filters(self._arms, self._inputs, self._inputs.named(context))
            if elapsed is None and data.discount < 1:
                raise ValueError("with a discount, pass elapsed=: the time since the last update")
            elapsed = 0.0 if elapsed is None else checks.number("elapsed", elapsed, least=0)
            if type(data) is JointObservations or isinstance(rewards, Mapping | pd.DataFrame):
                named = NamedFeedback(self._arms, self._outcomes(), data)
                totals = {"trials": trials, "squares": squares, "buyers": buyers}
                self._observations = named.added(arms, rewards, totals, context, elapsed)
                return
            played, batch, inputs, stand_ins = checked_batch(
                self._arms, data, self._inputs, arms, rewards, trials, squares, context, buyers
            )
            if len(played) == 1 and self._pool is None:
                self._pool = data.direct_pool()
            if stand_ins is None:
                self._observations = data.added(played, batch, elapsed, inputs)
            else:
                self._observations = data.summarised(played, batch, elapsed, inputs, stand_ins)

    def summary(self) -> pd.DataFrame:
        """Each arm's data so far.

        Returns
        -------
        DataFrame
            By arm, ``pulls``, ``total`` and the ``mean`` reward, which is NaN without data.

        Examples
        --------
        >>> import pmbandit as pmb
        >>> agent = pmb.UCB(["a", "b"])
        >>> agent.update(["a", "b"], [10, 108], trials=[20, 180])
        >>> agent.summary()["mean"].tolist()
        [0.5, 0.6]
        """
        with self._lock:
            data = self._observations
            pulls, total = data.by_arm()[:2]
        if isinstance(data, JointObservations):
            columns = {"pulls": pulls}
            for name, part in data.parts.items():
                columns[f"{name}_pulls"], columns[f"{name}_total"] = part.by_arm()[:2]
            return pd.DataFrame(columns, self.arms)
        mean = np.divide(total, pulls, out=np.full(len(pulls), np.nan), where=pulls > 0)
        return pd.DataFrame({"pulls": pulls, "total": total, "mean": mean}, self.arms)

    def copy(self, seed: checks.Seed = None) -> Self:
        """An agent with the same settings and history, and random numbers of its own.

        Parameters
        ----------
        seed
            An int or a ``numpy.random.Generator``. By default the new agent gets fresh random
            numbers.

        Returns
        -------
        Agent
            The copy. What it learns does not reach this agent.

        Examples
        --------
        >>> import pmbandit as pmb
        >>> agent = pmb.UCB(["a", "b"])
        >>> agent.update(["a", "b"], [10, 108], trials=[20, 180])
        >>> agent.copy(seed=2)
        <UCB: 2 arms, 200 observations>
        """
        with self._lock:
            other: Self = copy.deepcopy(self)
        other._restart(seed)
        return other

    def without_history(self, seed: checks.Seed = None) -> Self:
        """A copy that has seen nothing, not even what its model has ``observed=``.

        Parameters
        ----------
        seed
            An int or a ``numpy.random.Generator``. By default the new agent gets fresh random
            numbers.

        Returns
        -------
        Agent
            The copy, with the same settings.

        Examples
        --------
        >>> import pmbandit as pmb
        >>> agent = pmb.UCB(["a", "b"])
        >>> agent.update(["a", "b"], [10, 108], trials=[20, 180])
        >>> agent.without_history()
        <UCB: 2 arms, 0 observations>
        """
        other: Self = self.copy()
        data = other._observations
        settings = data.family, data.discount, data.step_size, data.keeps_rewards
        rows = other._new_rows(data.keeps_rewards)[1]
        blank = Observations.empty(len(self._arms), *settings, rows)
        other._observations = with_outcomes(blank, self._outcomes())
        other._restart(seed)
        return other

    def _moved(self, arms: ArmsLike, outcomes: Mapping[str, Outcome], drop: bool) -> Self:
        """A copy with its history carried over to other arms. It is yet to be restarted."""
        other: Self = copy.deepcopy(self)
        other._arms, other._inputs = Arms(arms), pull_inputs(outcomes)
        before = self._observations, self._arms, self._outcomes()
        other._observations = moved_outcomes(*before, other._arms, outcomes, drop)
        other._floor = self._floor.on(other._arms)
        return other

    @reading
    def with_arms(self, arms: ArmsLike, *, drop: bool = False, seed: checks.Seed = None) -> Self:
        """A new agent on other arms, with the history matched by label.

        Parameters
        ----------
        arms
            A number of arms, their labels, or a table.
        drop
            Whether arms that have data may be left out.
        seed
            By default the new agent's random numbers follow from this one's seed, if it has one.

        Returns
        -------
        Agent
            The new agent. This one stays as it is.

        Examples
        --------
        >>> import pmbandit as pmb
        >>> agent = pmb.UCB(["a", "b"])
        >>> agent.update(["a", "b"], [10, 108], trials=[20, 180])
        >>> agent.with_arms(["b", "c"], drop=True).summary()["pulls"].to_dict()
        {'b': 180.0, 'c': 0.0}
        """
        other: Self = self._moved(arms, self._outcomes(), drop)
        other._restart(self._random.seed_of_successor(seed))
        return other

    def __repr__(self) -> str:
        observations = f"{self._observations.count:,.0f} observations"
        return f"<{type(self).__name__}: {len(self._arms):,} arms, {observations}>"

    def _repr_html_(self) -> str:
        return table_html(repr(self)[1:-1], self.summary())
