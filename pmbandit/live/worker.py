"""The two calls that serve requests. Without a context, they load neither PyMC nor Numba."""

import datetime as dt
import json
from collections.abc import Mapping
from functools import cached_property
from typing import TYPE_CHECKING, Any, NamedTuple, Self

import pandas as pd

from pmbandit.errors import NoAdmissibleArm, UnknownUnit
from pmbandit.live.address import Address, AddressLike
from pmbandit.live.allocation import Allocation, Lottery
from pmbandit.live.database import Database
from pmbandit.live.records import checked_records, checked_reward, record_text, unit_table
from pmbandit.live.store import Store, checked_name
from pmbandit.live.units import Row, Stored, Units
from pmbandit.live.values import (
    check_pairing,
    digest,
    dumps,
    each,
    is_one,
    loads,
    now,
    shown,
    unit_column,
    unit_key,
)

if TYPE_CHECKING:
    from pmbandit.live.fitting import Fitter
    from pmbandit.live.publishing import PublishedAgent

_NEVER = 2**62


class Decision(NamedTuple):
    """What ``Experiment.assign`` has given a unit.

    Parameters
    ----------
    unit
        The unit, as it was passed.
    arm
        The label of its arm.
    propensity
        The chance with which it got that arm.
    at
        When it got it, in the experiment's time zone.

    Examples
    --------
    >>> import pmbandit as pmb
    >>> test = pmb.Experiment.create("test.db", ["a", "b"], model="bernoulli", period=None)
    >>> decision = test.assign("user-17", at="2027-03-01 14:30")
    >>> decision.unit, decision.propensity, decision.at.hour
    ('user-17', 0.5, 14)
    """

    unit: Any
    arm: Any
    propensity: float
    at: dt.datetime


