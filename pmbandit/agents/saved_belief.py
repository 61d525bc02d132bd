"""The model and the backend of a Bayesian agent, in a file."""

from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

import pymc as pm

from pmbandit import models, storage
from pmbandit.agents.bayesian import BayesianAgent
from pmbandit.agents.fingerprint import compare, fingerprint
from pmbandit.agents.saving import settings_of
from pmbandit.backends import BUILT_IN, Backend
from pmbandit.encoding import can_store
from pmbandit.models.recipe import Recipe
from pmbandit.models.regression import hierarchical_from_design, linear_from_design

STATE_VERSION = 1
"""Raise this when a built-in backend's state changes meaning: older files are then refitted."""

# None of these takes a formula.
_BUILDERS: dict[str, Callable[..., pm.Model]] = {
    "bernoulli": models.bernoulli,
    "poisson": models.poisson,
    "exponential": models.exponential,
    "normal": models.normal,
    "probit": partial(linear_from_design, "probit"),
    "logit": partial(linear_from_design, "logit"),
    "hierarchical": hierarchical_from_design,
}


def _describe_backend(backend: Backend) -> dict[str, Any]:
    kind = type(backend)
    is_own = BUILT_IN.get(backend.name) is not kind
    settings = {k: v for k, v in settings_of(backend, kind).items() if can_store(v)}
    return {"name": backend.name, "class": kind.__name__ if is_own else None, "settings": settings}


def describe(agent: BayesianAgent) -> dict[str, Any]:
    """The parts ``model`` and ``backend`` of a file."""
    belief, model = agent._belief, agent.read_model
    return {
        "model": {
            "recipe": None if agent._recipe is None else agent._recipe._asdict(),
            "variables": list(model.source.named_vars),
            "fingerprint": model.once("fingerprint", lambda: fingerprint(model)),
        },
        "backend": {
            **_describe_backend(belief.fit.backend),
            "automatic": belief.automatic,
            "generator": belief.rng,
            "sample_seed": belief.sample_seed,
            "fitted_at": belief.fit.version,
            "state_version": STATE_VERSION,
            "state": dict(belief.fit.state),
        },
    }


def ready_made(saved: Mapping[str, Any]) -> pm.Model:
    """The model of a file's recipe."""
    recipe = Recipe(**saved["recipe"])
    model = _BUILDERS[recipe.name](recipe.arms, **recipe.arguments)
    if added := [name for name in saved["variables"] if name not in model.named_vars]:
        raise ValueError(
            f"{added[0]!r} was added to the saved {recipe.name} model: build that model again "
            "and pass it as load(path, model=...)"
        )
    return model


def backend_for(saved: Mapping[str, Any], given: Any) -> Backend:
    """The saved backend. One that the user passes must be of its class and settings."""
    if given is None or (saved["class"] is None and given in (saved["name"], "auto")):
        return BUILT_IN[saved["name"]](**saved["settings"])
    if not isinstance(given, Backend):
        raise TypeError(f"backend must be the saved backend's object, not {given!r}")
    ours = _describe_backend(given)
    kind = saved["class"] or BUILT_IN[saved["name"]].__name__
    settings = {name: ours["settings"].get(name) for name in saved["settings"]}
    if type(given).__name__ != kind or not storage.same(settings, saved["settings"]):
        raise ValueError(
            f"the agent was saved with the backend {kind} and the settings {saved['settings']}, "
            f"not with {given!r}; to change it, load the agent and call with_backend"
        )
    return given


def check_model(model: pm.Model, contents: Mapping[str, Any], is_passed: bool) -> bool:
    """Refuse another model than the saved one. Returns whether the saved state fits it."""
    labels, saved = contents["arms"].index.tolist(), contents["model"]["fingerprint"]
    difference, same_points = compare(models.ReadModel(model), labels, saved)
    if difference and is_passed:
        raise ValueError(
            f"this is not the model that was saved: {difference}. Load the agent with the saved "
            "model; agent.with_model(other) then moves its history to another"
        )
    if difference:
        raise ValueError(
            f"the saved model is not the ready-made one that it began as, for {difference}: "
            "build the changed model again and pass it as load(path, model=...)"
        )
    return same_points


def restore(agent: BayesianAgent, contents: Mapping[str, Any], same_points: bool) -> None:
    """Put the backend's state into a new agent, or leave it to be fitted anew."""
    belief, saved = agent._belief, contents["backend"]
    belief.automatic = saved["automatic"]
    belief.rng, belief.sample_seed = saved["generator"], saved["sample_seed"]
    if same_points and (saved["class"] or saved["state_version"] == STATE_VERSION):
        belief.fit = belief.fit._replace(version=saved["fitted_at"], state=saved["state"])
    if agent._recipe is None and (recipe := contents["model"]["recipe"]):
        agent._recipe = Recipe(**recipe)
