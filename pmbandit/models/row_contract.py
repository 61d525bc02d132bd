"""Finds the pulls, the inputs and the outcomes of a model with a row per pull."""

from collections.abc import Collection, Iterable, Mapping
from typing import Any, NamedTuple

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pytensor.graph.traversal import toposort, walk
from pytensor.tensor.shape import Shape, Shape_i
from pytensor.tensor.subtensor import AdvancedSubtensor, Subtensor

from pmbandit.errors import UnsupportedModel
from pmbandit.inputs import Input
from pmbandit.models.graphs import Graph, constant, depends_on, substitute, uncast, uses_values

ROW_FORM = """\
    with pm.Model(coords={"arm": labels}) as model:
        arm_idx = pm.Data("arm_idx", positions, dims="pull")
        x = pm.Data("x", values, dims="pull")
        a, b = pm.Normal("a", dims="arm"), pm.Normal("b", dims="arm")
        pm.Normal("y", a[arm_idx] + b[arm_idx] * x, observed=y, dims="pull")"""
SEVERAL_OUTCOMES = """\
    with pm.Model(coords={"arm": labels}) as model:
        arm_idx = pm.Data("arm_idx", [0], dims="pull")
        p, q = pm.Beta("p", 1, 1, dims="arm"), pm.Beta("q", 1, 1, dims="arm")
        pm.Bernoulli("response", p[arm_idx], dims="pull")
        pm.Bernoulli("toxicity", q[arm_idx], dims="pull")
        pm.Deterministic("mean_reward", p - 0.5 * q, dims="arm")"""
BY_DECISION = {"mean_reward": "rate * price", "admissible": "risk < 0.3"}
"""The deterministics that a decision reads, with an example of each."""


class RowForm(NamedTuple):
    """The parts of a row model, by name, so that they are those of any copy too."""

    dim: str
    """The dimension of pulls."""
    outcomes: dict[str, tuple[str, ...]]
    """Each outcome, with the earlier ones on whose values its distribution depends."""
    data: dict[str, Input]
    """Each input, by the name of its ``pm.Data``."""
    on_rows: frozenset[str]
    """All variables that follow the pulls."""


def latent_per_pull(name: str) -> str:
    """Why a variable with a value for each pull is refused, and what to write instead."""
    return (
        f"{name!r} is a latent variable per pull, so the model would grow with its data: "
        "integrate it out, as pm.NegativeBinomial does for a Poisson's rate, pm.StudentT "
        "for a normal's scale and pm.Mixture for a class. If it is measured, make it an outcome "
        "with observed=, which may be empty like the other data of the pulls"
    )


def outcome_parts(model: pm.Model, name: str) -> list[Graph]:
    """The outcome's random variable, or its observed and unobserved parts if PyMC imputes it."""
    if model[name] in model.basic_RVs:
        return [model[name]]
    return [model[f"{name}_observed"], model[f"{name}_unobserved"]]


def _reads_other_axes(node: Any) -> bool:
    """Whether a node takes the lengths of an array's later axes only, as ``X.shape[1]`` does."""
    if isinstance(node.op, Shape_i):
        return bool(node.op.i)
    shape = node.inputs[0] if isinstance(node.op, Subtensor) else None
    if shape is None or shape.owner is None or not isinstance(shape.owner.op, Shape):
        return False
    axes = pt.as_tensor(np.arange(shape.owner.inputs[0].ndim))
    return bool(constant(substitute(node.outputs[0], {shape: axes})).all())


def _follows(graph: Graph, rows: Collection[Graph]) -> bool:
    """Whether a graph depends on the values or the number of the pulls."""

    def inputs(x: Graph) -> Iterable[Graph]:
        return [] if x.owner is None or _reads_other_axes(x.owner) else x.owner.inputs

    return any(x in rows for x in walk([graph], inputs))


def _dims(model: pm.Model, name: str) -> tuple[str | None, ...]:
    return tuple(model.named_vars_to_dims.get(name) or ())


