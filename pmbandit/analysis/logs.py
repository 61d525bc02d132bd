"""A log of decisions, checked and turned into arrays."""

import json
from collections.abc import Hashable, Iterable, Sequence
from functools import cached_property
from typing import Any, NoReturn

import numpy as np
import pandas as pd
from scipy import sparse

from pmbandit.agents.base import Agent
from pmbandit.analysis.intervals import reward_range
from pmbandit.analysis.unrecorded import imputed
from pmbandit.inputs import Inputs
from pmbandit.numerics.jit import Floats, Ints, Mask

_MOST_LEVELS = 100  # of one input, that get a term of their own in a regression


def is_live(frame: pd.DataFrame) -> bool:
    """Whether a log is an experiment's. In another, NaN may as well stand for a reward of 0."""
    return "recorded_at" in frame


def offering(frame: pd.DataFrame, labels: Iterable[Any]) -> Mask:
    """The rows of an experiment's log from the times when all of these arms had a share."""
    if not is_live(frame) or "unavailable" not in frame:
        return np.ones(len(frame), bool)
    codes, texts = pd.factorize(frame["unavailable"])
    wanted = set(map(str, labels))
    return np.array([*(wanted.isdisjoint(json.loads(text)) for text in texts), True])[codes]


class Log:
    """The rows' arms and contexts as codes, and their rewards and propensities as floats.

    The inputs of ``agent`` are no contexts to group by. A reward that an experiment has no record
    of is replaced by its ``expected`` value, and the recorded ones count ``stands_for`` times.
    """

    def __init__(
        self,
        frame: pd.DataFrame,
        arm: Hashable,
        reward: Hashable,
        propensity: Hashable,
        context: str | Sequence[str] | None,
        agent: Agent | None = None,
    ) -> None:
        if len(frame) < 2:
            raise ValueError(f"the log needs at least 2 rows, not {len(frame)}")
        self.inputs = inputs = Inputs() if agent is None else agent.inputs
        self.frame = frame = _in_known_periods(frame, inputs)
        self.arm_column = arm
        self.arms, self.labels = self._codes("arm", arm)
        self.rewards = self.numbers("reward", reward, allow_gaps=is_live(frame))
        self.propensities = q = self.numbers("propensity", propensity)
        if not (fine := (q > 0) & (q <= 1)).all():
            self.refuse(propensity, ~fine, "a propensity is above 0 and at most 1")

        named = [context] if isinstance(context, str) else list(context or ())
        self.context_columns = [x for x in named if x not in inputs.known]
        self.visitors = frame.loc[:, [x in inputs.known or x in named for x in frame.columns]]
        """The columns for an agent. Others may describe the played arm, and must not filter."""
        self.encoded = self.encode(deciding=True)
        self.groups: Ints = np.zeros(len(frame), np.int64)
        self.contexts: list[dict[str, Any]] = [{}]
        for name in self.context_columns:
            codes, levels = self._codes("context", name)
            self.groups, pairs = pd.factorize(self.groups * len(levels) + codes)
            self.contexts = [
                self.contexts[pair // len(levels)] | {name: levels[pair % len(levels)]}
                for pair in pairs.tolist()
            ]

        if not (is_known := ~np.isnan(self.rewards)).any():
            raise ValueError(f"no unit of the log has a record of {reward!r} yet")
        self.ends = reward_range(self.rewards[is_known])
        self.expected, self.record_chances = self.rewards, np.ones(len(frame))
        if not is_known.all():
            design = self.design if inputs else None
            self.expected, self.record_chances = imputed(
                self.rewards, q, self.arms, self.groups, design
            )
            self.rewards = np.where(is_known, self.rewards, self.expected)
        self.stands_for = is_known / np.where(is_known, self.record_chances, 1)

    @cached_property
    def design(self) -> sparse.csr_array:
        """A constant, numbers in standard units, and indicators of the commonest levels."""
        parts = [sparse.csr_array(np.ones((len(self.encoded), 1)))]
        for field, where in zip(self.inputs, self.inputs.slices, strict=True):
            for column in self.encoded[:, where].T:
                if field.levels is None:
                    units = (column - column.mean()) / (column.std() or 1.0)
                    parts.append(sparse.csr_array(units[:, None]))
                else:
                    codes = column.astype(np.int64)
                    common = np.argsort(-np.bincount(codes), kind="stable")[:_MOST_LEVELS]
                    indicators = sparse.eye_array(codes.max() + 1, format="csr")[:, common]
                    parts.append(indicators[codes])
        return sparse.hstack(parts, format="csr")

    def __len__(self) -> int:
        return len(self.frame)

    def _column(self, argument: str, name: Hashable) -> "pd.Series[Any]":
        if sum(column == name for column in self.frame.columns) != 1:
            raise ValueError(
                f"{argument}={name!r} must name one column of the log, whose columns are "
                f"{list(self.frame.columns)}"
            )
        return self.frame[name]

    def _codes(self, argument: str, name: Hashable) -> tuple[Ints, list[Any]]:
        codes, levels = pd.factorize(self._column(argument, name))
        if codes.min() < 0:
            self.refuse(name, codes < 0, f"every row needs its {argument}")
        return codes.astype(np.int64, copy=False), levels.tolist()

    def numbers(self, argument: str, name: Hashable, allow_gaps: bool = False) -> Floats:
        """A column of finite numbers, and perhaps of NaN where it has no value."""
        column = self._column(argument, name)
        if column.dtype.kind in "mMc":
            raise TypeError(f"the column {name!r} must hold real numbers, not {column.dtype}")
        values: Floats = pd.to_numeric(column, errors="coerce").to_numpy(float, na_value=np.nan)
        if not (fine := np.isfinite(values) | (allow_gaps and column.isna().to_numpy())).all():
            self.refuse(name, ~fine, f"a {argument} is a finite number")
        return values

    def encode(self, deciding: bool) -> Floats:
        """The agent's inputs in each row, as ``Inputs.encode`` gives them."""
        try:
            return self.inputs.encode(self.frame, deciding)
        except ValueError as error:
            raise ValueError(f"the agent takes its inputs from the log, and {error}") from None

    def row(self, at: int) -> str:
        """A row's place, for messages."""
        (label,) = self.frame.index[at : at + 1].tolist()
        return f"row {at}" if label == at else f"row {at} (index {label!r})"

    def refuse(self, name: Hashable, bad: Mask, rule: str) -> NoReturn:
        """Raise for the first bad row of a column."""
        at = int(bad.argmax())
        (value,) = self.frame[name].iloc[at : at + 1].tolist()
        raise ValueError(f"{name!r} is {value!r} in {self.row(at)} of the log, but {rule}")

    def positions(self, labels: Sequence[Any], owner: str) -> Ints:
        """Each row's arm, as a position among ``labels``."""
        position = {label: at for at, label in enumerate(labels)}
        known = np.array([position.get(label, -1) for label in self.labels], dtype=np.int64)
        if known.min() < 0:
            rule = f"{owner} has no such arm; it has {list(labels[:6])}"
            self.refuse(self.arm_column, known[self.arms] < 0, rule + " ..." * (len(labels) > 6))
        return known[self.arms]


def _in_known_periods(frame: pd.DataFrame, inputs: Inputs) -> pd.DataFrame:
    """An experiment's agent knows only the periods with records, and decides by the last one."""
    if inputs.period is None or not is_live(frame) or "period" not in frame:
        return frame
    levels = inputs.fields[inputs.period].levels or ()
    if not isinstance(levels[-1], str):
        return frame
    return frame.assign(period=frame["period"].where(frame["period"].isin(levels), levels[-1]))
