"""Plain values and arrays in one NetCDF file, which is written whole or not at all.

A file holds a JSON document, and a variable for each numeric array that the document mentions.
"""

import hashlib
import io
import json
import os
import shutil
import uuid
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import h5netcdf
import h5py
import numpy as np

from pmbandit.encoding import Arrays, Unstorable, decode, encode_checked

FORMAT = 1

type PathLike = str | os.PathLike[str]


def same(first: Any, second: Any) -> bool:
    """Whether two values that a file can hold are equal."""
    ours, theirs = encode_checked(first), encode_checked(second)
    return ours[0] == theirs[0] and _checksum(ours[1]) == _checksum(theirs[1])


def _checksum(arrays: Arrays) -> str:
    digest = hashlib.sha256()
    for name in sorted(arrays):
        digest.update(arrays[name].data)
    return digest.hexdigest()


def write(path: PathLike, contents: Mapping[str, Any]) -> None:
    """Replace the file at ``path``. Whatever happens, it is the earlier file or the new one."""
    try:
        document, arrays = encode_checked(dict(contents))
    except Unstorable as error:
        raise Unstorable(f"a file cannot hold {error}: use strings, numbers or dates") from None
    arrays["contents"] = np.frombuffer(json.dumps(document, allow_nan=False).encode("ascii"), "S1")
    image = io.BytesIO()
    with h5netcdf.File(image, "w") as file:
        file.attrs["pmbandit_format"] = np.int32(FORMAT)
        file.attrs["sha256"] = _checksum(arrays)
        for name, array in arrays.items():
            sizes = {f"axis{axis}_{size}": size for axis, size in enumerate(array.shape)}
            for dimension in sorted(sizes.keys() - set(file.dimensions)):
                file.dimensions[dimension] = sizes[dimension]
            file.create_variable(name, tuple(sizes), data=array)
    _replace(Path(path).expanduser().resolve(), image.getbuffer())


def _replace(path: Path, data: memoryview) -> None:
    if not path.parent.is_dir():
        raise FileNotFoundError(f"cannot save to {path}: there is no folder {path.parent}")
    if path.exists() and not path.is_file():
        raise ValueError(f"cannot save to {path}, which is not a file: give a file's name")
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


def read(path: PathLike) -> dict[str, Any]:
    """What ``write`` was given."""
    data = Path(path).expanduser().read_bytes()
    damaged = f"{path} is cut off or damaged; restore it from a copy"
    if not b"\x89HDF\r\n\x1a\n".startswith(data[:8]):
        raise ValueError(f"{path} is not a NetCDF-4 file, so agent.save did not write it")
    try:
        # h5netcdf prints tracebacks as it cleans up after a damaged file.
        with h5py.File(io.BytesIO(data), "r") as file:
            version = int(np.asarray(file.attrs.get("pmbandit_format", 0)).item())
            checksum = file.attrs.get("sha256")
            variables = {name: file[name] for name in file} if version == FORMAT else {}
            arrays = {name: array[...] for name, array in variables.items() if not array.is_scale}
    except (OSError, RuntimeError, LookupError, ValueError, TypeError) as error:
        raise ValueError(damaged) from error
    if version < 1:
        raise ValueError(f"{path} is a NetCDF file, but not one that agent.save wrote")
    if version > FORMAT:
        raise ValueError(
            f"{path} has the newer format {version}, and this pmbandit reads up to format "
            f"{FORMAT}: upgrade pmbandit"
        )
    if checksum != _checksum(arrays):
        raise ValueError(damaged)
    contents: dict[str, Any] = decode(json.loads(arrays["contents"].tobytes()), arrays)
    return contents
