"""Resuming a saved agent. The names in a file are described in docs/file-format.md."""

from collections.abc import Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager, nullcontext, suppress
from importlib import import_module
from typing import TYPE_CHECKING, Any

from pmbandit import checks, storage
from pmbandit.agents.base import Agent
from pmbandit.agents.profitable import Profitable
from pmbandit.agents.settings import gather

if TYPE_CHECKING:
    import pymc as pm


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


def _blank(argument: str, saved: Mapping[str, Any], base: type, given: Mapping[str, Any]) -> Any:
    """An object with the user's attributes. The arguments of their ``__init__`` are gone."""
    kind, name = given.get(argument, base), saved["class"] or base.__name__
    if not (isinstance(kind, type) and issubclass(kind, base) and kind.__name__ == name):
        raise TypeError(
            f"{argument} must be the saved class {name}, built on {base.__name__}, not {kind!r}"
        )
    thing: Any = object.__new__(kind)
    for attribute, value in gather(saved["attributes"], given).items():
        object.__setattr__(thing, attribute, value)
    return thing


def _restore_agent(contents: Mapping[str, Any], given: Mapping[str, Any]) -> Any:
    policy, package = contents["policy"], import_module("pmbandit")
    base: Any = getattr(package, policy["name"]) if policy["name"] in package.__all__ else None
    if not (isinstance(base, type) and issubclass(base, Agent)):
        raise ValueError(f"this pmbandit has no policy {policy['name']!r}: upgrade it")
    agent = _blank("policy", policy, base, given)
    arguments: Any = gather(policy["settings"], given) | {
        "arms": contents["arms"],
        "floor": policy["floor"],
        "goal": policy.get("goal", "max"),
        "discount": policy["discount"],
        "keep_rewards": contents["history"]["rewards"] is not None,
    }
    reading: AbstractContextManager[None] = nullcontext()
    if "model" in contents:
        from pmbandit.agents import recent_models, saved_model  # They load PyMC.

        model = given["model"] if "model" in given else saved_model.ready_made(contents["model"])
        checked = saved_model.check_model(model, contents, "model" in given)
        reading = recent_models.handing_over(model, checked)
        backend = saved_model.backend_for(contents["backend"], given.get("backend"))
        arguments |= {"model": model, "backend": backend}
        if "admissible" in model.named_vars:  # In format 1 that name ruled no arm out.
            arguments.setdefault("min_admissible", 0.0)
    with reading:
        base.__init__(agent, **arguments)
    agent.restore_parts(contents)
    return agent


def load(
    path: storage.PathLike,
    /,
    model: "pm.Model | None" = None,
    *,
    seed: checks.Seed = None,
    **yours: Any,
) -> Any:
    """Resume a saved agent. No code from the file is run.

    What you wrote yourself is not in the file, and is passed here. An error names what is missing.

    Parameters
    ----------
    path
        A file that ``agent.save`` wrote.
    model
        The hand-written or changed model, which is checked against the saved one.
    seed
        Take new random numbers from this seed, and keep the fit. By default an agent that had a
        seed resumes exactly, and any other takes fresh random numbers.
    **yours
        ``policy=`` your policy's class; ``backend=`` an object of your backend; ``schedule=`` your
        schedule, which may also go by its setting's name, such as ``epsilon=``; ``wrapper=`` your
        subclass of ``Profitable``; and by its name, each attribute that a file cannot hold.

    Returns
    -------
    Agent or Profitable
        The agent as it was saved.

    Examples
    --------
    >>> from tempfile import TemporaryDirectory
    >>> import pmbandit as pmb
    >>> agent = pmb.EpsilonGreedy(["a", "b"], epsilon=0.5, seed=1)
    >>> with TemporaryDirectory() as folder:
    ...     agent.save(f"{folder}/agent.nc")
    ...     resumed = pmb.load(f"{folder}/agent.nc")
    >>> resumed.select(20).tolist() == agent.select(20).tolist()
    True
    """
    contents, digest = storage.read(path)
    contents["digests"] = {storage.resolved(path): digest}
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
    if seed is not None:
        agent.current_parts().random.renew(seed)
    if saved := contents.get("profitable"):
        wrapper = _blank("wrapper", saved, Profitable, given)
        Profitable.__init__(wrapper, agent, saved["thresholds"], saved["clock"])
        return wrapper
    return agent


@contextmanager
def editing(path: storage.PathLike, /, *args: Any, **kwargs: Any) -> Iterator[Any]:
    """Load an agent and save it at the end of the block, while all other savers wait.

    If the block raises, nothing is saved. If it saves another agent to the path, such as the result
    of ``with_model``, that one stands.

    Parameters
    ----------
    path, *args, **kwargs
        As in ``load``.

    Yields
    ------
    Agent or Profitable
        The agent to use inside the block.

    Examples
    --------
    >>> from tempfile import TemporaryDirectory
    >>> import pmbandit as pmb
    >>> with TemporaryDirectory() as folder:
    ...     pmb.UCB(["a", "b"]).save(f"{folder}/agent.nc")
    ...     with pmb.editing(f"{folder}/agent.nc") as agent:
    ...         agent.update("b", 1)
    ...     pmb.load(f"{folder}/agent.nc")
    <UCB: 2 arms, 1 observations>
    """
    with storage.locked(path):
        agent = load(path, *args, **kwargs)
        yield agent
        with suppress(storage.SaveConflict):  # Under the lock, only this block can have saved.
            agent.save(path)
