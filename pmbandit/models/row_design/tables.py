"""The arms' table and the sample of visitors, checked, as the source of a formula's names."""

from collections.abc import Collection, Mapping
from typing import Any

import numpy as np
import pandas as pd

# These names have a meaning in every row model, or in its draws.
_RESERVED = ("arm", "arm_idx", "reward", "mean_reward", "admissible", "chain", "draw", "__sample__")
_NUMBERS = ("integer", "floating", "mixed-integer-float", "decimal")
_KEPT_ROWS = 256
_MOST_CROSSED = 1000
_MANY_LEVELS = 100


class Tables:
    """The visitors' columns that a model uses: factors as categoricals, and numbers as floats.

    ``used`` names the columns, and ``declared`` gives the levels of those that the formula calls
    factors, or None to take them from the sample.
    """

    def __init__(
        self,
        arms: pd.DataFrame,
        sample: pd.DataFrame,
        used: Collection[str],
        declared: Mapping[str, Any],
    ) -> None:
        self.arms = arms
        names = [name for name in sample.columns if name in used]
        for name in names:
            _check_name(name, arms, sample)
        self.numbers = {name for name in names if _holds_numbers(sample[name])}
        """The columns that count as numbers wherever the formula does not say otherwise."""
        self.sample = pd.DataFrame(
            {name: _checked(sample[name], declared) for name in names}, pd.RangeIndex(len(sample))
        )
        for name in names:
            if self.levels(name) is not None and f"{name}_idx" in names:
                raise ValueError(
                    f"the model would take the column '{name}_idx' for the positions of the "
                    f"levels of {name!r}: drop or rename one of the two"
                )

    def levels(self, name: str) -> "pd.Index[Any] | None":
        """The levels of a visitors' column, or None for numbers."""
        dtype = self.sample[name].dtype
        return dtype.categories if isinstance(dtype, pd.CategoricalDtype) else None

    def of_arms(self, sources: Collection[str]) -> bool:
        """Whether none of some names is a visitors' column."""
        return not any(name in self.sample.columns for name in sources)

    def rows(self, sources: Collection[str]) -> dict[str, Any]:
        """The pulls over which something that depends on these names is standardised."""
        arms, names = np.arange(len(self.arms)), [x for x in sources if x in self.sample.columns]
        if not names:
            return {"arm": arms}
        if len(names) == len(sources):
            return {"arm": np.zeros(len(self.sample), np.int64)} | encoded(self.sample[names])
        # Even steps through sorted rows make the choice independent of the sample's order.
        visitors = self.sample[names].sort_values(sorted(names))
        arm, visitor = np.meshgrid(*(_spaced(len(x), _MOST_CROSSED) for x in (arms, visitors)))
        return {"arm": arm.ravel()} | encoded(visitors.iloc[visitor.ravel()])

    def kept(self) -> pd.DataFrame:
        """The rows that the model's own data hold."""
        if self.sample.columns.empty:
            return pd.DataFrame(index=pd.RangeIndex(min(len(self.arms), _KEPT_ROWS)))
        # Even steps could fall in with a cycle in the rows, such as the days of the week.
        chosen = np.random.default_rng(0).permutation(len(self.sample))[:_KEPT_ROWS]
        return self.sample.iloc[np.sort(chosen)].reset_index(drop=True)


def encoded(sample: pd.DataFrame) -> dict[str, Any]:
    """Checked columns as a model's data: floats, or the positions of levels."""
    return {
        str(name): column.cat.codes.to_numpy(np.int64)
        if isinstance(column.dtype, pd.CategoricalDtype)
        else column.to_numpy(np.float64)
        for name, column in sample.items()
    }


def check_sample(context: Any) -> pd.DataFrame:
    """The argument ``context`` of a ready-made model."""
    if context is None:
        return pd.DataFrame()
    if not isinstance(context, pd.DataFrame):
        raise TypeError(
            "context must be a DataFrame of typical visitors, with a named column for each "
            f"feature, not {type(context).__name__}"
        )
    if context.empty:
        raise ValueError(
            f"context has no {'rows' if len(context.columns) else 'columns'}: give a table of "
            "typical visitors, from which the model takes its columns, levels and scales"
        )
    return context


def _spaced(count: int, most: int) -> Any:
    return np.arange(count) if count <= most else (np.arange(most) * 2 + 1) * count // (2 * most)


def _check_name(name: Any, arms: pd.DataFrame, sample: pd.DataFrame) -> None:
    if not isinstance(name, str) or not name:
        raise TypeError(
            f"the columns of context need names in text, not {name!r}: try context.add_prefix('x')"
        )
    if isinstance(sample[name], pd.DataFrame):
        raise ValueError(f"the column {name!r} stands twice in context")
    if name in arms.columns:
        raise ValueError(f"both the arms and context have a column {name!r}: drop or rename one")
    if name in _RESERVED or "/" in name or "::" in name:
        raise ValueError(
            f"a model's input cannot be named {name!r}: drop that column from context, or rename "
            "it if it is known before the decision"
        )


def _holds_numbers(column: "pd.Series[Any]") -> bool:
    return pd.api.types.infer_dtype(column) in _NUMBERS


def _checked(column: "pd.Series[Any]", declared: Mapping[Any, Any]) -> Any:
    name, kind = column.name, pd.api.types.infer_dtype(column)
    missing = column.isna().to_numpy()
    if kind in _NUMBERS and not missing.any():
        missing = np.isinf(column.to_numpy(np.float64))
    if missing.any():
        row = int(missing.argmax())
        raise ValueError(
            f"the column {name!r} of context holds {column.iloc[row]} in row {row}: drop such "
            "rows, or fill them in as you will for live visitors"
        )
    if declared.get(name) is not None:
        levels = pd.Index(declared[name])
        codes = levels.get_indexer(pd.Index(column))
        if codes.min() < 0:
            stray = column.tolist()[int(codes.argmin())]
            raise ValueError(f"the column {name!r} of context holds {stray!r}, which is no level")
        return pd.Categorical.from_codes(codes, levels)
    if kind == "categorical":
        return column.array
    if kind == "boolean":
        return pd.Categorical.from_codes(column.to_numpy(np.int64), pd.Index([False, True]))
    if kind in _NUMBERS and name not in declared:
        return column.to_numpy(np.float64)
    if kind != "string" and name not in declared:
        raise TypeError(
            f"the column {name!r} of context holds {kind} values, but an input is a number, a "
            "boolean, text or a categorical: derive one, such as a date's weekday, or drop it"
        )
    factor = pd.Categorical(column.tolist())
    if len(factor.categories) > max(_MANY_LEVELS, len(column) / 2):
        raise ValueError(
            f"the column {name!r} of context has {len(factor.categories):,} levels in "
            f"{len(column):,} rows, so new visitors would bring unknown ones: drop it, or make it "
            "a categorical that declares all its levels"
        )
    return factor
