"""The calls that decide for some visitors, and that tell the chances of those decisions."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from pmbandit import checks
from pmbandit.agents.core import Core, reading
from pmbandit.agents.rules import Rule, Situation
from pmbandit.agents.slates import inclusion
from pmbandit.agents.visitors import Visitors, check_slate
from pmbandit.arms import Labels
from pmbandit.inputs import Context
from pmbandit.numerics.jit import Floats, Ints, Mask
from pmbandit.rows import RowTable, equal_rows

_DRAWS_IN_ALL, _LEAST_DRAWS = 4_000_000, 4000  # for the figures of a table's visitors
_IN_PARTS = "make several smaller calls"


class Deciding(Core):
    """The part of an ``Agent`` that applies its rule to visitors."""

    def _in_period(self, context: Context) -> Context:
        rows = self._observations.rows
        return self._inputs.in_period(context, rows.largest) if type(rows) is RowTable else context

    def visitors(
        self, available: Labels | None, context: Context, or_everybody: bool = False
    ) -> Visitors:
        """A call's checked context. With ``or_everybody``, a mapping may leave out all inputs."""
        inputs, given = self._inputs, self._inputs.named(context)
        is_table = isinstance(context, pd.DataFrame)
        if or_everybody and not is_table and inputs.deciding_names.isdisjoint(given.keys()):
            everybody = Visitors.of(self._arms, inputs, available, context, needs_inputs=False)
            return everybody._replace(inputs=self._visitor)
        return Visitors.of(self._arms, inputs, available, self._in_period(context))

    def admitted(self, visitors: Visitors, now: Situation, need: int) -> Visitors:
        """The visitors without the arms that a constraint rules out. Each must keep ``need``."""
        return visitors

    def read_each(
        self,
        visitors: Visitors,
        width: int,
        read: Callable[[Rule, Situation, Mask], Any],
        need: int | None = 0,
    ) -> Floats:
        """A row of ``width`` figures for each visitor. Call it on a copy from ``read_with``.

        The masks are those of ``admitted``, or with ``need=None`` those of the available arms.
        """
        checks.fits("visitors times figures", visitors.size * width, _IN_PARTS)

        def read_all(rule: Rule, now: Situation) -> Floats:
            groups = list(visitors.alike())
            if visitors.inputs is not None:
                draws = max(_LEAST_DRAWS, _DRAWS_IN_ALL // max(1, len(groups)))
                now = now._replace(most_draws=draws)
            kept = visitors if need is None else self.admitted(visitors, now, need)
            out = np.empty((visitors.size, width))
            for rows, mask, inputs in groups if kept is visitors else kept.alike():
                out[rows] = read(rule, now.at(inputs), mask)
            return out

        return self.decide_with(read_all, fit=True)

    def select(
        self,
        n: int | None = None,
        *,
        available: Labels | None = None,
        context: Context = None,
        distinct: bool = False,
        propensity: bool = False,
    ) -> Any:
        """Decide which arm to play.

        Parameters
        ----------
        n
            Make this many decisions from the present state, for each visitor.
        available
            The labels to choose among.
        context
            A mapping for one visitor, or a DataFrame with a row for each. It holds the model's
            inputs. A column of the arms' table keeps the arms with that value, as in
            ``{"device": "phone"}``. An input ``period`` is by default the latest with data.
        distinct
            Make each of a visitor's decisions among the arms that the earlier ones left.
        propensity
            Also return the chance of each decision, as ``probabilities`` gives it.

        Returns
        -------
        label or array
            A label, or an array of labels with an axis for a DataFrame's rows and one for ``n``.
            With ``propensity``, a pair of those and their propensities.

        Raises
        ------
        NoAdmissibleArm
            If the model's constraint leaves a visitor too few arms. Nothing is then decided.

        Examples
        --------
        >>> import pmbandit as pmb
        >>> agent = pmb.UCB(["a", "b"])
        >>> agent.update(["a", "b"], [10, 108], trials=[20, 180])
        >>> agent.select()
        'a'
        >>> agent.select(2, distinct=True).tolist()
        ['a', 'b']
        >>> agent.select(available=["b"], propensity=True)
        ('b', 1.0)
        """
        if n is None and available is None and not propensity:  # The usual calls take short ways.
            if context is None:
                with self._lock:
                    if shortcut := self._shortcut:
                        table, stream = self._observations.table, self._random.stream
                        return self._arms.labels[shortcut(table, stream)]
            if self._inputs.is_all_of(context) and not self._is_limited:
                known, mask = self._inputs, self._arms.everything
                context = context if known.period is None else self._in_period(context)
                inputs = known.encode(context, True) if known.decide else None
                one = self.decide_with(lambda rule, now: self._decide(rule, now, 1, mask, inputs))
                return self._arms.labels[one[0]]
        visitors = self.visitors(available, context)
        size = 1 if n is None else checks.whole("n", n, 0)
        checks.fits("the number of decisions", visitors.size * size, _IN_PARTS)
        if distinct and size > 1:  # Each visitor may be left with other arms.
            checks.fits("visitors times arms", visitors.size * len(self._arms), _IN_PARTS)

        def decide(rule: Rule, now: Situation) -> Ints:
            kept = self.admitted(visitors, now, size if distinct else min(size, 1))
            return kept.choices(partial(self._decide, rule, now), size, distinct)

        with self._lock:
            chances = self._chances(visitors, size if distinct else None) if propensity else None
            choices = self.decide_with(decide)
        axes = 0 if visitors.labels is None else slice(None), 0 if n is None else slice(None)
        is_one = axes == (0, 0)
        labels = self._arms.labels[choices[0, 0]] if is_one else self._arms.array[choices[axes]]
        if chances is None:
            return labels
        chances = np.take_along_axis(chances, choices, axis=1)
        return labels, chances.item() if is_one else chances[axes]

    def _decide(
        self, rule: Rule, now: Situation, n: int, mask: Mask, inputs: Floats | None
    ) -> Ints:
        if inputs is None:
            choices = rule.choose(now, n, mask)
        elif len(inputs) == 1 or rule.takes_many_visitors:
            choices = rule.choose(now.at(inputs), n, mask)
        else:
            choices = np.empty(n, np.int64)
            for rows in equal_rows(inputs.T, n):
                choices[rows] = rule.choose(now.at(inputs[rows[:1]]), len(rows), mask)
        if floor := self._floor.given:
            self._floor.apply(choices, mask, now.random.stream)
        if self._shortcut is None and n == 1 and (compiled := rule.compiled()):
            self._shortcut = None if isinstance(floor, dict) else compiled.shortcut(floor)
        return choices

    def probabilities(
        self,
        *,
        available: Labels | None = None,
        context: Context = None,
        n: int | None = None,
        distinct: bool = False,
    ) -> Any:
        """The chance that ``select`` picks each arm now: the propensity to log.

        Parameters
        ----------
        available
            The labels of the arms that take part. By default all do.
        context
            A mapping for one visitor, or a DataFrame with a row for each, as in ``select``.
        n, distinct
            With both, the chance of being among the ``n`` arms of ``select(n, distinct=True)``.

        Returns
        -------
        Series or DataFrame
            The chances by arm. For a DataFrame of visitors, a DataFrame of rows by arms.

        Examples
        --------
        >>> import pmbandit as pmb
        >>> agent = pmb.ThompsonSampling(pmb.models.bernoulli(["a", "b"]), seed=1)
        >>> agent.update(["a", "b"], [12, 15], trials=100)
        >>> agent.probabilities().round(2).to_dict()
        {'a': 0.27, 'b': 0.73}
        """
        visitors = self.visitors(available, context)
        slate = (1 if n is None else checks.whole("n", n, 0)) if distinct else None
        return visitors.by_arm(self._arms, self._chances(visitors, slate), "probability")

    @reading
    def _chances(self, visitors: Visitors, slate: int | None) -> Floats:
        def chances(rule: Rule, now: Situation, mask: Mask) -> Floats:
            def among(mask: Mask) -> Floats:
                return self._floor.under(rule.chances(now, mask), mask)

            if slate is None:
                return among(mask)
            check_slate(slate, mask)
            at_once = partial(rule.slate_chances, now, floors=self._floor.by_arm)
            return inclusion(among, at_once, mask, slate, self.rng)

        return self.read_each(visitors, len(self._arms), chances, 1 if slate is None else slate)

    @reading
    def indices(self, t: float | None = None, *, context: Context = None) -> Any:
        """An index policy's indices.

        The largest is played, or under ``goal="min"`` the smallest.

        Parameters
        ----------
        t
            The time. By default the number of observations.
        context
            A mapping for one visitor, or a DataFrame with a row for each, as in ``select``.

        Returns
        -------
        Series or DataFrame
            The indices by arm. For a DataFrame of visitors, a DataFrame of rows by arms. An arm
            that a constraint rules out has NaN.

        Examples
        --------
        >>> import pmbandit as pmb
        >>> agent = pmb.UCB(["a", "b"])
        >>> agent.update(["a", "b"], [10, 108], trials=[20, 180])
        >>> agent.indices().round(2).to_dict()
        {'a': 1.23, 'b': 0.84}
        """
        t = None if t is None else checks.number("t", t, least=0)
        visitors = self.visitors(None, context)

        def read(rule: Rule, now: Situation, mask: Mask) -> Floats:
            values = rule.indices(now, now.t if t is None else t)
            return np.where(mask, values, np.nan) if self._is_limited else values

        values = self.read_each(visitors, len(self._arms), read)
        return visitors.by_arm(self._arms, self._sign * values, "index")
