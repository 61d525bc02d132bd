"""Plain values and arrays in one NetCDF file, which is written whole or not at all.

A file holds a JSON document, and a variable for each numeric array that the document mentions.
"""

import hashlib
import io
import json
import math
import os
import shutil
import threading
import uuid
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any
from weakref import WeakValueDictionary

import filelock
import h5py
import numpy as np

from pmbandit.encoding import (
    Arrays,
    Oversized,
    Unstorable,
    claimed_bytes,
    decode,
    encode,
    encode_checked,
)

FORMAT = 2
"""Each format so far only adds keys, so a file of an earlier one is read as it is."""

_ONLY_A_DIMENSION = "This is a netCDF dimension but not a netCDF variable."  # fixed by NetCDF

type PathLike = str | os.PathLike[str]

# The locks in use, by process and thread, so that a forked child does not pass for their holder.
_LOCKS: WeakValueDictionary[tuple[int, int, Path], filelock.BaseFileLock] = WeakValueDictionary()


class SaveConflict(RuntimeError):
    """A save would overwrite what another process has saved in the meantime."""


def resolved(path: PathLike) -> Path:
    """The absolute path of a file, with ``~`` and symbolic links followed."""
    return Path(path).expanduser().resolve()


def writable(path: PathLike) -> Path:
    """The resolved path, if a file can stand there."""
    path = resolved(path)
    if not path.parent.is_dir():
        raise FileNotFoundError(f"cannot save to {path}: there is no folder {path.parent}")
    if path.exists() and not path.is_file():
        raise ValueError(f"cannot save to {path}, which is not a file: give a file's name")
    return path


@contextmanager
def locked(path: PathLike) -> Iterator[None]:
    """Keep other threads and processes from writing a file, after waiting for them.

    The thread that holds the lock may take it again. The system releases it if the process dies.
    """
    path = writable(path)
    name = os.fsencode(path.name)[:240].decode(errors="ignore")  # A name has at most 255 bytes.
    sibling = path.with_name(f".{name}.lock")
    lock = filelock.FileLock(sibling, mode=0o666)  # Any account that may save must open it.
    with _LOCKS.setdefault((os.getpid(), threading.get_ident(), sibling), lock):
        yield


def same(first: Any, second: Any) -> bool:
    """Whether two values that a file can hold are equal."""
    ours, theirs = encode_checked(first), encode_checked(second)
    return ours[0] == theirs[0] and _checksum(ours[1]) == _checksum(theirs[1])


def value_digest(value: Any) -> str:
    """A text that two values share only if a file would hold them alike."""
    arrays: Arrays = {}
    return _digest(json.dumps(encode(value, "", arrays)).encode()) + _checksum(arrays)


def _checksum(arrays: Arrays) -> str:
    digest = hashlib.sha256()
    for name in sorted(arrays):
        digest.update(arrays[name].data)
    return digest.hexdigest()


def _digest(data: bytes | memoryview) -> str:
    return hashlib.sha256(data).hexdigest()


def _check_claims(document: Any, file_size: int) -> None:
    # Arrays of text are padded in memory, so they may rightly outgrow the file.
    if (claimed := claimed_bytes(document)) > 2**28 + 64 * file_size:
        raise Oversized(f"arrays of {claimed:,} bytes in a file of {file_size:,}")


def _netcdf(arrays: Arrays) -> memoryview:
    """NetCDF-4 is HDF5 with a scale on each axis. h5netcdf would take three times as long."""
    image, dimensions = io.BytesIO(), dict[str, h5py.Dataset]()
    with h5py.File(image, "w", track_order=True) as file:
        file.attrs["pmbandit_format"] = np.array([FORMAT], np.int32)
        file.attrs["sha256"] = _checksum(arrays)
        for name, array in arrays.items():
            variable = file.create_dataset(name, data=array, track_order=True)
            for axis, size in enumerate(array.shape):
                if (dimension := f"axis{axis}_{size}") not in dimensions:
                    scale = file.create_dataset(dimension, (size,), ">f4", track_order=True)
                    scale.make_scale(f"{_ONLY_A_DIMENSION}{size:10}")
                    dimensions[dimension] = scale
                h5py.h5ds.attach_scale(variable.id, dimensions[dimension].id, axis)
    return image.getbuffer()


