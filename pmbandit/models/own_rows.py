"""The rows that a model's own ``pm.Data`` and ``observed=`` hold."""

import numpy as np
import pymc as pm
import pytensor.tensor as pt

from pmbandit.errors import UnsupportedModel
from pmbandit.inputs import Inputs
from pmbandit.models.graphs import constant, substitute, uncast
from pmbandit.models.row_contract import RowForm, labels_of, outcome_parts
from pmbandit.numerics.jit import Floats, Ints

type History = tuple[Ints, Floats, dict[str, Floats]]
"""Arms, encoded inputs, and each outcome's values, which are NaN where it was not observed."""


def own_rows(model: pm.Model, form: RowForm, inputs: Inputs) -> tuple[Floats, History | None]:
    """The encoded inputs of all rows; and arms, inputs and rewards of the observed ones."""
    arms = model["arm_idx"].get_value()
    rewards = {k: x for k in form.outcomes if (x := _observed_rewards(model, k)) is not None}
    data = {name: model[name].get_value() for name in form.data}
    for name, length in ((name, len(x)) for name, x in (data | rewards).items()):
        if length != len(arms):
            raise UnsupportedModel(
                f"{name!r} has {length} rows, but 'arm_idx' has {len(arms)}: give all of them "
                "one row per pull"
            )
    encoded = np.empty((len(arms), inputs.width))
    for (name, values), field, where in zip(data.items(), inputs, inputs.slices, strict=True):
        encoded[:, where] = values.reshape(len(arms), where.stop - where.start)
        _check(name, encoded[:, where], None if field.levels is None else len(field.levels))
    if not (seen := ~np.isnan(list(rewards.values())).all(axis=0)).any():
        return encoded, None
    _check("arm_idx", arms[:, None], len(labels_of(model, "arm")))
    return encoded, (
        arms[seen].astype(np.int64),
        encoded[seen],
        {k: x[seen] for k, x in rewards.items()},
    )


def _check(name: str, values: Floats, levels: int | None) -> None:
    fine = np.isfinite(values) if levels is None else np.isin(values, np.arange(levels))
    if not fine.all():
        row, column = np.argwhere(~fine)[0]
        need = "a finite number" if levels is None else f"a position from 0 to {levels - 1}"
        raise ValueError(
            f"the data {name!r} hold {values[row, column]:g} in row {row}, but need {need}"
        )


def _observed_rewards(model: pm.Model, name: str) -> Floats | None:
    """The reward of each row, NaN where PyMC would impute it; None without ``observed=``."""
    observed, *unobserved = outcome_parts(model, name)
    if observed not in model.observed_RVs:
        return None
    # Before its cast, a fraction given for a count can still be seen, and so be refused.
    values = constant(uncast(model.rvs_to_values[observed]))
    if not unobserved:
        return values
    joined = model[name]
    marks = {
        joined.owner.inputs[0]: pt.zeros(model["arm_idx"].shape),
        observed: pt.ones(len(values)),
    }
    is_seen = constant(substitute(joined, marks)) == 1
    rewards = np.full(len(is_seen), np.nan)
    rewards[is_seen] = values
    return rewards
