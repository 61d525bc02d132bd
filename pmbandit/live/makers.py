"""Models and policies by name. The database holds no code, so it holds no formula that is any."""

import re
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

from pmbandit import models
from pmbandit.agents import bayesian_policies
from pmbandit.agents.bayesian import BayesianAgent
from pmbandit.encoding import Unstorable
from pmbandit.live.settings import Maker
from pmbandit.live.values import dumps

_HARMLESS = re.compile(
    r"`[\w ]+`|\d+\.\d+|(?<![\w.])(C|I|bs|cr|cc|poly|center|scale|(np\.)?(log|log1p|sqrt))(?=\()"
)
_CODE = re.compile(r"[^\w\s+*:/^(),=-]|[\w)]\s*\(|:=|\b(for|lambda)\b")


def _built_in(role: str) -> dict[str, Any]:
    if role == "model":
        return {name: getattr(models, name) for name in models.__all__ if name.islower()}
    kinds = [
        x for x in BayesianAgent.__subclasses__() if x.__module__ == bayesian_policies.__name__
    ]
    return {kind.__name__: kind for kind in kinds}


def described(role: str, given: Any, arguments: Mapping[str, Any] | None) -> Maker:
    """What is stored of a ``model`` or a ``policy``."""
    known, arguments = _built_in(role), dict(arguments or {})
    if isinstance(given, str) and given not in known:
        raise ValueError(f"{role} must be a function or one of {list(known)}, not {given!r}")
    if not isinstance(given, str) and not callable(given):
        takes = "the arms, such as pmb.models.revenue" if role == "model" else "the model"
        raise TypeError(
            f"{role} must be a function of {takes}, since it is built anew as the experiment "
            f"grows, not a {type(given).__name__}"
        )
    if role == "policy" and isinstance(given, type) and not issubclass(given, BayesianAgent):
        raise TypeError(f"policy must take a model, as {list(known)} do, unlike {given.__name__}")
    name = given if isinstance(given, str) else getattr(given, "__name__", type(given).__name__)
    maker = Maker(name, isinstance(given, str) or known.get(name) is given, arguments)
    try:
        dumps(arguments)
    except Unstorable as error:
        raise TypeError(
            f"{role}_args cannot be stored, for they hold {error}; {_own(role)}"
        ) from None
    return maker


def _own(role: str) -> str:
    return f"put that into a function of your own, and pass it as {role}="


def resolved(role: str, maker: Maker, given: Any) -> Callable[..., Any]:
    """The stored ``model`` or ``policy`` with its arguments. The user's own must be ``given``."""
    formula = maker.arguments.get("formula")
    # What is harmless becomes an operator, so that any bracket that follows a name is a call.
    if formula is not None and _CODE.search(_HARMLESS.sub(_as_operator, str(formula))):
        raise ValueError(
            f"the formula {formula!r} would run Python code, which a database must not hold; "
            + _own(role)
        )
    if not maker.built_in:
        if not callable(given):
            raise ValueError(
                f"this experiment has a {role} of your own, {maker.name}, and the database holds "
                f"no code: pass it as Experiment(url, {role}=...), or --{role} MODULE:NAME"
            )
        return partial(given, **maker.arguments)
    if (function := _built_in(role).get(maker.name)) is None:
        raise ValueError(f"this pmbandit has no {role} {maker.name!r}: upgrade it")
    if given is not None and given not in (function, maker.name):
        raise ValueError(
            f"this experiment's {role} is the built-in {maker.name}: leave out {role}=. To try "
            "another model on its data, use its agent.with_model(...)"
        )
    return partial(function, **maker.arguments)


def _as_operator(found: re.Match[str]) -> str:
    return "+" if found[1] else "x"