def read_form(model: pm.Model) -> RowForm:
    """The parts of a model that has an ``arm_idx``; refuses what breaks the contract."""
    arm_idx, dims = model["arm_idx"], _dims(model, "arm_idx")
    if arm_idx not in model.data_vars or len(dims) != 1 or dims[0] in (None, "arm"):
        raise UnsupportedModel(
            '"arm_idx" must be data with a dimension of its own, which is that of the pulls: '
            'write pm.Data("arm_idx", [0], dims="pull")'
        )
    dim = str(dims[0])
    data = [x for x in model.data_vars if dim in _dims(model, x.name)]
    for x in data:
        if dim in _dims(model, x.name)[1:]:
            raise UnsupportedModel(
                f"the data {x.name!r} must have {dim!r} as its first dimension only: transpose it"
            )
    rows = {*data, model.dim_lengths[dim]}
    on_rows = {
        name
        for name, x in model.named_vars.items()
        if dim in _dims(model, name) or _follows(x, rows)
    }
    outcomes = {name: outcome_parts(model, name) for name in _find_outcomes(model, dim, on_rows)}
    parts = [x for own in outcomes.values() for x in own]
    observed = [model.rvs_to_values[own[0]] for own in outcomes.values()]
    history = [x for x in model.data_vars if any(depends_on(y, [x]) for y in observed)]
    on_rows |= {x.name for x in history if _is_only_observed(model, x, parts)}
    on_rows |= {name for name, x in model.named_vars.items() if depends_on(x, parts)}
    means = [model[name] for name in BY_DECISION if name in model.named_vars]
    for name, own in outcomes.items():
        if using := [x.name for x in means if depends_on(x, own)]:
            raise UnsupportedModel(
                f"{using[0]!r} depends on {name!r}: write it in terms of the parameters"
            )
    held = {name: holders(model, name) for name in outcomes}
    for x in history:
        users = [own[0] for name, own in outcomes.items() if not _held_by_other(x, name, held)]
        if x.name in on_rows and any(_uses_directly(y, x, parts) for y in (*users, *means)):
            raise UnsupportedModel(
                f"{x.name!r} holds the observed rewards, but the model also computes with it: "
                "pass what it needs, such as a censoring time, as an input of its own"
            )
    _check_plain_data(model, dim, on_rows, [*(own[0] for own in outcomes.values()), *means])
    inputs = {x.name: _input(model, x) for x in data if x not in (arm_idx, *history)}
    # A copy of a model lists its data in another order, and a row must mean the same in each.
    inputs = dict(sorted(inputs.items()))
    names = [*(field.name for field in inputs.values()), *(outcomes if len(outcomes) > 1 else ())]
    if twice := [name for name in names if names.count(name) > 1]:
        raise UnsupportedModel(f"two inputs are both given as {twice[0]!r}: rename one pm.Data")
    return RowForm(dim, _in_order(outcomes, held), inputs, frozenset(on_rows))


def holders(model: pm.Model, name: str) -> list[Graph]:
    """What stands for an outcome's values in the model: its variable, and its observed data."""
    observed = uncast(model.rvs_to_values.get(model[name], model[name]))
    return [model[name], *(x for x in model.data_vars if x is observed)]


def _held_by_other(data: Graph, name: str, held: Mapping[str, list[Graph]]) -> bool:
    return any(data in own for other, own in held.items() if other != name)


def _uses_directly(graph: Graph, variable: Graph, parts: list[Graph]) -> bool:
    """Whether a graph uses a variable's values otherwise than through an outcome."""
    hidden = {x: x.type() for x in parts if x is not graph and x is not variable}
    return uses_values(substitute(graph, hidden), [variable])


def _in_order(
    outcomes: Mapping[str, list[Graph]], held: Mapping[str, list[Graph]]
) -> dict[str, tuple[str, ...]]:
    """Parents first, and else by name, since a copy of a model lists them in another order."""
    left = {
        name: tuple(x for x in sorted(held) if x != name and uses_values(own[0], held[x]))
        for name, own in sorted(outcomes.items())
    }
    done: dict[str, tuple[str, ...]] = {}
    while ready := [name for name, parents in left.items() if done.keys() >= set(parents)]:
        done |= {name: left.pop(name) for name in ready}
    if left:
        raise UnsupportedModel(
            f"the outcomes {list(left)} depend on each other in a circle, which gives no joint "
            "distribution: let only the later ones depend on the earlier"
        )
    return done


def _is_only_observed(model: pm.Model, data: Graph, parts: list[Graph]) -> bool:
    return not any(depends_on(rv, [data]) for rv in model.basic_RVs if rv not in parts)


