"""Design matrices: the arms' features as numbers."""

import math
from collections.abc import Hashable, Iterable
from functools import reduce
from itertools import combinations
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy import linalg, sparse

from pmbandit import checks
from pmbandit.arms import ArmsLike, arm_table, distinct_labels
from pmbandit.numerics.jit import Floats

_MOST_IN_FORMULA = 50_000_000  # arms times columns, since formulaic writes out every 0


class Columns(NamedTuple):
    """Named columns with a row per arm. They are sparse, as a factor may have very many levels."""

    names: list[str]
    matrix: "sparse.csr_array"

    @classmethod
    def of(cls, names: Iterable[str], values: Any) -> "Columns":
        """From any matrix."""
        return cls(list(names), sparse.csr_array(values, dtype=float))

    @classmethod
    def of_factor(cls, name: Hashable, factor: "pd.Categorical[Any]") -> "Columns":
        """A column for each level."""
        ones = sparse.eye_array(len(factor.categories), format="csr")
        return cls.of((f"{name}[{level}]" for level in factor.categories), ones[factor.codes])

    @classmethod
    def joined(cls, parts: "Iterable[Columns]", arms: int) -> "Columns":
        """Side by side."""
        every = [cls.of([], np.empty((arms, 0))), *parts]
        names = (name for part in every for name in part.names)
        return cls.of(names, sparse.hstack([part.matrix for part in every]))


def as_factor(column: "pd.Series[Any]") -> "pd.Categorical[Any] | None":
    """A categorical or text column with its levels, sorted unless declared; None for numbers."""
    missing = column.isna() | column.astype(object).isin([np.inf, -np.inf])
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

    Returns
    -------
    DataFrame
        The design, with the arms' labels as its index and the coefficients' names as its columns.

    Examples
    --------
    >>> from pmbandit import factorial
    >>> design_matrix(factorial(colour=["red", "blue"])).to_numpy()
    array([[1., 0.],
           [1., 1.]])
    """
    table = arm_table(arms)
    names, matrix = design_columns(table, formula)
    advice = "pass the arms to a model, which stores only the entries that are not 0"
    checks.fits("arms times columns", math.prod(matrix.shape), advice)
    return pd.DataFrame(matrix.toarray(), table.index, pd.Index(names, name="coef"))


def design_columns(table: pd.DataFrame, formula: str | None) -> Columns:
    """The columns of ``design_matrix``."""
    factors = {name: as_factor(column) for name, column in table.items()}
    if formula is not None:
        design = evaluate_formula(table, formula)
        return Columns.of(design.columns, checks.finite("the design matrix", design))
    if table.columns.empty:
        return Columns.of(table.index.astype(str), sparse.eye_array(len(table)))
    return _main_effects(table, factors)


def check_formula(formula: object) -> None:
    """Refuse what is not text, such as a table of visitors in the formula's place."""
    if not isinstance(formula, str):
        hint = ": pass visitors as context=" if isinstance(formula, pd.DataFrame) else ""
        raise TypeError(f"formula must be text, not {type(formula).__name__}{hint}")


def evaluate_formula(table: pd.DataFrame, formula: str, full_rank: bool = True) -> Any:
    """formulaic's model matrix. Without ``full_rank``, every level keeps its column."""
    import formulaic

    check_formula(formula)
    if "~" in formula.strip().removeprefix("~"):
        raise ValueError(f"the formula {formula!r} must have no left-hand side")
    try:
        _check_width(table, formulaic.Formula(formula))
        return _model_matrix(table, formula, full_rank)
    except (formulaic.errors.FormulaicError, TypeError) as error:
        raise ValueError(
            f"cannot read the formula {formula!r} over the columns {list(table.columns)}: {error}"
        ) from None


def _check_width(table: pd.DataFrame, formula: Any) -> None:
    """Count the levels of a formula's terms before any column is made."""

    def width(factor: Any) -> int:
        named = (table[name] for name in factor.required_variables if name in table.columns)
        is_coded = factor.expr.startswith("C(")
        if not is_coded and factor.expr not in table.columns:
            return 1
        return math.prod(x.nunique() for x in named if is_coded or as_factor(x) is not None)

    terms = (term for term in formula if hasattr(term, "factors"))
    columns = sum(math.prod(map(width, term.factors)) for term in terms)
    advice = "drop the widest interactions, or the formula: main effects alone have no such limit"
    what = f"{len(table):,} arms times the formula's {columns:,} columns"
    checks.fits(what, len(table) * columns, advice, _MOST_IN_FORMULA)


