"""The rows of a table of visitors, as the contexts that one agent takes."""

from typing import Any

import pandas as pd

from pmbandit.agents.base import Agent
from pmbandit.numerics.jit import Ints


class Contexts:
    """Keeps the columns that are the agent's inputs or that filter its arms, and no others."""

    def __init__(self, agent: Agent, table: pd.DataFrame) -> None:
        filters = agent.current_parts().arms.table.columns
        self.table = table.loc[:, [x in agent.inputs.known or x in filters for x in table.columns]]
        self.names = self.table.columns.tolist()
        self._rows: list[tuple[Any, ...]] | None = None

    def one(self, at: int) -> dict[str, Any] | None:
        """A row as a mapping of Python's own values, which an agent reads quickest."""
        if not self.names:
            return None
        if self._rows is None:
            self._rows = list(zip(*(x.tolist() for _, x in self.table.items()), strict=True))
        return dict(zip(self.names, self._rows[at], strict=True))

    def several(self, at: slice | Ints | list[int]) -> pd.DataFrame | None:
        """Some rows as a table."""
        return self.table.iloc[at] if self.names else None