def _find_outcomes(model: pm.Model, dim: str, on_rows: set[str]) -> list[str]:
    if potentials := [x.name for x in model.potentials if x.name in on_rows]:
        raise UnsupportedModel(
            f"the Potential {potentials[0]!r} depends on the pulls: write a likelihood as the "
            f"outcome, with pm.CustomDist(..., logp=..., dims={dim!r}), and a prior without them"
        )
    found = {}
    for rv in (rv for rv in model.basic_RVs if rv.name in on_rows or _whole(model, rv) in on_rows):
        name = _whole(model, rv)
        others = [x for x in model.basic_RVs if _whole(model, x) != name]
        is_observed = outcome_parts(model, name)[0] in model.observed_RVs
        if is_observed or not any(depends_on(x, [rv]) for x in others):
            found[name] = rv
        elif dim in _dims(model, name) or not uses_values(
            rv, [x for x in model.data_vars if x.name in on_rows]
        ):
            raise UnsupportedModel(latent_per_pull(name))
        else:
            raise UnsupportedModel(
                f"the prior of {name!r} depends on the pulls' data, which keep changing: give it "
                "plain numbers, or integrate it out if it is a latent variable per pull"
            )
    if not found:
        raise UnsupportedModel(
            f"the model has no outcome, a random variable along {dim!r}: add one, as in "
            f'pm.Bernoulli("reward", logit_p=a[arm_idx], dims={dim!r})'
        )
    for name, rv in found.items():
        if rv.ndim != 1 or getattr(rv.owner.op, "ndim_supp", 0):
            raise UnsupportedModel(
                f"the outcome {name!r} must be one number per pull, with dims={dim!r}, independent "
                "of the others: put correlations into the prior"
            )
    if len(found) > 1 and "mean_reward" not in model.named_vars:
        raise UnsupportedModel(
            f"the model has several outcomes, {', '.join(map(repr, sorted(found)))}: say what to "
            'maximise in terms of the parameters, as in pm.Deterministic("mean_reward", '
            f'p - 0.5 * q, dims="arm"), or with dims={dim!r} if it depends on the inputs'
        )
    return list(found)


def _whole(model: pm.Model, rv: Graph) -> str:
    """The user's name for a variable, which PyMC splits in two if it has missing values."""
    name: str = rv.name
    stem, _, part = name.rpartition("_")
    names = (stem, f"{stem}_observed", f"{stem}_unobserved")
    is_split = part in ("observed", "unobserved") and all(x in model.named_vars for x in names)
    return stem if is_split else name


def _check_plain_data(model: pm.Model, dim: str, on_rows: set[str], graphs: list[Graph]) -> None:
    """Refuse an input without ``dims``. With one row, it would pass for a constant."""
    for node in toposort(graphs, blockers=[x for x in model.free_RVs if x.name not in on_rows]):
        is_table = isinstance(node.op, Subtensor | AdvancedSubtensor | Shape)
        for x in node.inputs[is_table:]:
            if x not in model.data_vars or x.name in on_rows or any(_dims(model, x.name)):
                continue
            is_one_row = x.get_value(borrow=True).shape[:1] == (1,) and x.type.shape[0] != 1
            if is_one_row and len(model["arm_idx"].get_value(borrow=True)) == 1:
                raise UnsupportedModel(
                    f"the data {x.name!r} has one row, like the pulls, but no dims: write "
                    f"dims={dim!r} if it is an input, or else name its own dimension"
                )


def labels_of(model: pm.Model, dim: str) -> tuple[Any, ...]:
    """The labels of a dimension, or its positions if it has none."""
    labels = model.coords[dim]
    return tuple(range(int(constant(model.dim_lengths[dim]))) if labels is None else labels)


def _input(model: pm.Model, data: Graph) -> Input:
    name, shape = data.name, data.get_value(borrow=True).shape[1:]
    stem, whole = name.removesuffix("_idx"), not data.dtype.startswith("float")
    if stem != name and stem in model.coords:
        return Input(stem, shape, labels_of(model, stem), whole=True)
    if data.dtype == "bool" and not shape:
        return Input(name, levels=(False, True), whole=True)
    columns = model.coords.get(_dims(model, name)[1]) if len(shape) == 1 else None
    return Input(name, shape, None, None if columns is None else tuple(columns), whole)
