"""Every call in the API reference has Parameters, Returns and an example, by numpydoc's rules."""

import inspect
import pkgutil
import re
from pathlib import Path
from types import MethodType

import pytest
import yaml
from numpydoc.validate import validate

REFERENCE = (Path(__file__).parents[1] / "docs" / "api.md").read_text("utf-8")

# Types stand in the annotations, a summary may be a noun phrase, and these sections are optional.
NOT_ASKED = {"PR04", "SS05", "ES01", "SA01"}


def members(thing, options):
    """The names of the functions and classes that the site shows inside a module or a class."""
    if "members" in options:
        names = options["members"] or []
    elif inspect.ismodule(thing):
        names = thing.__all__
    else:
        names = dir(thing) if options.get("inherited_members") else vars(thing)
        names = [name for name in names if not name.startswith("_")]
    kinds = inspect.isfunction, inspect.ismethod, inspect.isclass
    return [name for name in names if any(kind(getattr(thing, name)) for kind in kinds)]


def calls(path, options):
    thing = pkgutil.resolve_name(path)
    if not inspect.ismodule(thing):
        yield path
    for name in members(thing, options):
        yield from calls(f"{path}.{name}", {})


def listed():
    for path, settings in re.findall(r"^::: (\S+)\n((?: +.*\n)*)", REFERENCE, re.MULTILINE):
        yield from calls(path, (yaml.safe_load(settings) or {}).get("options", {}))


def faults(path):
    thing, skipped = pkgutil.resolve_name(path), set(NOT_ASKED)
    if inspect.isclass(thing) and issubclass(thing, BaseException):
        skipped |= {"EX01", "PR01"}  # Users catch these, and do not call them.
    return [message for code, message in validate(path)["errors"] if code not in skipped]


@pytest.mark.parametrize("path", list(listed()))
def test_a_public_call_is_documented(path, monkeypatch):
    if inspect.isclass(thing := pkgutil.resolve_name(path)) and "__init__" in vars(thing):
        # The ``__new__`` of PyMC's step methods takes anything, and would hide the parameters.
        own = inspect.signature(MethodType(thing.__init__, thing))
        monkeypatch.setattr(thing, "__signature__", own, raising=False)
    assert not faults(path)


def test_a_bare_summary_is_not_enough():
    assert len(faults("pmbandit.rows.equal_rows")) == 3  # no Parameters, Returns or Examples
