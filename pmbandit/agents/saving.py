"""Saving an agent and resuming it. The names in a file are described in docs/saving.md."""

import dataclasses
import inspect
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

import numpy as np

import pmbandit
from pmbandit import families, storage
from pmbandit.agents import schedules
from pmbandit.agents.base import Agent
from pmbandit.agents.profitable import Profitable
from pmbandit.encoding import can_store
from pmbandit.history import History
from pmbandit.numerics import tally

if TYPE_CHECKING:
    import pymc as pm

_POLICIES = (
    *("Agent", "EpsilonGreedy", "Softmax", "UCB", "UCBTuned", "UCBV", "KLUCB", "EmpiricalKLUCB"),
    *("BayesianAgent", "ThompsonSampling", "BayesUCB", "InformationDirected", "TopTwo"),
)
_SCHEDULES = {name: getattr(schedules, name) for name in schedules.__all__}
_FAMILIES = (families.BERNOULLI, families.POISSON, families.EXPONENTIAL, families.GAUSSIAN)

# From a name in the file to where it lives in an agent.
_ROWS = {
    "pulls": tally.COUNT,
    "total": tally.TOTAL,
    "squares": tally.SQUARES,
    "estimate": tally.ESTIMATE,
}
_RANDOM = {"generator": "_rng", "stream": "_stream", "reading_seed": "_reading_seed"}
_MEMORY = {"InformationDirected": {"seen": "_seen", "last_batch": "_last_batch"}}

# Stored under names of their own, or rebuilt. Any other attribute is taken to be the user's.
_AGENT_PARTS = {
    *_RANDOM.values(),
    *("_lock", "_floor", "_history", "_arms", "_reading_rng", "_used_rng", "_in_rule"),
    *("_belief", "_recipe", "_shortcut"),
}
_WRAPPER_PARTS = {"agent", "_thresholds", "_clock"}


def settings_of(thing: object, kind: type) -> dict[str, Any]:
    """The attributes that are named after the arguments of a class."""
    attributes, arguments = _attributes(thing), inspect.signature(kind).parameters.values()
    names = (argument.name for argument in arguments if argument.kind != argument.VAR_KEYWORD)
    return {name: attributes[name] for name in names if name in attributes}


def _attributes(thing: object) -> dict[str, Any]:
    state: Any = object.__getstate__(thing)  # a pair where there are slots
    return {**(state[0] or {}), **state[1]} if isinstance(state, tuple) else dict(state or {})


def _sort_out(values: Mapping[str, Any], skip: set[str]) -> dict[str, Any]:
    """Values that a file holds, built-in schedules, and the names that ``load`` must ask for."""
    sorted_out: dict[str, Any] = {"values": {}, "schedules": {}, "needed": []}
    for name, value in values.items():
        if name in skip:
            continue
        if can_store(value):
            sorted_out["values"][name] = value
        elif _SCHEDULES.get(kind := type(value).__name__) is type(value):
            sorted_out["schedules"][name] = {"name": kind, "settings": dataclasses.asdict(value)}
        else:
            sorted_out["needed"].append(name)
    return sorted_out


def _describe_policy(agent: Agent) -> dict[str, Any]:
    base = next(
        kind
        for kind in type(agent).__mro__
        if kind.__name__ in _POLICIES and kind.__module__.startswith("pmbandit.agents.")
        if getattr(pmbandit, kind.__name__) is kind
    )
    settings = settings_of(agent, base) if base is not Agent else {}
    memory = _MEMORY.get(base.__name__, {})
    own = _sort_out(_attributes(agent), {*_AGENT_PARTS, *settings, *memory.values()})
    if base is Agent and (family := agent._history.family) != families.ANY:
        settings["family"] = family.name if family in _FAMILIES else family
    return {
        "name": base.__name__,
        "class": None if type(agent) is base else type(agent).__name__,
        "floor": agent.floor,
        "discount": agent.discount,
        "settings": _sort_out(settings, set()),
        "memory": {name: getattr(agent, place) for name, place in memory.items()},
        "attributes": own,
    }


def _describe_history(history: History) -> dict[str, Any]:
    return {
        **{name: history.table[row] for name, row in _ROWS.items()},
        "rewards": history.kept() if history.keeps_rewards else None,
        "updates": history.version,
        "observations": history.observations,
        "log_base": history.log_base,
    }


def save(agent: Agent | Profitable, path: storage.PathLike) -> None:
    """Write an agent to one NetCDF file, atomically. This is ``agent.save(path)``."""
    inner = agent.agent if isinstance(agent, Profitable) else agent
    with inner._lock:
        contents = {
            "written_by": f"pmbandit {pmbandit.__version__}",
            "arms": inner._arms.table,
            "policy": _describe_policy(inner),
            "history": _describe_history(inner._history),
            "random": {name: getattr(inner, place) for name, place in _RANDOM.items()},
        }
        if hasattr(inner, "_belief"):
            from pmbandit.agents import saved_belief  # loads PyMC

            contents |= saved_belief.describe(inner)  # type: ignore[arg-type]
        if isinstance(agent, Profitable):
            contents["profitable"] = {
                "class": None if type(agent) is Profitable else type(agent).__name__,
                "thresholds": agent._thresholds,
                "clock": agent._clock,
                "attributes": _sort_out(_attributes(agent), _WRAPPER_PARTS),
            }
        storage.write(path, contents)


