"""Plain values, arrays and tables as JSON, with their numeric arrays set aside.

Decoding builds only the types that are listed here, so it runs no code from its input.
"""

import datetime as dt
import math
import operator
import re
from collections import Counter, OrderedDict, defaultdict, deque
from collections.abc import Callable
from decimal import Decimal
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

type Arrays = dict[str, NDArray[Any]]

_TAG = "$"
_FACTORIES = {kind.__name__: kind for kind in (int, float, list, dict, set)}
_BIT_GENERATORS = ("PCG64", "PCG64DXSM", "MT19937", "Philox", "SFC64")
_ARRAY_KINDS = "biufcmMOSU"
_LARGEST_POOL = 256  # NumPy's default is 4, and the work of seeding grows with its square.
_VIEW_BYTES = 256  # An array without values takes no memory, but a view of each of its rows does.


class Unstorable(TypeError):
    """A value is of no type that a file can hold."""


class Oversized(ValueError):
    """A description asks for far more memory or work than its own size accounts for."""


def _generator_parts(rng: np.random.Generator) -> list[Any]:
    seeds = rng.bit_generator.seed_seq  # `spawn` draws on it
    if type(rng.bit_generator).__name__ not in _BIT_GENERATORS:
        raise Unstorable(f"a generator on {type(rng.bit_generator).__name__}")
    return [rng.bit_generator.state, getattr(seeds, "state", {})]


def _generator(state: dict[str, Any], seeds: dict[str, Any]) -> np.random.Generator:
    kind = {name: getattr(np.random, name) for name in _BIT_GENERATORS}[state["bit_generator"]]
    if seeds.get("pool_size", 0) > _LARGEST_POOL:
        raise Oversized(f"a seed sequence with a pool of {seeds['pool_size']:,} words")
    bits = kind(np.random.SeedSequence(**seeds))
    bits.state = state
    return np.random.Generator(bits)


def _defaultdict_parts(value: defaultdict[Any, Any]) -> list[Any]:
    for name, factory in _FACTORIES.items():
        if value.default_factory is factory:
            return [name, dict(value)]
    raise Unstorable(f"a defaultdict of {value.default_factory!r}")


def _column(values: "pd.Series[Any] | pd.Index[Any]") -> Any:
    return values.to_numpy() if isinstance(values.dtype, np.dtype) else values.array


def _extension_array(values: list[Any], name: str) -> Any:
    dtype: Any = pd.api.types.pandas_dtype(name)
    item = getattr(dtype, "subtype", dtype)
    if isinstance(item, np.dtype) and item.itemsize > np.dtype(complex).itemsize:
        raise Oversized(f"a column of {item.itemsize:,} bytes per value")
    return pd.array(values, dtype=dtype)


def _series(values: Any, index: "pd.Index[Any]", name: Any) -> "pd.Series[Any]":
    # Given the index at once, pandas would repeat a single value to its length.
    return pd.Series(values, dtype=values.dtype, name=name).set_axis(index)


def _frame_parts(frame: pd.DataFrame) -> list[Any]:
    dtypes = set(frame.dtypes)
    if len(dtypes) == 1 and dtypes == {np.dtype(float)}:  # a wide design is one variable
        return [frame.index, frame.columns, frame.to_numpy().T]
    return [frame.index, frame.columns, [_column(column) for _, column in frame.items()]]


def _frame(index: "pd.Index[Any]", names: "pd.Index[Any]", columns: Any) -> pd.DataFrame:
    if len(columns) != len(names):
        raise ValueError("a table's columns do not match their names")
    rows = pd.RangeIndex(len(index))
    series = {at: _series(column, rows, None) for at, column in enumerate(columns)}
    return pd.DataFrame(series, rows).set_axis(index).set_axis(names, axis=1)


def _timestamp(text: str, zone: str | None) -> pd.Timestamp:
    return pd.Timestamp(text).tz_convert(zone) if zone else pd.Timestamp(text)


# Each tag's type, how to take a value apart, and how to put it together. Tags are never changed.
_KINDS: dict[str, tuple[type, Callable[[Any], list[Any]], Callable[..., Any]]] = {
    "float": (float, lambda x: [repr(x)], float),
    "complex": (complex, lambda x: [x.real, x.imag], complex),
    "decimal": (Decimal, lambda x: [str(x)], Decimal),
    "bytes": (bytes, lambda x: [x.hex()], bytes.fromhex),
    "tuple": (tuple, list, lambda *items: items),
    "set": (set, list, lambda *items: set(items)),
    "frozenset": (frozenset, list, lambda *items: frozenset(items)),
    "deque": (deque, lambda x: [list(x), x.maxlen], deque),
    "dict": (dict, lambda x: [list(item) for item in x.items()], lambda *items: dict(items)),
    "counter": (Counter, lambda x: [dict(x)], Counter),
    "ordereddict": (OrderedDict, lambda x: [dict(x)], OrderedDict),
    "defaultdict": (defaultdict, _defaultdict_parts, lambda f, x: defaultdict(_FACTORIES[f], x)),
    "date": (dt.date, lambda x: [x.isoformat()], dt.date.fromisoformat),
    "time": (dt.time, lambda x: [x.isoformat()], dt.time.fromisoformat),
    "datetime": (dt.datetime, lambda x: [x.isoformat()], dt.datetime.fromisoformat),
    "timestamp": (pd.Timestamp, lambda x: [x.isoformat(), x.tz and str(x.tz)], _timestamp),
    "timedelta": (pd.Timedelta, lambda x: [x.to_numpy()], pd.Timedelta),
    "period": (
        pd.Period,
        lambda x: [x.ordinal, x.freqstr],
        lambda at, f: pd.Period(ordinal=at, freq=f),
    ),
    "interval": (pd.Interval, lambda x: [x.left, x.right, x.closed], pd.Interval),
    "na": (type(pd.NA), lambda x: [], lambda: pd.NA),
    "nat": (type(pd.NaT), lambda x: [], lambda: pd.NaT),
    "generator": (np.random.Generator, _generator_parts, _generator),
    "scalar": (np.generic, lambda x: [np.asarray(x)], lambda x: x[()]),
    "categorical": (
        pd.Categorical,
        lambda x: [x.codes, x.categories, x.ordered],
        pd.Categorical.from_codes,
    ),
    "column": (
        pd.api.extensions.ExtensionArray,
        lambda x: [list(x), str(x.dtype)],
        _extension_array,
    ),
    "index": (
        pd.Index,
        lambda x: [_column(x), x.name],
        lambda values, name: pd.Index(values, dtype=values.dtype, name=name, tupleize_cols=False),
    ),
    "series": (pd.Series, lambda x: [_column(x), x.index, x.name], _series),
    "table": (pd.DataFrame, _frame_parts, _frame),
}
_TAGS = {kind: tag for tag, (kind, _, _) in _KINDS.items()}
# Any other subclass might hold more than its base does.
_WITH_SUBCLASSES = (np.generic, pd.api.extensions.ExtensionArray, pd.Index)


