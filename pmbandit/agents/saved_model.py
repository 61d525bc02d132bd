"""The model and the backend of a Bayesian agent, in a file."""

import inspect
from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import partial
from typing import Any

import pymc as pm
import pytensor

from pmbandit import models, storage
from pmbandit.agents import recent_models
from pmbandit.agents.fingerprint import compare, fingerprint
from pmbandit.agents.posterior import Posterior
from pmbandit.agents.randomness import Randomness
from pmbandit.agents.settings import attributes
from pmbandit.backends import BUILT_IN, Auto, Backend
from pmbandit.encoding import can_store
from pmbandit.models.measured import counts_rows, independent_ratings, ratings_rows, revenue_rows
from pmbandit.models.rates import independent_rates, pooled_rates
from pmbandit.models.reader import ReadModel
from pmbandit.models.recipe import Recipe
from pmbandit.models.regression import hierarchical_from_design, linear_from_design
from pmbandit.models.row_regression import binary_rows, hierarchical_rows, linear_rows
from pmbandit.observations import Observations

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
    "binary_rows": binary_rows,
    "hierarchical_rows": hierarchical_rows,
    "linear_rows": linear_rows,
    "independent_rates": independent_rates,
    "pooled_rates": pooled_rates,
    "revenue_rows": revenue_rows,
    "counts_rows": counts_rows,
    "independent_ratings": independent_ratings,
    "ratings_rows": ratings_rows,
}


def _describe_backend(backend: Backend) -> dict[str, Any]:
    """A backend's settings are its attributes that are named after its class's arguments."""
    kind, held = type(backend), attributes(backend)
    names = [name for name in inspect.signature(kind).parameters if name in held]
    return {
        "name": backend.name,
        "class": None if BUILT_IN.get(backend.name) is kind else kind.__name__,
        "settings": {name: held[name] for name in names if can_store(held[name])},
    }


def describe(
    posterior: Posterior, recipe: Recipe | None, random: Randomness, observations: Observations
) -> dict[str, Any]:
    """The parts ``model`` and ``backend`` of a file."""
    model, is_current = posterior.model, posterior.version == observations.version
    return {
        "model": {
            "recipe": None if recipe is None else recipe._asdict(),
            "variables": list(model.source.named_vars),
            "fingerprint": model.once("fingerprint", lambda: fingerprint(model)),
        },
        "backend": {
            **_describe_backend(posterior.backend.serving(model, posterior.state)),
            "automatic": (is_auto := isinstance(posterior.backend, Auto)),
            "auto_settings": _describe_backend(posterior.backend)["settings"] if is_auto else {},
            "generator": random.for_backend,
            "sample_seed": random.sample_seed,
            "fitted_at": observations.batches if is_current else -1,
            "state_version": STATE_VERSION,
            "state": dict(posterior.state),
        },
    }


def ready_made(saved: Mapping[str, Any]) -> pm.Model:
    """The model of a file's recipe."""
    recipe = Recipe(**saved["recipe"])
    key = storage.value_digest([saved["recipe"], pytensor.config.floatX])
    if (model := recent_models.of_recipe(key)) is None:
        model = _BUILDERS[recipe.name](recipe.arms, **recipe.arguments)
        recent_models.remember(model, key)
    if added := [name for name in saved["variables"] if name not in model.named_vars]:
        raise ValueError(
            f"{added[0]!r} was added to the saved {recipe.name} model: build that model again "
            "and pass it as load(path, model=...)"
        )
    return model


def backend_for(saved: Mapping[str, Any], given: Any) -> Backend:
    """The saved backend. One that the user passes must be of its class and settings."""
    if given is None or (saved["class"] is None and given in (saved["name"], "auto")):
        if saved["automatic"]:
            settings = saved.get("auto_settings", saved["settings"])
            return Auto(**{k: v for k, v in settings.items() if k == "particles"})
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
    return backend_for(saved, None) if saved["automatic"] else given


def check_model(model: pm.Model, contents: Mapping[str, Any], is_passed: bool) -> ReadModel:
    """Read the model. Refuse another than the saved one, and drop a state that does not fit it."""
    labels, saved = contents["arms"].index.tolist(), contents["model"]["fingerprint"]
    knows_constraints = "min_admissible" in contents["policy"]["settings"]["values"]
    known = recent_models.known(model)
    read = known or recent_models.remember(model)
    difference, same_points = compare(read, labels, saved, knows_constraints)
    if difference and known and is_passed:  # A function of the user's may read changed globals.
        read = recent_models.remember(model)
        difference, same_points = compare(read, labels, saved, knows_constraints)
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
    backend = contents["backend"]
    if not (same_points and (backend["class"] or backend["state_version"] == STATE_VERSION)):
        backend["state"] = None
    return read


def resumed(new: Posterior, contents: Mapping[str, Any], observations: Observations) -> Posterior:
    """A new agent's posterior with the saved state, if ``check_model`` has left that."""
    saved = contents["backend"]
    if saved["state"] is None:
        return new
    posterior = replace(new, state=saved["state"])
    is_current = saved["fitted_at"] == contents["history"]["updates"]
    return posterior.given(observations, None) if is_current else posterior
