"""Tells whether a model is the one that an agent was saved with, by its values at stored points."""

from collections.abc import Mapping
from functools import partial
from typing import Any

import numpy as np

from pmbandit.models.copying import double_precision, is_single_precision
from pmbandit.models.graphs import COMPILING
from pmbandit.models.probing import one_by_one
from pmbandit.models.reader import ReadModel
from pmbandit.models.row_likelihood import RowLikelihood
from pmbandit.numerics.jit import Floats
from pmbandit.numerics.links import inverse_link

# Of the unconstrained values: wide ones reach a truncation, narrow ones keep a link off 0 and 1.
_SPREADS = np.repeat([0.1, 1.0, 2.0, 4.0], 3)
_WHOLE_REWARDS, _REAL_REWARDS = [0.0, 1.0, 2.0, 7.0], [-1.5, 0.0, 0.3, 0.9, 2.5, 40.0]


@double_precision()
def _measure(
    model: ReadModel, values: Mapping[str, Floats], rewards: list[float], at: Any = None
) -> dict[str, Any]:
    prior, likelihood = model.prior, model.likelihood
    rows = prior.layout.pack(values[name] for name in model.names)
    points, free = model.from_value_rows(rows), prior.unconstrain(rows)
    if (functions := model.row_functions) is not None:
        arms, inputs = at["arms"], at["inputs"]
        by_arm = [function(rows, arms, inputs) for function in functions.parameters]
        by_arm = by_arm or [
            functions.log_density(rows, arms, inputs, np.resize(rewards, len(arms)))
        ]
        means = functions.scores(rows, arms, inputs)
    elif likelihood.parameters:
        build = partial(one_by_one, prior.layout, likelihood.parameters)
        by_arm = model.once("likelihood's parameters", build)(rows)
        if likelihood.link is not None:
            by_arm = [inverse_link(likelihood.link, np.ascontiguousarray(by_arm[0]))]
    else:
        arms = np.arange(model.arms)
        by_arm = [
            model.support.reward_density(free, arms, np.full(model.arms, r))[0] for r in rewards
        ]
    limits = {}
    if model.constraint is not None:
        where = (at["arms"], at["inputs"]) if at else (np.arange(model.arms), model.typical_inputs)
        limits["admissible"] = model.constraint.margins(rows, *where)
    return {
        **limits,
        "log_prior": prior.log_density(free)[0],
        "likelihood": np.stack(by_arm),
        "mean_reward": means if functions else model.means(model.scores(points)),
        "points": points,
        "unconstrained": free,
    }


def _rows(model: ReadModel) -> dict[str, Any] | None:
    """Fixed data rows of all magnitudes, since nothing tells in which units the inputs come."""
    if not isinstance(likelihood := model.likelihood, RowLikelihood):
        return None
    inputs = likelihood.inputs
    count = max(97, 3 * model.arms, *(2 * len(field.levels or ()) for field in inputs))
    arms, rows = likelihood.probe_rows(count)
    sizes = np.geomspace(0.1, 1e5, count) * np.where(np.arange(count) % 5 == 4, -1, 1)
    for field, where in zip(inputs, inputs.slices, strict=True):
        if field.levels is None and field.name not in likelihood.indexing:
            rows[:, where] *= (np.ceil(abs(sizes)) if field.whole else sizes)[:, None]
    return {"arms": arms, "inputs": rows, "fields": _fields(model)}


def _fields(model: ReadModel) -> list[str] | None:
    """Each input with the labels that give its numbers their meaning."""
    if model.inputs is None:
        return None
    return [
        f"{x.name}{[*map(str, x.levels or x.columns or ())] or list(x.shape) or ''}"
        for x in model.inputs
    ]


