"""The calls with which an operator changes what new units get."""

from dataclasses import replace
from numbers import Integral
from typing import TYPE_CHECKING, Any

import pandas as pd

from pmbandit.live import totals
from pmbandit.live.allocation import Allocation
from pmbandit.live.values import now, table_of
from pmbandit.live.worker import Worker

if TYPE_CHECKING:
    from pmbandit.arms import ArmsLike

_VISITORS_SHOWN = 50  # The shares of an experiment with contexts are a mean over so many.


class Steering(Worker):
    """The part of an ``Experiment`` that publishes allocations."""

    @property
    def allocation(self) -> "pd.Series[float]":
        """Each arm's share of new units. Where that depends on the context, a typical one."""
        return _shares(self._store.current())

    def refresh(self) -> "pd.Series[float]":
        """Fit all data so far, and publish the allocation.

        Workers use it from their next call. If this fails, or a fit of later data has been
        published meanwhile, the allocation stays as it is.

        Returns
        -------
        pandas.Series
            Each arm's share of new units.

        Examples
        --------
        >>> import pmbandit as pmb
        >>> test = pmb.Experiment.create("test.db", ["a", "b"], model="bernoulli", period=None)
        >>> visits = test.assign(range(200))
        >>> test.record(visits["unit"], visits["arm"] == "b")
        >>> test.refresh().round(2).to_dict()
        {'a': 0.05, 'b': 0.95}
        """
        from pmbandit.live.judging import verdict_on
        from pmbandit.live.publishing import published
        from pmbandit.stopping.base import rewards_seen

        fitter = self._fitter
        totals.count(self._store)
        data = totals.snapshot(self._store)
        agent, periods, set_aside, _ = fitter.fitted(data)
        cells, seen = data.cells, data.allocation
        # The stored verdict must still hold if a concluded experiment is reopened.
        verdict, visitors = verdict_on(agent, data, concluded=None), None
        # A rule that has fired stays due, so that the next refresh does not hide its verdict.
        looked = seen.fit.looked if verdict.stop else rewards_seen(agent)
        if not self._is_plain and len(cells):
            some = cells.sample(_VISITORS_SHOWN, replace=True, weights="units", random_state=0)
            visitors = table_of(some["context"])
            visitors = visitors.loc[:, [name in agent.inputs.known for name in visitors]]
        fit, file = published(seen, agent, periods, data.counting, visitors)
        fit = fit._replace(at=now(), units=int(cells["units"].sum()))
        fit = fit._replace(verdict=str(verdict), set_aside=set_aside, looked=looked)

        def with_fit(state: Allocation) -> Allocation:
            return replace(state, fit=fit) if fit.counting > state.fit.counting else state

        return _shares(self._store.change(with_fit, file))

    def add_arms(self, arms: "ArmsLike") -> None:
        """Add arms, each of which gets an even share until the next refresh.

        Under a constraint it gets none until then. With contexts, this refreshes at once.

        Parameters
        ----------
        arms
            Labels, or rows of the arms' table. Rows with pandas' default index are labelled as the
            other arms are: by their joined levels, as in ``factorial``, or by the next numbers.

        Examples
        --------
        >>> import pmbandit as pmb
        >>> test = pmb.Experiment.create("test.db", ["a", "b"], model="bernoulli", period=None)
        >>> test.add_arms(["c", "d"])
        >>> test.allocation.round(2).to_dict()
        {'a': 0.25, 'b': 0.25, 'c': 0.25, 'd': 0.25}
        """
        before = self._store.current()
        new = _new_arms(arms, before.arms)

        def with_arms(state: Allocation) -> Allocation:
            if taken := [label for label in new.index if label in state.labels]:
                raise ValueError(f"the experiment already has the arm {taken[0]!r}")
            return replace(state, arms=_joined(state.arms, new))

        self._fitter.built(with_arms(before).arms, self._fitter.periods([]))
        if self._store.change(with_arms).fit.has_agent:
            self.refresh()

    def pause(self, arm: Any) -> None:
        """Give an arm no new units. Its own keep it, and their records still count.

        Parameters
        ----------
        arm
            Its label.

        Examples
        --------
        >>> import pmbandit as pmb
        >>> test = pmb.Experiment.create("test.db", ["a", "b"], model="bernoulli", period=None)
        >>> test.pause("a")
        >>> test.assign("user-17").arm
        'b'
        """

        def paused(state: Allocation) -> Allocation:
            if (position := state.position(arm)) == state.concluded or state.unpaused == [arm]:
                raise ValueError(f"{arm!r} is the only arm that new units can get, so it must run")
            return replace(state, paused=state.paused | {position})

        self._store.change(paused)

    def resume(self, arm: Any) -> None:
        """Undo ``pause``.

        Parameters
        ----------
        arm
            Its label.

        Examples
        --------
        >>> import pmbandit as pmb
        >>> test = pmb.Experiment.create("test.db", ["a", "b"], model="bernoulli", period=None)
        >>> test.pause("a")
        >>> test.resume("a")
        >>> test.allocation.to_dict()
        {'a': 0.5, 'b': 0.5}
        """
        self._store.change(
            lambda state: replace(state, paused=state.paused - {state.position(arm)})
        )

    def conclude(self, arm: Any) -> None:
        """Give every new unit one arm. The other units keep theirs.

        For a unit whose context leaves that arm out, the experiment goes on.

        Parameters
        ----------
        arm
            Its label, or None to reopen the experiment.

        Examples
        --------
        >>> import pmbandit as pmb
        >>> test = pmb.Experiment.create("test.db", ["a", "b"], model="bernoulli", period=None)
        >>> test.conclude("b")
        >>> test.assign("user-17").arm, test.verdict().sentence
        ('b', 'Concluded: new units get "b".')
        """

        def concluded(state: Allocation) -> Allocation:
            position = None if arm is None else state.position(arm)
            if position in state.paused:
                raise ValueError(f"the arm {arm!r} is paused: resume it first")
            return replace(state, concluded=position)

        self._store.change(concluded)


