"""A live experiment: creating it and reading it."""

import copy
import os
from collections.abc import Callable, Mapping
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal, Self

import pandas as pd

from pmbandit.live import store, totals
from pmbandit.live.address import Address, AddressLike
from pmbandit.live.database import Database
from pmbandit.live.log import log_of
from pmbandit.live.status import Status, status_of
from pmbandit.live.steering import Steering

if TYPE_CHECKING:
    from pmbandit.agents.bayesian import BayesianAgent
    from pmbandit.arms import ArmsLike
    from pmbandit.reporting.verdict import Verdict
    from pmbandit.stopping import StopLike


class Experiment(Steering):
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
    >>> test = Experiment.create("signup.db", ["old", "new"], control="old")
    >>> decision = Experiment("signup.db").assign("user-17")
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
        url
            The path of a SQLite file, or the URL of a PostgreSQL database.
        arms
            Labels, their number, or a table with a row per arm.
        name
            One that no other experiment in the database has.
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

        Returns
        -------
        Experiment
            The new experiment, open.

        Examples
        --------
        >>> test = Experiment.create("shop.db", 3, name="price", model="normal", period=None)
        >>> test.name, test.allocation.index.tolist()
        ('price', [0, 1, 2])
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

    def _fitted(self, sample: bool = True) -> "tuple[BayesianAgent, totals.Snapshot]":
        data = totals.snapshot(self._store)
        return self._fitter.fitted(data, sample).agent, data

    @property
    def agent(self) -> "BayesianAgent":
        """A new, ordinary agent on all data so far. Changing it does not change the experiment."""
        return copy.deepcopy(self._fitted(sample=False)[0])

    def summary(self, interval: float = 0.95, **options: Any) -> pd.DataFrame:
        """The posterior on all data so far, with lifts over the control.

        Parameters
        ----------
        interval
            The probability that each interval holds.
        **options
            Those of the agent's ``summary``, such as ``control`` or ``context``.

        Returns
        -------
        pandas.DataFrame
            The ``summary`` of ``agent``, with a row for each arm, also for a paused one.

        Examples
        --------
        >>> import pmbandit as pmb
        >>> test = pmb.Experiment.create("test.db", ["a", "b"], model="bernoulli", period=None)
        >>> visits = test.assign(range(400))
        >>> test.record(visits["unit"], visits["arm"] == "b")
        >>> test.summary()["prob_best"].round(2).to_dict()
        {'a': 0.0, 'b': 1.0}
        """
        return self._fitted()[0].summary(interval, **{"control": self._settings.control} | options)

    def verdict(self, stop: "StopLike | None" = None) -> "Verdict":
        """Whether to stop, on all data so far and for the arms that are not paused.

        Where contexts name columns of the arms' table, arms are compared within those segments.

        Parameters
        ----------
        stop
            A rule of ``pmb.stopping``. By default that given to ``create``, or else a report's.

        Returns
        -------
        Verdict
            Whether to ``stop``, the ``chosen`` arm, and the ``sentence`` that says so. Once the
            experiment is concluded it says that, and its ``reasons`` say what the results do.

        Examples
        --------
        >>> import pmbandit as pmb
        >>> test = pmb.Experiment.create("test.db", ["a", "b"], model="bernoulli", period=None)
        >>> visits = test.assign(range(400))
        >>> test.record(visits["unit"], visits["arm"] == "b")
        >>> test.verdict().sentence
        'Stop: "b" is the best option.'
        """
        from pmbandit.live.judging import verdict_on

        return verdict_on(*self._fitted(), stop=stop)

    def report(self, path: str | os.PathLike[str], **options: Any) -> "Verdict":
        """Write one HTML page on all data so far, with any problems of ``status``.

        Parameters
        ----------
        path
            The file, which is replaced whole or not at all.
        **options
            Those of ``pmb.report``, such as ``title``, ``by`` or ``notes``.

        Returns
        -------
        Verdict
            What the page opens with.

        Examples
        --------
        >>> import pmbandit as pmb
        >>> test = pmb.Experiment.create("test.db", ["a", "b"], model="bernoulli", period=None)
        >>> test.report("test.html", title="Signup page").sentence
        'Keep going: there are no results yet.'
        """
        from pmbandit.live.judging import verdict_on
        from pmbandit.reporting.page import report

        own, target = self._database.address.path, str(Path(path).resolve())
        if own and target in (f"{own.resolve()}{end}" for end in ("", "-wal", "-shm")):
            raise ValueError(f"{path} is the database itself: name another file for the report")
        notes = options.get("notes", ())
        options["notes"] = [
            *self.status().problems,
            *([notes] if isinstance(notes, str) else notes),
        ]
        options.setdefault("title", None if self.name == "default" else self.name)
        return verdict_on(*self._fitted(), partial(report, path=path), **options)

    def status(self) -> Status:
        """How the experiment stands. This reads every unit, and fits nothing.

        Returns
        -------
        Status
            Each arm's state and traffic, the last verdict, and any ``problems``.

        Examples
        --------
        >>> import pmbandit as pmb
        >>> test = pmb.Experiment.create("test.db", ["a", "b"], model="bernoulli", period=None)
        >>> test.pause("a")
        >>> test.status().table["state"].to_dict()
        {'a': 'paused', 'b': 'running'}
        """
        return status_of(self._store)

    def log(self) -> pd.DataFrame:
        """A row for each unit, in the order of assignment, as ``pmb.evaluate`` takes it.

        Returns
        -------
        pandas.DataFrame
            The columns are ``unit`` as text, ``at``, ``arm``, ``propensity``, the outcomes, the
            inputs, ``period``, ``recorded_at``, and ``unavailable``: the arms that had no share at
            the time, as a list in JSON. An outcome without a record is its ``missing``, or NaN.

        Examples
        --------
        >>> import pmbandit as pmb
        >>> test = pmb.Experiment.create("test.db", ["a", "b"], model="bernoulli", period=None)
        >>> visits = test.assign(["ann", "bob"])
        >>> test.record("bob", 1)
        >>> test.log()[["unit", "propensity", "reward"]]
          unit  propensity  reward
        0  ann         0.5     0.0
        1  bob         0.5     1.0
        """
        return log_of(self._store, self._units.all())
