"""Design matrices: the arms' features as numbers."""

from collections.abc import Hashable
from typing import Any

import numpy as np
import pandas as pd

from pmbandit import checks
from pmbandit.arms import ArmsLike, arm_table, distinct_labels
from pmbandit.numerics.jit import Floats


def as_factor(column: "pd.Series[Any]") -> "pd.Categorical[Any] | None":
    """A categorical or text column with its levels, sorted unless declared; None for numbers."""
    missing = column.isna() | column.isin([np.inf, -np.inf])
    if missing.any():
        arm = column.index[missing].tolist()[0]
        raise ValueError(f"the column {column.name!r} holds {column[arm]} for the arm {arm!r}")
    return None if pd.api.types.is_numeric_dtype(column) else pd.Categorical(column)


def design_matrix(arms: ArmsLike, formula: str | None = None) -> pd.DataFrame:
    """The arms' features, one row per arm and one column per coefficient.

    Parameters
    ----------
    arms
        A table of arms. Arms without columns get one coefficient each and no intercept.
    formula
        A formulaic formula such as ``"colour * font + layout"``. By default there is an
        intercept, a dummy for each level but the first of each factor, and each numeric column.

    Examples
    --------
    >>> from pmbandit import factorial
    >>> design_matrix(factorial(colour=["red", "blue"])).to_numpy()
    array([[1., 0.],
           [1., 1.]])
    """
    table = arm_table(arms)
    factors = {name: as_factor(column) for name, column in table.items()}
    if formula is not None:
        design = pd.DataFrame(evaluate_formula(table, formula), index=table.index, dtype=float)
    elif table.columns.empty:
        design = pd.DataFrame(np.eye(len(table)), table.index, table.index.astype(str))
    else:
        design = _main_effects(table, factors)
    checks.finite("the design matrix", design)
    return design.rename_axis(columns="coef")


def evaluate_formula(table: pd.DataFrame, formula: str, full_rank: bool = True) -> Any:
    """formulaic's model matrix. Without ``full_rank``, every level keeps its column."""
    import formulaic

    if "~" in formula.strip().removeprefix("~"):
        raise ValueError(f"the formula {formula!r} must have no left-hand side")
    try:
        return formulaic.model_matrix(
            formula, table, context={}, na_action="raise", ensure_full_rank=full_rank
        )
    except formulaic.errors.FormulaicError as error:
        raise ValueError(
            f"cannot read the formula {formula!r} over the columns {list(table.columns)}: {error}"
        ) from None


def _main_effects(table: pd.DataFrame, factors: dict[Hashable, Any]) -> pd.DataFrame:
    columns: list[tuple[str, Floats]] = []
    needs_intercept = True
    for name, factor in factors.items():
        if factor is None:
            values = table[name].to_numpy(float)
            needs_intercept &= not (values[0] != 0 and np.all(values == values[0]))
            columns.append((str(name), values))
        else:
            levels = enumerate(factor.categories[1:], 1)
            columns += [(f"{name}[{level}]", factor.codes == code) for code, level in levels]
    if needs_intercept:
        columns.insert(0, ("Intercept", np.ones(len(table))))
    names = distinct_labels("coefficient names", [name for name, _ in columns])
    return pd.DataFrame(np.column_stack([c for _, c in columns]), table.index, names, dtype=float)
