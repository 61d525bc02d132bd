"""What a fit hands to the workers: weights by arm and, for contexts, the fitted agent itself."""

import copy
import os
import tempfile
import threading
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from pmbandit import storage
from pmbandit.agents import recent_models, saved_model
from pmbandit.agents.bayesian import BayesianAgent
from pmbandit.errors import NoAdmissibleArm
from pmbandit.inputs import Input, Inputs
from pmbandit.live.allocation import RULED_OUT, Allocation, Fit
from pmbandit.live.fitting import Fitter, teach
from pmbandit.live.settings import Settings
from pmbandit.live.store import AgentFile, Store
from pmbandit.live.values import dumps, loads
from pmbandit.numerics.jit import Floats

# Under a floor this small, an arm has the chance 0 only if it must not be played.
_MARK = 2.0**-60


def _weights(agent: BayesianAgent, labels: list[Any], available: list[Any], context: Any) -> Floats:
    """A row of weights for each visitor, from an agent whose floor is the mark."""
    chances = agent.probabilities(available=available, context=context)
    table = chances.to_frame().T if isinstance(chances, pd.Series) else chances
    values = table.reindex(columns=labels, fill_value=0.0).to_numpy()
    return np.where(values > 0, values - _MARK, RULED_OUT)


def published(
    state: Allocation,
    agent: BayesianAgent,
    periods: list[str] | None,
    counting: int,
    visitors: pd.DataFrame | None = None,
) -> tuple[Fit, AgentFile | None]:
    """The fit of an agent.

    Where weights differ by visitor, the fit has their mean over ``visitors``, only to be shown.
    """
    agent = copy.deepcopy(agent)
    settings, labels, agent.floor = state.settings, state.labels, _MARK
    has_inputs = bool(settings.input_names(deciding=True))
    has_agent = has_inputs or len(state.arms.columns) > 0
    contexts: list[Any] = [None]
    if has_inputs:
        contexts = [] if visitors is None else [visitors.iloc[[x]] for x in range(len(visitors))]
    # The default priors treat all arms alike, which an estimate would show only roughly.
    is_even = settings.model.built_in and settings.model.arguments.keys() <= {"scores", "formula"}
    is_even = is_even and not agent.statistics.pulls.any()
    rows = []
    for context in [] if is_even else contexts:
        try:
            rows.append(_weights(agent, labels, state.unpaused, context)[0])
        except NoAdmissibleArm:
            rows.append(np.full(len(labels), RULED_OUT))
    weights: list[Any] = [None] * len(labels)
    if rows:
        mean = np.where(np.max(rows, axis=0) < 0, RULED_OUT, np.maximum(rows, 0).mean(axis=0))
        weights = [None if at in state.paused else x for at, x in enumerate(mean.tolist())]
    fit = Fit(counting, None, 0, weights, has_agent)
    if not has_agent:
        return fit, None
    agent.decide_with(lambda rule, now: None, fit=True)  # Only a decision keeps its fit.
    with tempfile.TemporaryDirectory() as folder:
        agent.save(path := Path(folder) / "agent.nc")
        return fit, AgentFile(counting, len(labels), dumps(periods), path.read_bytes())


def stored_inputs(settings: Settings, context: Any, size: int, deciding: bool) -> list[Any]:
    """For each of so many units, the checked inputs of ``assign``, or else of ``record``."""
    fields = [Input(**field) for field in settings.inputs if field["decides"] == deciding]
    inputs = Inputs(fields)
    if not isinstance(context, pd.DataFrame | pd.Series):
        others = Inputs(Input(**x) for x in settings.inputs if x["decides"] != deciding).known
        if wrong := [name for name in inputs.named(context) if name in others]:
            call = "record" if deciding else "assign"
            raise ValueError(f"the input {wrong[0]!r} belongs in the context of {call}")
    if not fields:
        return [{} for _ in range(size)]
    rows = inputs.frame(inputs.encode(context)).to_dict("records")
    rows = [{k: v.tolist() if hasattr(v, "tolist") else v for k, v in x.items()} for x in rows]
    return rows if len(rows) == size else rows * size


class _Loaded(NamedTuple):
    counting: int
    agent: BayesianAgent


class PublishedAgent:
    """A worker's copy of the agent that the latest refresh has fitted. It never fits."""

    def __init__(self, store: Store, fitter: Fitter) -> None:
        self._store, self._fitter = store, fitter
        self._loaded: _Loaded | None = None
        self._locks: dict[int, threading.Lock] = {}

    def _agent(self, state: Allocation) -> BayesianAgent:
        loaded = self._loaded
        if loaded is not None and loaded.counting >= state.fit.counting:
            return loaded.agent
        # Other threads go on with the earlier fit, unless that may allow other arms than this one.
        must_wait = (
            loaded is None
            or len(loaded.agent.arms) < len(state.labels)
            or state.settings.min_admissible is not None
        )
        # A forked child would wait for ever for a thread of its parent.
        loading = self._locks.setdefault(os.getpid(), threading.Lock())
        if loading.acquire(blocking=must_wait):
            try:
                if self._loaded is None or self._loaded.counting < state.fit.counting:
                    self._loaded = self._load()
            finally:
                loading.release()
        assert self._loaded is not None
        return self._loaded.agent

    def _load(self) -> _Loaded:
        file = self._store.agent_file()
        built = self._fitter.built(self._store.current().arms[: file.arms], loads(file.periods))
        with tempfile.TemporaryDirectory() as folder:
            (path := Path(folder) / "agent.nc").write_bytes(file.file)
            contents = storage.read(path)[0]
        try:
            saved_model.check_model(built.model, contents, True)
            agent = built.agent.copy()
        except ValueError:
            if not self._fitter.settings.model.built_in:
                raise
            # Another release has fitted it, under other defaults. The file says what they were.
            model = saved_model.ready_made(contents["model"])
            with recent_models.handing_over(model, saved_model.check_model(model, contents, False)):
                agent = self._fitter.agent_on(model, built.arms)
        agent.restore_parts(contents | {"digests": {}})
        agent.floor = _MARK
        return _Loaded(file.counting, agent)

    def chances(self, state: Allocation, context: Any, goes_on: list[bool]) -> list[list[float]]:
        """Each arm's propensity for each unit, from a mapping or from a table with their rows.

        ``goes_on`` says for which of them the experiment is not concluded.
        """
        agent, wanted = self._agent(state), state.unpaused
        if state.concluded is not None and not any(goes_on):
            wanted = [state.labels[state.concluded]]
        if isinstance(context, pd.DataFrame | pd.Series) and state.settings.period is not None:
            context = context[[name for name in context.keys() if name != "period"]]  # noqa: SIM118
        weights = _weights(agent, state.labels, [x for x in wanted if x in agent.arms], context)
        found = state.chances_from(weights)
        going = (
            found
            if state.concluded is None
            else replace(state, concluded=None).chances_from(weights)
        )
        chances: list[list[float]] = np.where(np.c_[goes_on], going, found).tolist()
        return chances

    def check_records(self, state: Allocation, arms: list[int], table: pd.DataFrame) -> None:
        """Refuse records that the model rules out at their inputs."""
        built = self._fitter.built(state.arms, self._fitter.periods([]))
        if built.periods is not None:
            table = table.assign(period=built.periods[0])
        teach(built.agent.copy(), state.arms.index[arms], table, np.ones(len(arms), int))