def _model_matrix(table: pd.DataFrame, formula: Any, full_rank: bool) -> Any:
    import formulaic

    # formulaic takes most of pandas' types of text for numbers, but never plain objects.
    plain = {
        name: object
        for name, dtype in table.dtypes.items()
        if dtype.kind in "OSU" and not isinstance(dtype, pd.CategoricalDtype)
        if not pd.api.types.is_numeric_dtype(dtype)
    }
    return formulaic.model_matrix(
        formula, table.astype(plain), context={}, na_action="raise", ensure_full_rank=full_rank
    )


def centre_and_scale(values: Floats) -> tuple[float, float]:
    """The mean and the standard deviation; for a constant, its value and its size or 1."""
    if np.ptp(values) <= 1e-14 * abs(values[0]):
        return values[0], abs(values[0]) or 1.0
    return float(values.mean()), float(values.std())


def term_columns(
    table: pd.DataFrame, formula: str | None, margins: bool = False
) -> dict[str, Columns]:
    """The columns of each term but the intercept: one for every level, and numbers standardised.

    ``margins`` adds the terms that centring brings in, such as ``a`` for ``a:x``.
    """
    factors = {name: as_factor(column) for name, column in table.items()}
    if formula is None:
        return {
            str(name): Columns.of(
                [str(name)], _standardised(table[name].to_numpy(float), [])[:, None]
            )
            if factor is None
            else Columns.of_factor(name, factor)
            for name, factor in factors.items()
        }
    spec = evaluate_formula(table, formula, full_rank=False).model_spec
    blocks = _factor_columns(table, spec)
    terms = [[factor for factor in term.factors if factor in blocks] for term in spec.terms]
    if margins:
        for term in terms.copy():
            numbers = [factor for factor in term if factor not in spec.factor_contrasts]
            for count in range(1, len(numbers) + 1):
                terms += [[f for f in term if f not in out] for out in combinations(numbers, count)]
    products = {
        ":".join(map(str, term)): reduce(_interact, (blocks[factor] for factor in term))
        for term in {frozenset(term): term for term in terms if term}.values()
    }
    return {name: Columns.of(x.columns, x.to_numpy()) for name, x in products.items()}


def _factor_columns(table: pd.DataFrame, spec: Any) -> dict[Any, pd.DataFrame]:
    """The columns of each of a formula's factors, which in formulaic's terms include numbers."""
    from formulaic import Formula
    from formulaic.parser.types import Term

    sources = {
        factor: {part for name in names for part in (name, name.root)} & set(table.columns)
        for factor, names in spec.factor_variables.items()
    }
    blocks: dict[Any, pd.DataFrame] = {}
    done: list[tuple[set[str], Floats]] = []
    in_order = dict.fromkeys(factor for term in spec.terms for factor in term.factors)
    for factor in sorted(in_order, key=lambda factor: len(sources.get(factor, ()))):
        if factor.eval_method is factor.EvalMethod.LITERAL:
            continue
        matrix = _model_matrix(table, Formula([Term([factor])]), full_rank=False)
        blocks[factor] = block = pd.DataFrame(matrix, dtype=float).reset_index(drop=True)
        if factor not in spec.factor_contrasts:
            checks.finite("the design matrix", block)
            for name in block:
                # A new origin adds a multiple of x to x², so x² counts only for what x leaves.
                earlier = [values for source, values in done if set() < source <= sources[factor]]
                block[name] = values = _standardised(block[name].to_numpy(), earlier)
                done.append((sources[factor], values))
    return blocks


def _standardised(values: Floats, earlier: list[Floats]) -> Floats:
    """With mean 0 and sd 1, and orthogonal to ``earlier`` such columns; 0 if nothing is left."""
    centre, scale = centre_and_scale(values)
    rest = (values - centre) / scale
    if earlier:
        others = np.column_stack(earlier)
        rest -= others @ np.linalg.lstsq(others, rest)[0]
    return rest / rest.std() if rest.std() > 1e-9 else np.zeros(len(rest))


def _interact(first: pd.DataFrame, second: pd.DataFrame) -> pd.DataFrame:
    names = [f"{a}:{b}" for b in second.columns for a in first.columns]
    return pd.DataFrame(linalg.khatri_rao(second.to_numpy().T, first.to_numpy().T).T, columns=names)


def _main_effects(table: pd.DataFrame, factors: dict[Hashable, Any]) -> Columns:
    parts: list[Columns] = []
    needs_intercept = True
    for name, factor in factors.items():
        if factor is None:
            values = table[name].to_numpy(float)
            needs_intercept &= not (values[0] != 0 and np.all(values == values[0]))
            parts.append(Columns.of([str(name)], values[:, None]))
        else:
            names, matrix = Columns.of_factor(name, factor)
            parts.append(Columns(names[1:], matrix[:, 1:]))
    if needs_intercept:
        parts.insert(0, Columns.of(["Intercept"], np.ones((len(table), 1))))
    design = Columns.joined(parts, len(table))
    distinct_labels("coefficient names", design.names)
    return design