def _shares(state: Allocation) -> "pd.Series[float]":
    return pd.Series(state.chances, state.arms.index, name="share")


def _new_arms(arms: "ArmsLike", old: pd.DataFrame) -> pd.DataFrame:
    """What a user passed to ``add_arms``, as a table with labels."""
    from pmbandit.arms import arm_table, join_levels

    if isinstance(arms, Integral):  # It could be a label, or a number of arms.
        raise TypeError(f"add_arms takes a list of labels, such as [{arms}], or a table")
    new = arm_table([arms] if isinstance(arms, str) else arms)
    if set(new.columns) != set(old.columns):
        raise ValueError(
            f"the new arms must have the columns {list(old.columns)}, as the others do, not "
            f"{list(new.columns)}"
        )
    index = arms.index if isinstance(arms, pd.DataFrame) else None
    if index is None or index.name is not None or not index.equals(pd.RangeIndex(len(index))):
        return new
    if old.index.dtype.kind in "iu":
        return new.set_axis(new.index + old.index.max() + 1)
    if len(old.columns) and join_levels(old).tolist() == old.index.tolist():
        return arm_table(new.set_axis(join_levels(new[old.columns])))
    raise ValueError(
        f"the arms have labels such as {old.index[0]!r}, so the new ones need theirs: give them "
        "as the table's index"
    )


def _joined(old: pd.DataFrame, new: pd.DataFrame) -> pd.DataFrame:
    """Both tables of arms. A factor stays one, with any new levels after its own."""
    table = pd.concat([old, new]).set_axis(pd.Index([*old.index, *new.index], name="arm"))
    for name, column in old.items():
        if isinstance(column.dtype, pd.CategoricalDtype):
            levels = dict.fromkeys([*column.cat.categories, *new[name]])
            table[name] = pd.Categorical(table[name].tolist(), list(levels), column.cat.ordered)
    return table
