"""A small file that claims much data is refused before anything is allocated."""

import hashlib
import json

import h5py
import numpy as np
import pandas as pd
import pytest

import pmbandit as pmb
from pmbandit import storage

HUGE = 10**12
CLAIMS = "claims more data than it holds"
DAMAGED = "cut off or damaged"


def handmade(path, document, **arrays):
    """A file with a right checksum, whatever its document says."""
    arrays["contents"] = np.frombuffer(json.dumps(document).encode(), "S1")
    with h5py.File(path, "w") as file:
        file.update(arrays)
        file.attrs["pmbandit_format"] = 1
        stored = b"".join(arrays[name].tobytes() for name in sorted(arrays))
        file.attrs["sha256"] = hashlib.sha256(stored).hexdigest()
    return path


def array(dtype, shape, **source):
    return {"$": "array", "dtype": dtype, "shape": shape, "order": "C"} | source


def tagged(tag, *parts):
    return {"$": tag, "parts": parts}


def generator(pool_size):
    return tagged("generator", np.random.PCG64(1).state, {"entropy": 1, "pool_size": pool_size})


def add_virtual(file, other):
    layout = h5py.VirtualLayout((2,), "S1")
    layout[:] = h5py.VirtualSource(other, "contents", (2,))
    file.create_virtual_dataset("x", layout)


VARIABLES = {
    "unwritten": lambda file, other: file.create_dataset("x", (HUGE,), "f8"),
    "wide": lambda file, other: file.create_dataset("x", (1000,), "S1000000000"),
    "compressed": lambda file, other: file.create_dataset("x", (HUGE,), "f8", compression="gzip"),
    "large chunk": lambda file, other: file.create_dataset(
        "x", (2,), "f8", maxshape=(None,), chunks=(10**8,), compression="gzip"
    ),
    "external": lambda file, other: file.create_dataset("x", (2,), "u1", external=[(other, 0, 2)]),
    "virtual": add_virtual,
    "link": lambda file, other: file.update(x=h5py.ExternalLink(other, "contents")),
    "ragged": lambda file, other: file.create_dataset("x", (2,), h5py.string_dtype()),
}


@pytest.mark.parametrize("kind", VARIABLES)
def test_a_variable_must_lie_in_the_file(kind, tmp_path):
    path, other = handmade(tmp_path / "agent.nc", {}), handmade(tmp_path / "other.nc", {})
    with h5py.File(path, "a") as file:
        VARIABLES[kind](file, str(other))
    with pytest.raises(ValueError, match=CLAIMS):
        pmb.load(path)


INDEX = tagged("index", array("<i8", [1000], variable="x"), None)
ONE = array("<i8", [1], values=[1])
DOCUMENTS = {
    "shape": (array("<f8", [HUGE], values=[1.0]), CLAIMS),
    "empty rows": (array("<f8", [HUGE, 0], values=[]), CLAIMS),
    "wide text": (array("<U250000000", [1000], variable="x"), CLAIMS),
    "nested": (array("|O", [1], values=[array("<U250000000", [1000], variable="x")]), CLAIMS),
    "repeated": ([array("<U300", [1000], variable="x")] * 300, CLAIMS),
    "free length": (array("<U250000000", [-1], variable="x"), DAMAGED),
    "free width": (array("<U", [1000], variable="x"), DAMAGED),
    "subarray": (array("(10000,10000)f8", [1000], variable="x"), DAMAGED),
    "column": (tagged("column", [1] * 1000, "S1000000000"), CLAIMS),
    "short column": (tagged("table", INDEX, tagged("index", ONE, None), [ONE]), DAMAGED),
    "short series": (tagged("series", tagged("scalar", ONE | {"shape": []}), INDEX, None), DAMAGED),
    "pool": (generator(HUGE), CLAIMS),
    "slow pool": (generator(10**4), CLAIMS),
}


@pytest.mark.parametrize("kind", DOCUMENTS)
def test_a_document_must_not_outgrow_the_file(kind, tmp_path):
    node, message = DOCUMENTS[kind]
    path = handmade(tmp_path / "agent.nc", {"value": node}, x=np.arange(1000))
    with pytest.raises(ValueError, match=message):
        pmb.load(path)


def test_padded_empty_and_large_values_still_come_back(tmp_path):
    values = {
        "padded": np.array(["a"] * 1000 + ["b" * 1000]),
        "empty": [np.empty((0, 10**9)), pd.DataFrame(columns=["a"]), pd.DataFrame(index=[1, 2])],
        "large": np.zeros(10**6, bool),
        "columns": [pd.array([1, None]), pd.interval_range(0, 2).array],
    }
    storage.write(tmp_path / "values.nc", values)
    assert storage.same(storage.read(tmp_path / "values.nc")[0], values)


def test_what_would_be_refused_is_not_written(tmp_path):
    rng = np.random.default_rng(np.random.SeedSequence(1, pool_size=1000))
    for value, message in [(rng, "pool of 1,000"), (np.empty((10**9, 0)), "would refuse")]:
        with pytest.raises(TypeError, match=message):
            storage.write(tmp_path / "values.nc", {"value": value})
    assert not list(tmp_path.iterdir())
