"""A temporary cache folder for PyTensor, which cannot compile if its own is not writable."""

import atexit
import os
from contextlib import suppress


def ensure_pytensor_folder() -> None:
    """Name a temporary folder if need be. PyTensor reads its flags once, as it is imported."""
    flags = os.environ.get("PYTENSOR_FLAGS", "")
    settings = os.environ.get("PYTENSORRC") or os.path.exists(os.path.expanduser("~/.pytensorrc"))
    if os.name != "posix" or "base_compiledir" in flags or settings:
        return
    folder = os.path.abspath(os.path.expanduser("~/.pytensor"))
    while not os.path.exists(folder):
        folder = os.path.dirname(folder)
    if os.path.isdir(folder) and os.access(folder, os.W_OK):
        return
    import shutil  # These two are slow to import, and seldom needed.
    import tempfile

    with suppress(OSError):  # Agents that compile no graph run without any folder.
        folder = tempfile.mkdtemp(prefix="pytensor-")
        atexit.register(shutil.rmtree, folder, ignore_errors=True)
        os.environ["PYTENSOR_FLAGS"] = f"base_compiledir={folder},{flags}".rstrip(",")