def _encode_array(array: NDArray[Any], place: str, arrays: Arrays) -> dict[str, Any]:
    kind = array.dtype.kind
    if kind not in _ARRAY_KINDS or (kind == "f" and array.itemsize > 8):
        raise Unstorable(f"an array of {array.dtype}")
    # Sums run in memory order, so a resumed agent needs the same order for the same last digits.
    by_columns = array.ndim > 1 and not array.copy("K").flags.c_contiguous
    node = {_TAG: "array", "dtype": array.dtype.str, "shape": list(array.shape)}
    node["order"] = "F" if by_columns else "C"
    if kind in "bmM" or array.dtype == np.float16:
        array = array.astype({"b": np.uint8, "f": np.float32}.get(kind, np.int64))
    if kind in "cOSU" or array.size <= 1:
        return node | {"values": encode(array.ravel().tolist(), place, arrays)}
    name = re.sub(r"[^A-Za-z0-9_.]", "_", place)[:200]
    name = f"{name}_{len(arrays)}" if name in arrays else name
    arrays[name] = np.ascontiguousarray(array, array.dtype.newbyteorder("<"))
    return node | {"variable": name}


def encode(value: Any, place: str, arrays: Arrays) -> Any:
    """A value as JSON. Its numeric arrays go to ``arrays``, named after their place."""
    kind = type(value)
    if value is None or kind in (bool, int, str) or (kind is float and math.isfinite(value)):
        return value
    if kind is list:
        return [encode(item, f"{place}.{at}", arrays) for at, item in enumerate(value)]
    if kind is dict and _TAG not in value and all(type(key) is str for key in value):
        return {k: encode(v, f"{place}.{k}".lstrip("."), arrays) for k, v in value.items()}
    if kind is np.ndarray:
        return _encode_array(value, place, arrays)
    if kind not in _TAGS:
        kind = next((base for base in _WITH_SUBCLASSES if isinstance(value, base)), kind)
    if kind not in _TAGS or isinstance(value, pd.MultiIndex):
        raise Unstorable(f"a {type(value).__name__} (at {place})")
    return {_TAG: _TAGS[kind], "parts": encode(_KINDS[_TAGS[kind]][1](value), place, arrays)}


def claimed_bytes(node: Any) -> int:
    """The memory that ``decode`` would give to arrays, found without building any."""
    if isinstance(node, list):
        return sum(map(claimed_bytes, node))
    if not isinstance(node, dict):
        return 0
    if node.get(_TAG) != "array":
        return sum(map(claimed_bytes, node.values()))
    dtype, shape = np.dtype(node["dtype"]), [operator.index(size) for size in node["shape"]]
    # NumPy would choose a missing width or a negative length itself.
    if dtype.kind not in _ARRAY_KINDS or dtype.itemsize == 0 or min(shape, default=0) < 0:
        raise ValueError(f"no array has the type {dtype} and the shape {shape}")
    if 0 in shape:
        own = math.prod(shape[: shape.index(0)]) * _VIEW_BYTES
    else:
        own = math.prod(shape) * dtype.itemsize
    return own + claimed_bytes(node.get("values"))


def decode(node: Any, arrays: Arrays) -> Any:
    """The inverse of ``encode``."""
    if isinstance(node, list):
        return [decode(item, arrays) for item in node]
    if not isinstance(node, dict):
        return node
    if _TAG not in node:
        return {key: decode(item, arrays) for key, item in node.items()}
    if node[_TAG] != "array":
        return _KINDS[node[_TAG]][2](*decode(node["parts"], arrays))
    dtype = np.dtype(node["dtype"])
    if "variable" in node:
        array = arrays[node["variable"]]
    else:
        array = np.fromiter(decode(node["values"], arrays), object)
    return np.array(array.reshape(node["shape"]), dtype, order=node["order"])


def encode_checked(value: Any) -> tuple[Any, Arrays]:
    """A value as JSON and arrays, decoded once so that a failure shows now and not at loading."""
    arrays: Arrays = {}
    try:
        node = encode(value, "", arrays)
        decode(node, arrays)
    except Unstorable:
        raise
    except (RecursionError, LookupError, TypeError, ValueError) as error:
        raise Unstorable(f"a value that would not come back ({error})") from None
    return node, arrays


def can_store(value: Any) -> bool:
    """Whether a file can hold a value.

    Examples
    --------
    >>> can_store({"counts": np.zeros(3)}), can_store([len])
    (True, False)
    """
    try:
        encode_checked(value)
    except Unstorable:
        return False
    return True