def fingerprint(model: ReadModel) -> dict[str, Any]:
    """Values of the parameters by name, and what the model makes of them."""
    if len(model.by_outcome) > 1:
        return {"outcomes": [{"name": k, **fingerprint(x)} for k, x in model.by_outcome.items()]}
    prior = model.prior
    spots = np.random.default_rng(0).normal(size=(len(_SPREADS), prior.free.size))
    spots *= _SPREADS[:, None]
    if any(start is not None for start in prior.model.rvs_to_initial_values.values()):
        # The prior may be zero at every random point, as for many rates held in order.
        with COMPILING:
            start = prior.model.initial_point(random_seed=0)
        spots[0] = prior.free.pack(start[name][None] for name in prior.free.names)[0]
    rewards = _WHOLE_REWARDS if model.family.whole else _REAL_REWARDS
    with np.errstate(all="ignore"):
        values = prior.layout.unpack(prior.constrain(spots))
        measured = _measure(model, values, rewards, rows := _rows(model))
    measured |= {} if rows is None else {"rows": rows}
    return {"family": model.family.name, "values": values, "rewards": rewards, **measured}


def _agree(ours: Floats, saved: Floats, rtol: float = 1e-7, atol: float = 1e-12) -> bool:
    return ours.shape == saved.shape and np.allclose(ours, saved, rtol, atol, equal_nan=True)


def _labels_differ(ours: list[Any], saved: list[Any]) -> str | None:
    if missing := set(saved) - set(ours):
        return f"it lacks the arm {next(label for label in saved if label in missing)!r}"
    if extra := set(ours) - set(saved):
        return f"it has the new arm {next(label for label in ours if label in extra)!r}"
    return None if ours == saved else "its arms are in another order"


def compare(
    model: ReadModel, labels: list[Any], saved: Mapping[str, Any], knows_constraints: bool = True
) -> tuple[str | None, bool]:
    """How a model differs from a fingerprint, or None; and whether a point means the same."""
    if difference := _labels_differ(model.labels, labels):
        return difference, False
    parts = {x["name"]: x for x in saved.get("outcomes", ())}
    if (parts or len(model.by_outcome) > 1) and list(parts) != list(model.by_outcome):
        return f"it has the outcomes {list(model.by_outcome)}, not {list(parts) or 'one'}", False
    if parts:
        found = {name: compare(x, labels, parts[name]) for name, x in model.by_outcome.items()}
        differences = [f"at the outcome {name!r}, {x}" for name, (x, _) in found.items() if x]
        return next(iter(differences), None), all(same for _, same in found.values())
    shapes = dict(zip(model.names, model.prior.layout.shapes, strict=True))
    saved_shapes = {name: values.shape[1:] for name, values in saved["values"].items()}
    if shapes != saved_shapes:
        return f"its variables and their shapes are {shapes}, not {saved_shapes}", False
    if model.family.name != saved["family"].lstrip("_"):  # The first release wrote "_Hurdle".
        return f"its reward is {model.family.name}, not {saved['family']}", False
    if knows_constraints and (model.constraint is not None) != ("admissible" in saved):
        return f"it {'has' if model.constraint else 'lacks'} the constraint 'admissible'", False
    rows = saved.get("rows")
    if (fields := _fields(model)) != (saved_fields := rows and list(rows["fields"])):
        described = [
            "the short form" if x is None else f"the inputs {x}" for x in (fields, saved_fields)
        ]
        return f"it has {described[0]}, not {described[1]}", False
    try:
        with np.errstate(all="ignore"):
            ours = _measure(model, saved["values"], saved["rewards"], rows)
    except IndexError:
        return "it takes another range of inputs", False
    rounding = 1e-4 if is_single_precision(model.source) else 0.0
    # PyMC keeps some constants in single precision, depending on how they were spelled.
    if not _agree(
        ours["log_prior"], saved["log_prior"], 1e-9 + rounding, 2e-7 * (model.size + 4) + rounding
    ):
        return "its prior has another log density", False
    if not _agree(ours["likelihood"], saved["likelihood"], 1e-7 + rounding, 1e-12 + rounding):
        return "its likelihood differs, as with another design or link", False
    if not _agree(ours["mean_reward"], saved["mean_reward"], 1e-7 + rounding, 1e-12 + rounding):
        return "its mean rewards differ", False
    if "admissible" in saved and not _agree(
        ours["admissible"], saved["admissible"], 1e-6 + rounding
    ):
        return "its constraint 'admissible' differs, as with another limit", False
    return None, all(_agree(ours[name], saved[name]) for name in ("points", "unconstrained"))
