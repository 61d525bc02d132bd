"""A live experiment: creating it, fitting it, steering it and reading it."""

import json
import os
from collections.abc import Callable, Mapping
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal, Self

import pandas as pd

from pmbandit.live import store, totals
from pmbandit.live.address import Address, AddressLike
from pmbandit.live.allocation import Allocation
from pmbandit.live.database import Database
from pmbandit.live.records import unit_table
from pmbandit.live.status import Status, status_of
from pmbandit.live.values import now, table_of, unit_column
from pmbandit.live.worker import Worker

if TYPE_CHECKING:
    from pmbandit.agents.bayesian import BayesianAgent
    from pmbandit.arms import ArmsLike
    from pmbandit.reporting.verdict import Verdict
    from pmbandit.stopping import StopLike

_VISITORS_SHOWN = 50  # The shares of an experiment with contexts are a mean over so many.


class Experiment(Worker):
    """An experiment that any number of processes and threads run on one database.

    This opens one that ``create`` has made.

    Parameters
    ----------
    url
        The path of a SQLite file, or a URL such as ``postgresql://user:password@host/shop``.
    name
        Which of the database's experiments.
    model, policy
        Those of your own with which it was created. They are needed to fit, and for contexts.

    Examples
    --------
    >>> path = getfixture("tmp_path") / "signup.db"
    >>> test = Experiment.create(path, ["old", "new"], control="old")
    >>> decision = Experiment(path).assign("user-17")
    >>> decision.propensity, test.assign("user-17") == decision
    (0.5, True)
    >>> test.record("user-17", 1)
    >>> test.log()["reward"].tolist()
    [1.0]
    """

    @classmethod
    def create(
        cls,
        url: AddressLike,
        arms: "ArmsLike",
        *,
        name: str = "default",
        model: Callable[..., Any] | str = "hierarchical",
        policy: Callable[..., Any] | str = "ThompsonSampling",
        control: Any = None,
        floor: float | Mapping[Any, float] | None = None,
        period: Any = "1D",
        timezone: str = "UTC",
        missing: Any = "auto",
        goal: Literal["max", "min"] = "max",
        min_admissible: float | None = None,
        stop: "StopLike | None" = None,
        context: pd.DataFrame | None = None,
        model_args: Mapping[str, Any] | None = None,
        policy_args: Mapping[str, Any] | None = None,
        seed: int | None = None,
    ) -> Self:
        """Add an experiment to a database. A SQLite file, and the tables, are made if need be.

        Parameters
        ----------
        url, name
            As for opening. The name must be new.
        arms
            Labels, their number, or a table with a row per arm.
        model
            A function ``model(arms, periods=labels)``, such as ``pmb.models.revenue``, or the name
            of a ready-made one. It is called anew as periods and arms are added.
        policy
            A Bayesian agent's class or its name, or a function ``policy(model, **options)``.
        control
            The arm with which summaries and reports compare the others.
        floor
            Each arm's least share, or a mapping by label. By default a tenth of an even share.
        period
            The length of a period, such as ``"6h"``. None is for a model without ``periods``.
        timezone
            That of the periods, of the log, and of any ``at`` that has none.
        missing
            What a unit without a record counts as so far: a number, None to leave it out, or a
            mapping by outcome. By default 0 for a single maximised conversion, count or revenue,
            and else None.
        goal, min_admissible
            For the policy.
        stop
            A rule of ``pmb.stopping``, for the verdict. Only ``conclude`` ends an experiment.
        context
            A table of typical visitors, for the model. It is stored.
        model_args, policy_args
            Further arguments of the two, which are stored.
        seed
            Makes the decisions a function of the units and the data.
        """
        given = dict(locals())
        from pmbandit.live.setup import first_allocation

        address, name = Address(url), store.checked_name(name)
        first, agent = first_allocation(name, arms, model, policy, given)
        store.create(Database(address, create=True), name, first, agent)
        return cls(address.url, name=name, model=model, policy=policy)

    def __repr__(self) -> str:
        return f"<Experiment {self._store.name!r} in {self._database.address}>"

    @property
    def name(self) -> str:
        """Its name in the database."""
        return self._store.name

    @property
    def allocation(self) -> "pd.Series[float]":
        """Each arm's share of new units. Where that depends on the context, a typical one."""
        return _shares(self._store.current())

    def refresh(self) -> "pd.Series[float]":
        """Fit all data so far, publish the allocation, and return it.

        Workers use it from their next call. If this fails, or a fit of later data has been
        published meanwhile, the allocation stays as it is.
        """
        from pmbandit.live.publishing import published
        from pmbandit.stopping.base import rewards_seen

        fitter = self._fitter
        totals.count(self._store)
        data = totals.snapshot(self._store)
        agent, periods, set_aside = fitter.fitted(data)
        cells, seen = data.cells, data.allocation
        verdict, visitors = self._verdict(agent, seen, None), None
        # A rule that has fired stays due, so that the next refresh does not hide its verdict.
        looked = seen.fit.looked if verdict.stop else rewards_seen(agent)
        if not self._is_plain and len(cells):
            some = cells.sample(_VISITORS_SHOWN, replace=True, weights="units", random_state=0)
            visitors = table_of(some["context"])[self._settings.input_names(deciding=True)]
        fit, file = published(seen, agent, periods, data.counting, visitors)
        fit = fit._replace(at=now(), units=int(cells["units"].sum()))
        fit = fit._replace(verdict=str(verdict), set_aside=set_aside, looked=looked)

        def with_fit(state: Allocation) -> Allocation:
            return replace(state, fit=fit) if fit.counting > state.fit.counting else state

        return _shares(self._store.change(with_fit, file))

    def add_arms(self, arms: "ArmsLike") -> None:
        """Add labels, or rows of the arms' table. Each gets an even share until the next refresh.

        Under a constraint it gets none until then. With contexts, this refreshes at once.
        """
        from pmbandit.arms import arm_table

        new = arm_table([arms] if isinstance(arms, str) else arms)

        def with_arms(state: Allocation) -> Allocation:
            if taken := [label for label in new.index if label in state.labels]:
                raise ValueError(f"the experiment already has the arm {taken[0]!r}")
            if set(new.columns) != set(state.arms.columns):
                raise ValueError(
                    f"the new arms must have the columns {list(state.arms.columns)}, as the others "
                    f"do, not {list(new.columns)}"
                )
            return replace(state, arms=_joined(state.arms, new))

        self._fitter.built(with_arms(self._store.current()).arms, self._fitter.periods([]))
        if self._store.change(with_arms).fit.has_agent:
            self.refresh()

    def pause(self, arm: Any) -> None:
        """Give an arm no new units. Its own keep it, and their records still count."""

        def paused(state: Allocation) -> Allocation:
            if (position := state.position(arm)) == state.concluded or state.unpaused == [arm]:
                raise ValueError(f"{arm!r} is the only arm that new units can get, so it must run")
            return replace(state, paused=state.paused | {position})

        self._store.change(paused)

    def resume(self, arm: Any) -> None:
        """Undo ``pause``."""
        self._store.change(
            lambda state: replace(state, paused=state.paused - {state.position(arm)})
        )

    def conclude(self, arm: Any) -> None:
        """Give every new unit this arm. The others keep theirs. None reopens the experiment."""

        def concluded(state: Allocation) -> Allocation:
            position = None if arm is None else state.position(arm)
            if position in state.paused:
                raise ValueError(f"the arm {arm!r} is paused: resume it first")
            return replace(state, concluded=position)

        self._store.change(concluded)

    def _fitted(self) -> "tuple[BayesianAgent, Allocation]":
        data = totals.snapshot(self._store)
        return self._fitter.fitted(data).agent, data.allocation

    @property
    def agent(self) -> "BayesianAgent":
        """A new, ordinary agent on all data so far. Changing it does not change the experiment."""
        return self._fitted()[0]

    def summary(self, interval: float = 0.95, **options: Any) -> pd.DataFrame:
        """The ``summary`` of ``agent``, with lifts over the control. Paused arms are in it."""
        return self.agent.summary(interval, **{"control": self._settings.control} | options)

    def _rule(self, stop: "StopLike | None", state: Allocation) -> "StopLike | None":
        """The given rule, or else the stored one, which keeps to its ``every``."""
        from pmbandit.stopping.base import rewards_seen
        from pmbandit.stopping.records import from_dict

        if stop is not None or (stored := self._settings.stop) is None:
            return stop

        def look(agent: "BayesianAgent") -> Any:
            # Records change without new pulls, so a look at the very last pull may be repeated.
            since = max(min(state.fit.looked, rewards_seen(agent) - 1), 0)
            return from_dict(stored)(agent, since=since, available=state.unpaused)

        return look

    def _verdict(
        self, agent: "BayesianAgent", state: Allocation, stop: "StopLike | None"
    ) -> "Verdict":
        from pmbandit.reporting.verdict import verdict

        rule = self._rule(stop, state)
        return verdict(agent, self._settings.control, rule, available=state.unpaused)

    def verdict(self, stop: "StopLike | None" = None) -> "Verdict":
        """Whether to ``stop``, the ``chosen`` arm, and the ``sentence`` that says so.

        It is for the arms that are not paused, and by default by the rule given to ``create``.
        """
        return self._verdict(*self._fitted(), stop)

    def report(self, path: str | os.PathLike[str], **options: Any) -> "Verdict":
        """Write ``pmb.report`` of all data so far, with its options, and return the verdict."""
        from pmbandit.reporting.page import report

        if (own := self._database.address.path) and Path(path).resolve() == own.resolve():
            raise ValueError(f"{own} is the database itself: name another file for the report")
        (agent, state), status = self._fitted(), self.status()
        notes = [*status.problems, *options.pop("notes", ())]
        if state.concluded is not None:
            notes.insert(0, status.notes[-1])
        title = None if self.name == "default" else self.name
        defaults = {"control": self._settings.control, "title": title, "available": state.unpaused}
        options["stop"] = self._rule(options.get("stop"), state)
        return report(agent, path, notes=notes, **defaults | options)

    def status(self) -> Status:
        """Each arm's state and traffic, the last verdict, and any ``problems``. It fits nothing."""
        return status_of(self._store)

    def log(self) -> pd.DataFrame:
        """A row for each unit, in the order of assignment, as ``pmb.evaluate`` takes it.

        The columns are ``unit`` as text, ``at``, ``arm``, ``propensity``, the outcomes, the inputs,
        ``period`` and ``recorded_at``. An outcome without a record is its ``missing``, or NaN.
        """
        rows, settings = self._units.all(), self._settings
        texts = zip(rows["unit"], rows["full_unit"], strict=True)
        names = [key if full is None else json.loads(full) for key, full in texts]
        columns = {
            "unit": unit_column(names),
            "at": settings.calendar.times(rows["at"]),
            "arm": self._store.current().arms.index[rows["arm"].to_numpy(int)],
            "propensity": rows["propensity"].to_numpy(float),
        }
        table = unit_table(settings, rows)
        if len(settings.outcomes) == 1 and "reward" not in table:
            table.insert(0, "reward", table[settings.outcomes[0].name])
        log = pd.concat([pd.DataFrame(columns), table], axis=1)
        return log.assign(recorded_at=settings.calendar.times(rows["recorded_at"]))


def _shares(state: Allocation) -> "pd.Series[float]":
    return pd.Series(state.chances, state.arms.index, name="share")


def _joined(old: pd.DataFrame, new: pd.DataFrame) -> pd.DataFrame:
    """Both tables of arms. A factor stays one, with any new levels after its own."""
    table = pd.concat([old, new]).set_axis(pd.Index([*old.index, *new.index], name="arm"))
    for name, column in old.items():
        if isinstance(column.dtype, pd.CategoricalDtype):
            levels = dict.fromkeys([*column.cat.categories, *new[name]])
            table[name] = pd.Categorical(table[name].tolist(), list(levels), column.cat.ordered)
    return table