class Worker:
    """The part of an ``Experiment`` that assigns and records."""

    def __init__(
        self, url: AddressLike, *, name: str = "default", model: Any = None, policy: Any = None
    ) -> None:
        self._database, self._own = Database(Address(url)), (model, policy)
        try:
            self._store = Store(self._database, checked_name(name))
        finally:
            self._database.close()  # A server that now forks its workers hands them no connection.
        self._settings, self._units = self._store.settings, Units(self._store)

    def __getstate__(self) -> tuple[Any, ...]:
        return self._database.address.url, self._store.name, *self._own

    def __setstate__(self, state: tuple[Any, ...]) -> None:
        Worker.__init__(self, state[0], name=state[1], model=state[2], policy=state[3])

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        """Close the connections. Nothing is lost without this, and a later call opens new ones.

        Examples
        --------
        >>> import pmbandit as pmb
        >>> test = pmb.Experiment.create("test.db", ["a", "b"], model="bernoulli", period=None)
        >>> test.close()
        """
        self._database.close()

    @cached_property
    def _fitter(self) -> "Fitter":
        from pmbandit.live.fitting import Fitter

        return Fitter(self._settings, *self._own)

    @cached_property
    def _published(self) -> "PublishedAgent":
        from pmbandit.live.publishing import PublishedAgent

        return PublishedAgent(self._store, self._fitter)

    def assign(self, unit: Any, *, context: Any = None, at: Any = None) -> Any:
        """Give a unit its arm: the same one every time, in every process.

        The decision is on disk when this returns.

        Parameters
        ----------
        unit
            Text, a whole number or a UUID; 17 and ``"17"`` are one unit. Or a sequence of them,
            which are assigned all or not at all.
        context
            The inputs on which the decision depends, as in ``Agent.select``: a mapping, or a
            DataFrame with a row for each unit. It is not read for a unit that has its arm.
        at
            The time, or one for each unit. By default now.

        Returns
        -------
        Decision or pandas.DataFrame
            ``unit``, ``arm``, ``propensity`` and ``at``, those of the unit's first assignment. For
            a sequence, a table with these columns.

        Raises
        ------
        NoAdmissibleArm
            If the model's constraint leaves a new unit no arm.

        Examples
        --------
        >>> import pmbandit as pmb
        >>> test = pmb.Experiment.create("test.db", ["a", "b"], model="bernoulli", period=None)
        >>> test.assign("user-17") == test.assign("user-17")
        True
        >>> test.assign(["ann", "bob"]).columns.tolist()
        ['unit', 'arm', 'propensity', 'at']
        """
        calendar, state = self._settings.calendar, self._store.latest
        is_single = type(unit) is str or is_one(unit)
        if is_single and context is None and self._is_plain and state.lottery.arms:
            key, when = unit_key(unit), now() if at is None else calendar.microseconds(at)
            row, time = self._row(state, state.lottery, key, when)
            if self._units.add_one(row):
                return Decision(unit, state.labels[row["arm"]], row["propensity"], time)
        given = [unit] if is_single else each("unit", unit)
        check_pairing(given, unit, context=context, at=at)
        found = self._assign_all([*map(unit_key, given)], self._times(at, len(given)), context)
        if any(x.arm >= len(state.labels) for x in found):
            state = self._store.current()
        if is_single:
            (x,) = found
            return Decision(unit, state.labels[x.arm], x.propensity, calendar.time(x.at))
        table = {
            "unit": unit_column(given),
            "arm": state.arms.index[[x.arm for x in found]],
            "propensity": pd.array([x.propensity for x in found], "float64"),
            "at": calendar.times(x.at for x in found),
        }
        indexed = [x.index for x in (unit, context) if isinstance(x, pd.Series | pd.DataFrame)]
        indexed = [x for x in indexed if len(x) == len(given)]
        return pd.DataFrame(table).set_axis(indexed[0]) if indexed else pd.DataFrame(table)

    @cached_property
    def _is_plain(self) -> bool:
        return not self._settings.input_names(deciding=True)

    def _times(self, at: Any, size: int) -> list[int]:
        microseconds = self._settings.calendar.microseconds
        if is_one(at):
            return [now() if at is None else microseconds(at)] * size
        return [*map(microseconds, each("at", at, size))]

    def _row(
        self, state: Allocation, lottery: Lottery, key: tuple[str, str | None], when: int
    ) -> tuple[Row, dt.datetime]:
        calendar = self._settings.calendar
        arm, time = lottery.draw(self._settings.salt, key[0]), calendar.time(when)
        return {
            "experiment": self._store.id,
            "unit": key[0],
            "full_unit": key[1],
            "at": when,
            "period": calendar.period_of(time),
            "arm": arm,
            "propensity": lottery.chances[arm],
            "allocation": state.number,
        }, time

    def _assign_all(
        self, keys: list[tuple[str, str | None]], times: list[int], context: Any
    ) -> list[Stored]:
        found = self._units.find(key for key, _ in keys)
        first = {keys[at][0]: at for at in reversed(range(len(keys)))}
        if new := sorted(at for key, at in first.items() if key not in found):
            state = self._store.current()
            context = context.iloc[new] if isinstance(context, pd.DataFrame) else context
            try:
                lotteries, columns = self._lotteries(state, context, len(new))
            except NoAdmissibleArm as error:
                error.rows = tuple(new[row] for row in error.rows)
                raise
            if not all(lottery.arms for lottery in lotteries):
                raise NoAdmissibleArm(
                    "no arm can be given to a new unit: at the last refresh, none that is in play "
                    f"was admissible with a probability of {self._settings.min_admissible}"
                )
            rows = [
                self._row(state, lottery, keys[at], times[at])[0] | more
                for at, lottery, more in zip(new, lotteries, columns, strict=True)
            ]
            found |= self._units.add(rows)
        return [found[key] for key, _ in keys]

    def _lotteries(
        self, state: Allocation, context: Any, size: int
    ) -> tuple[list[Lottery], list[Row]]:
        """The lottery of each new unit, and the columns that only a unit with a context has."""
        if not (context is None or isinstance(context, Mapping | pd.Series | pd.DataFrame)):
            raise TypeError(f"context must be a mapping or a DataFrame, not {shown(context)}")
        names = [] if context is None else list(context.keys())
        filters = [name for name in names if name in state.arms.columns]
        if self._is_plain and not filters:
            if isinstance(context, Mapping) and names:
                late = names[0] in self._settings.input_names(deciding=False)
                fix = "pass it to record" if late else "create it with context= to have inputs"
                raise ValueError(f"this experiment does not decide by {names[0]!r}: {fix}")
            return [state.lottery] * size, [{}] * size
        from pmbandit.live.publishing import stored_inputs

        inputs = stored_inputs(self._settings, context, size, deciding=True)
        given: Any = context
        values = {name: each(name, given[name], size) for name in filters}
        goes_on = [not state.is_concluded_for(values, at) for at in range(size)]
        chances = self._published.chances(state, context, goes_on)
        texts = [dumps({k: v[at] for k, v in values.items()} | inputs[at]) for at in range(size)]
        return [*map(Lottery, chances)], [
            {"context": text, "context_key": digest(text)[:32], "chances": json.dumps(own)}
            for text, own in zip(texts, chances, strict=True)
        ]

    def record(self, unit: Any, reward: Any, *, context: Any = None, at: Any = None) -> None:
        """Set a unit's reward, in place of any earlier one. It is on disk when this returns.

        It counts for the period in which the unit was assigned, however late it comes.

        Parameters
        ----------
        unit
            A unit that has been assigned, or a sequence of them, which are recorded all or not
            at all.
        reward
            A number, or one for each unit. With several outcomes, a mapping or a DataFrame; an
            outcome that is left out, or NaN, stays as it was.
        context
            The inputs that come with the reward, such as an exposure.
        at
            The time, or one for each unit, for the log. By default now.

        Raises
        ------
        UnknownUnit
            If a unit has not been assigned.

        Examples
        --------
        >>> import pmbandit as pmb
        >>> test = pmb.Experiment.create("test.db", ["a", "b"], model="bernoulli", period=None)
        >>> visits = test.assign(["ann", "bob"])
        >>> test.record(["ann", "bob"], [1, 1])
        >>> test.record("ann", 0)
        >>> test.log()["reward"].tolist()
        [0.0, 1.0]
        """
        settings, is_single = self._settings, type(unit) is str or is_one(unit)
        if is_single and context is None and settings.record_is_one_number and is_one(reward):
            outcome = settings.outcomes[0]
            text = record_text({outcome.name: checked_reward(outcome, reward)})
            when = now() if at is None else settings.calendar.microseconds(at)
            # The clocks of two machines may differ, so only a time that was given can be too early.
            if self._units.revise_one(
                unit_key(unit)[0], text, when, _NEVER if at is None else when
            ):
                return
        given = [unit] if is_single else each("unit", unit)
        check_pairing(given, unit, reward=reward, context=context, at=at)
        keys, times = [unit_key(x)[0] for x in given], self._times(at, len(given))
        records = checked_records(settings, reward, len(given))
        if settings.input_names(deciding=False):
            records = self._with_inputs(keys, records, context)
        elif isinstance(context, Mapping) and context:
            raise ValueError(
                "this experiment has no input that comes with the reward: omit context"
            )
        outcomes = {x.name for x in settings.outcomes}

        def revised(found: dict[str, Stored]) -> dict[str, tuple[str, int]]:
            new: dict[str, tuple[dict[str, Any], int]] = {}
            for unit, key, record, when in zip(given, keys, records, times, strict=True):
                stored = self._stored(found, unit, key, _NEVER if at is None else when)
                if record.keys() & outcomes:
                    new[key] = (new[key][0] if key in new else loads(stored.record)) | record, when
            return {key: (record_text(record), when) for key, (record, when) in new.items()}

        self._units.revise(keys, revised)

    def _stored(self, found: dict[str, Stored], unit: Any, key: str, when: int) -> Stored:
        if key not in found:
            raise UnknownUnit(
                f"the experiment {self._store.name!r} has no unit {shown(unit)}: assign it first"
            )
        if when < found[key].at:
            time, zone = self._settings.calendar.time, self._settings.timezone
            raise ValueError(
                f"the unit {shown(unit)} was assigned at {time(found[key].at)}, so it has no "
                f"record at {time(when)}. A time without a zone is taken to be in {zone}"
            )
        return found[key]

    def _with_inputs(self, keys: list[str], records: list[Row], context: Any) -> list[Row]:
        """The records with the inputs that come with them, where the model allows the two."""
        from pmbandit.live.publishing import stored_inputs

        inputs = stored_inputs(self._settings, context, len(keys), deciding=False)
        records = [record | own for record, own in zip(records, inputs, strict=True)]
        found = self._units.find(keys)
        if keys and all(key in found for key in keys):
            rows = pd.DataFrame([found[key] for key in keys]).assign(period=0)
            table = unit_table(self._settings, rows.assign(record=[*map(dumps, records)]))
            self._published.check_records(self._store.current(), rows["arm"].tolist(), table)
        return records
