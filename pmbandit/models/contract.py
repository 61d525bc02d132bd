"""The contract that a model keeps, checked with messages that show the fix."""

from typing import Any

import pymc as pm
from pytensor.graph.traversal import ancestors
from pytensor.tensor import TensorVariable
from pytensor.tensor.random.op import RandomVariable

from pmbandit.errors import UnsupportedModel
from pmbandit.models.constraint import check_kind
from pmbandit.models.copying import detached, frozen, without
from pmbandit.models.graphs import depends_on, parameters_of, shape_of
from pmbandit.models.row_contract import BY_DECISION, ROW_FORM, SEVERAL_OUTCOMES, RowForm, read_form

_EXAMPLE = 'pm.Bernoulli("reward", p=rate, dims="arm")'
_ARM = ("arm",)


def checked_copy(model: Any) -> tuple[pm.Model, RowForm | None]:
    """A copy of a model that keeps the contract, which no later change of data reaches.

    With it come the parts of a row model, or None for the short form.
    """
    if not isinstance(model, pm.Model):
        raise TypeError(
            f"model must be a pm.Model, such as pmb.models.bernoulli(arms), "
            f"not {type(model).__name__}"
        )
    is_free = "reward" in model.named_vars and model["reward"] in model.free_RVs
    is_short = is_free and tuple(model.named_vars_to_dims.get("reward", ())) == ("arm",)
    has_rows = "arm_idx" in model.named_vars and not is_short
    if "arm" not in model.coords:
        raise UnsupportedModel(
            'the model has no coordinate "arm": write pm.Model(coords={"arm": labels})'
            + _row_advice(model)
        )
    if model.name:
        raise UnsupportedModel("a model's name renames its variables: write pm.Model() without one")
    if not has_rows:
        _check_reward(model)
    if named := [rv.name for rv in model.basic_RVs if not isinstance(rv, TensorVariable)]:
        raise UnsupportedModel(
            f"{named[0]!r} comes from pymc.dims, which is not served: write it with PyMC's own "
            "distributions, as in pm.Normal(..., dims=...)"
        )
    check_kind(model)
    if has_rows:
        form = read_form(model)
        _check_parameters([rv for rv in model.free_RVs if rv.name not in form.on_rows])
        return detached(model), form
    return _short_copy(model), None


def _row_advice(model: pm.Model) -> str:
    """The row form, for what looks like a regression."""
    if not model.observed_RVs or "arm_idx" in model.named_vars:
        return ""
    return (
        '. To use a regression with observed= as it stands, give it data "arm_idx" with the '
        f"position of each row's arm:\n{ROW_FORM}"
    )


def _check_reward(model: pm.Model) -> None:
    if "reward" not in model.named_vars:
        raise UnsupportedModel(
            f'the model has no variable "reward": add one pull of each arm, as in {_EXAMPLE}'
            + _row_advice(model)
        )
    if model["reward"] not in model.free_RVs:
        raise UnsupportedModel(
            f'"reward" must be an unobserved random variable, as in {_EXAMPLE}; '
            "data go to agent.update(arms, rewards), not to observed=" + _row_advice(model)
        )
    if tuple(model.named_vars_to_dims.get("reward", ())) != ("arm",):
        raise UnsupportedModel(
            f'"reward" needs dims="arm", as in {_EXAMPLE}, or for a row per pull the data '
            'pm.Data("arm_idx", [0], dims="pull")'
        )
    if getattr(model["reward"].owner.op, "ndim_supp", 0):
        raise UnsupportedModel(
            'arms are pulled one at a time, so "reward" must be univariate; '
            "put the correlation between arms into the prior"
        )


def _check_parameters(parameters: list[Any]) -> None:
    if not parameters:
        raise UnsupportedModel(
            'the model has nothing to learn: add a prior, as in rate = pm.Beta("rate", 1, 1, '
            'dims="arm")'
        )
    for rv in parameters:
        if not rv.dtype.startswith("float"):
            raise UnsupportedModel(
                f"the parameter {rv.name!r} is discrete: sum it out, with pm.Mixture for example"
            )


def unused_variables(model: pm.Model) -> list[str]:
    """The variables on ``arm`` that nothing uses, which in the short form pass for parameters."""
    used = set(ancestors([x for y in model.named_vars.values() if y.owner for x in y.owner.inputs]))
    on_arm = (x for x in model.free_RVs if tuple(model.named_vars_to_dims.get(x.name, ())) == _ARM)
    return [x.name for x in on_arm if x not in used and x.name != "reward"]


def no_outcomes(names: list[str]) -> str:
    """The warning about ``unused_variables``."""
    return (
        f"nothing in the model uses {', '.join(map(repr, names))}, and the agent will never learn "
        'about it: with dims="arm", only "reward" is an outcome. For several outcomes, write a '
        f"row per pull:\n{SEVERAL_OUTCOMES}"
    )


def _short_copy(model: pm.Model) -> pm.Model:
    copy = frozen(model)
    # Nothing depends on them, so the posterior of the others is the same without them.
    if discrete := [x for x in unused_variables(model) if not model[x].dtype.startswith("float")]:
        copy = without(copy, discrete)
    reward = copy["reward"]
    parameters = [rv for rv in copy.free_RVs if rv is not reward]
    _check_parameters(parameters)
    means = [copy[name] for name in BY_DECISION if name in copy.named_vars]
    for variable in [*parameters, *copy.observed_RVs, *copy.potentials, *means]:
        if depends_on(variable, [reward]):
            raise UnsupportedModel(
                f'{variable.name!r} depends on "reward": write it in terms of the parameters'
            )
    for given in parameters_of(reward) if isinstance(reward.owner.op, RandomVariable) else []:
        if given.ndim == 1 and shape_of(given) not in ((1,), shape_of(reward)):
            raise UnsupportedModel(
                f'a parameter of "reward" has shape {shape_of(given)}, but needs one value per '
                'arm: give its prior dims="arm"'
            )
    for found in means:
        if shape_of(found) != shape_of(reward):
            raise UnsupportedModel(
                f'"{found.name}" has shape {shape_of(found)}, but needs one value per arm: '
                f'pm.Deterministic("{found.name}", {BY_DECISION[found.name]}, dims="arm")'
            )
    return copy
