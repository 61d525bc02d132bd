"""A log of decisions, checked and turned into arrays."""

from collections.abc import Hashable, Sequence
from typing import Any, NoReturn

import numpy as np
import pandas as pd

from pmbandit.agents.base import Agent
from pmbandit.inputs import Inputs
from pmbandit.numerics.jit import Floats, Ints, Mask


class Log:
    """The rows' arms and contexts as codes, and their rewards and propensities as floats.

    The inputs of ``agent`` are no contexts to group by.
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
        if not isinstance(frame, pd.DataFrame):
            raise TypeError(f"log must be a pandas DataFrame, not {type(frame).__name__}")
        if len(frame) < 2:
            raise ValueError(f"the log needs at least 2 rows, not {len(frame)}")
        self.frame, self.arm_column = frame, arm
        self.arms, self.labels = self._codes("arm", arm)
        self.rewards = self.numbers("reward", reward)
        self.propensities = q = self.numbers("propensity", propensity)
        if not (fine := (q > 0) & (q <= 1)).all():
            self.refuse(propensity, ~fine, "a propensity is above 0 and at most 1")

        self.inputs = inputs = Inputs() if agent is None else agent.inputs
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

    def numbers(self, argument: str, name: Hashable) -> Floats:
        """A column of finite numbers."""
        column = self._column(argument, name)
        if column.dtype.kind in "mMc":
            raise TypeError(f"the column {name!r} must hold real numbers, not {column.dtype}")
        values: Floats = pd.to_numeric(column, errors="coerce").to_numpy(float, na_value=np.nan)
        if not (fine := np.isfinite(values)).all():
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