def write(path: PathLike, contents: Mapping[str, Any], expected: str | None = None) -> str:
    """Replace the file at ``path``, and return the new file's digest.

    Whatever happens, the file is the earlier one or the new one. If it exists with another digest
    than ``expected``, it stays, and ``SaveConflict`` is raised.
    """
    try:
        document, arrays = encode_checked(dict(contents))
    except Unstorable as error:
        raise Unstorable(f"a file cannot hold {error}: use strings, numbers or dates") from None
    arrays["contents"] = np.frombuffer(json.dumps(document, allow_nan=False).encode("ascii"), "S1")
    path, data = resolved(path), _netcdf(arrays)
    try:
        _check_claims(document, len(data))
    except Oversized as error:
        raise Unstorable(f"load would refuse {error}: give padded text a narrower dtype") from None
    with locked(path):
        if expected is not None and path.exists() and _digest(path.read_bytes()) != expected:
            raise SaveConflict(
                f"nothing was written: another process has saved {path} since this agent loaded "
                "or saved it. To take turns, make changes inside `with pmb.editing(path) as agent:`"
            )
        replace(path, data)
    return _digest(data)


def replace(path: Path, data: bytes | memoryview) -> None:
    """Write a file whole or not at all."""
    draft = path.with_name(f".{path.name[:50]}.{uuid.uuid4().hex[:12]}.tmp")
    try:
        with draft.open("xb") as file:
            if path.exists():
                shutil.copymode(path, draft)
            file.write(data)
            file.flush()
            os.fsync(file.fileno())
        os.replace(draft, path)
    finally:
        draft.unlink(missing_ok=True)
    if os.name == "posix":  # the new name must survive a power cut too
        folder = os.open(path.parent, os.O_RDONLY)
        try:
            os.fsync(folder)
        finally:
            os.close(folder)


@contextmanager
def _refusing_damage(path: PathLike) -> Iterator[None]:
    """Report any failure to take a file apart as a fault of that file."""
    try:
        yield
    except Oversized as error:
        raise ValueError(
            f"{path} claims more data than it holds ({error}); restore it from a copy"
        ) from None
    except (
        OSError, RuntimeError, LookupError, ValueError, TypeError, AttributeError, ArithmeticError
    ) as error:  # fmt: skip
        raise ValueError(f"{path} is cut off or damaged; restore it from a copy") from error


def _attribute(file: h5py.File, name: str) -> Any:
    """An attribute that is one number or one text, or else None."""
    is_small = name in file.attrs and file.attrs.get_id(name).get_storage_size() <= 128
    return np.asarray(file.attrs[name]).item() if is_small else None


def _arrays(file: h5py.File, file_size: int) -> Arrays:
    """A file's variables, which are read only if all lie in it byte for byte."""
    if not all(isinstance(file.get(name, getlink=True), h5py.HardLink) for name in file):
        raise Oversized("a link in place of a variable")
    variables = {name: variable for name, variable in file.items() if not variable.is_scale}
    for name, variable in variables.items():
        if variable.chunks or variable.external or variable.is_virtual or variable.dtype.hasobject:
            raise Oversized(f"the variable {name!r} is compressed, in chunks or stored elsewhere")
    claimed = sum(math.prod(x.shape) * x.dtype.itemsize for x in variables.values())
    if claimed > file_size:
        raise Oversized(f"variables of {claimed:,} bytes in a file of {file_size:,}")
    return {name: variable[...] for name, variable in variables.items()}


def read(path: PathLike) -> tuple[dict[str, Any], str]:
    """What ``write`` was given, and the digest of the bytes that it was read from."""
    data = Path(path).expanduser().read_bytes()
    if not b"\x89HDF\r\n\x1a\n".startswith(data[:8]):
        raise ValueError(f"{path} is not a NetCDF-4 file, so agent.save did not write it")
    # h5netcdf prints tracebacks as it cleans up after a damaged file.
    with _refusing_damage(path), h5py.File(io.BytesIO(data), "r") as file:
        version = int(_attribute(file, "pmbandit_format") or 0)
        if 1 <= version <= FORMAT:
            arrays = _arrays(file, len(data))
            if _attribute(file, "sha256") != _checksum(arrays):
                raise ValueError("the checksum does not match")
            document = json.loads(arrays["contents"].tobytes())
            _check_claims(document, len(data))
            return decode(document, arrays), _digest(data)
    if version > FORMAT:
        raise ValueError(
            f"{path} has the newer format {version}, and this pmbandit reads up to format "
            f"{FORMAT}: upgrade pmbandit"
        )
    raise ValueError(f"{path} is a NetCDF file, but not one that agent.save wrote")