def _needs(contents: Mapping[str, Any]) -> dict[str, str]:
    """The arguments that ``load`` cannot do without, and what each is."""
    policy, wrapper, needs = contents["policy"], contents.get("profitable"), {}
    if "model" in contents and contents["model"]["recipe"] is None:
        needs["model"] = "the hand-written model"
    if "backend" in contents and contents["backend"]["class"]:
        needs["backend"] = f"an object of your class {contents['backend']['class']}"
    for name in policy["settings"]["needed"]:
        needs[name] = "the family" if name == "family" else "your schedule"
    for argument, part in (("policy", policy), ("wrapper", wrapper)):
        if part and part["class"]:
            needs[argument] = f"your class {part['class']}"
        for name in part["attributes"]["needed"] if part else ():
            needs[name] = "an attribute that a file cannot hold"
    return needs


def _gather(sorted_out: Mapping[str, Any], given: Mapping[str, Any]) -> dict[str, Any]:
    """The inverse of ``_sort_out``."""
    built = {k: _SCHEDULES[v["name"]](**v["settings"]) for k, v in sorted_out["schedules"].items()}
    return {**sorted_out["values"], **built, **{k: given[k] for k in sorted_out["needed"]}}


def _blank(argument: str, saved: Mapping[str, Any], base: type, given: Mapping[str, Any]) -> Any:
    """An object with the user's attributes. The arguments of their ``__init__`` are gone."""
    kind, name = given.get(argument, base), saved["class"] or base.__name__
    if not (isinstance(kind, type) and issubclass(kind, base) and kind.__name__ == name):
        raise TypeError(
            f"{argument} must be the saved class {name}, built on {base.__name__}, not {kind!r}"
        )
    thing: Any = object.__new__(kind)
    for attribute, value in _gather(saved["attributes"], given).items():
        object.__setattr__(thing, attribute, value)
    return thing


def _restore_history(history: History, saved: Mapping[str, Any]) -> None:
    for name, row in _ROWS.items():
        history.table[row] = saved[name]
    if saved["rewards"] is not None:
        history.restore_rewards(saved["rewards"])
    history.version, history.observations = saved["updates"], saved["observations"]
    history.log_base[:] = saved["log_base"]


def _restore_agent(contents: Mapping[str, Any], given: Mapping[str, Any]) -> Any:
    policy = contents["policy"]
    if policy["name"] not in _POLICIES:
        raise ValueError(f"this pmbandit has no policy {policy['name']!r}: upgrade it")
    base = getattr(pmbandit, policy["name"])
    agent = _blank("policy", policy, base, given)
    arguments = _gather(policy["settings"], given) | {
        "arms": contents["arms"],
        "floor": policy["floor"],
        "discount": policy["discount"],
        "keep_rewards": contents["history"]["rewards"] is not None,
        "seed": np.random.default_rng(0),
    }
    if "model" in contents:
        from pmbandit.agents import saved_belief

        model = given["model"] if "model" in given else saved_belief.ready_made(contents["model"])
        same_points = saved_belief.check_model(model, contents, "model" in given)
        backend = saved_belief.backend_for(contents["backend"], given.get("backend"))
        base.__init__(agent, model, backend, **arguments)
        saved_belief.restore(agent, contents, same_points)
    else:
        base.__init__(agent, **arguments)
    _restore_history(agent._history, contents["history"])
    for name, place in _RANDOM.items():
        setattr(agent, place, contents["random"][name])
    for name, place in _MEMORY.get(policy["name"], {}).items():
        setattr(agent, place, policy["memory"][name])
    return agent


def load(path: storage.PathLike, /, model: "pm.Model | None" = None, **yours: Any) -> Any:
    """Resume a saved agent exactly. No code from the file is run.

    What you wrote yourself is not in the file, and is passed here. An error names what is missing.

    Parameters
    ----------
    path
        A file that ``agent.save`` wrote.
    model
        The hand-written or changed model, which is checked against the saved one.
    **yours
        ``policy=`` your policy's class; ``backend=`` an object of your backend; ``schedule=`` your
        schedule, which may also go by its setting's name, such as ``epsilon=``; ``wrapper=`` your
        subclass of ``Profitable``; and by its name, each attribute that a file cannot hold.

    Examples
    --------
    >>> import pmbandit as pmb
    >>> path = getfixture("tmp_path") / "agent.nc"
    >>> agent = pmb.EpsilonGreedy(["a", "b"], epsilon=0.5, seed=1)
    >>> agent.save(path)
    >>> load(path).select(20).tolist() == agent.select(20).tolist()
    True
    """
    contents, _ = storage.read(path)
    given = {name: value for name, value in {"model": model, **yours}.items() if value is not None}
    needs = _needs(contents)
    if "schedule" in given and "schedule" not in needs:
        for name in contents["policy"]["settings"]["needed"]:
            given.setdefault(name, given.pop("schedule"))
    if missing := [f"{name}= ({what})" for name, what in needs.items() if name not in given]:
        raise ValueError(f"{path} holds no code, so load needs {', '.join(missing)}")
    allowed = {*needs, "policy", *({"model", "backend"} & contents.keys())}
    if unused := [name for name in given if name not in allowed]:
        raise TypeError(f"the agent in {path} has no use for {unused[0]}=: leave it out")
    agent = _restore_agent(contents, given)
    if saved := contents.get("profitable"):
        wrapper = _blank("wrapper", saved, Profitable, given)
        Profitable.__init__(wrapper, agent, saved["thresholds"], saved["clock"])
        return wrapper
    return agent
