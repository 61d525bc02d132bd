"""The published experiments, each giving a figure and a table of its numbers.

They use the public interface only. Nothing heavy is imported until one runs.
"""

import os
from collections.abc import Iterable
from importlib import import_module
from pathlib import Path

__all__ = ["NAMES", "reproduce"]

_HOMES = {
    "epsilon": "independent",
    "annealing": "independent",
    "ucb": "independent",
    "beta-draws": "draws",
    "thompson": "independent",
    "allocation": "five_arms",
    "matching": "five_arms",
    "sun-density": "draws",
    "sun-draws": "draws",
    "factorial": "factorial",
    "factorial-batch": "factorial",
    "profitable": "profitable",
}
NAMES = tuple(_HOMES)


def reproduce(
    names: str | Iterable[str] | None,
    out: str | os.PathLike[str],
    quick: bool = False,
    progress: bool = True,
) -> list[Path]:
    """Run experiments, and write ``NAME.png`` and ``NAME.csv`` for each.

    Seeds are fixed, so all numbers but times repeat. Every CSV has the columns ``panel``,
    ``series``, ``quantity``, ``at`` (the round, or the place on the horizontal axis), ``mean``,
    its standard error ``se``, and ``n``, the runs or draws behind it.

    Parameters
    ----------
    names
        One or several of ``NAMES``. None or an empty list means all.
    out
        The folder to write to, which is made if need be.
    quick
        Use few runs and rounds: enough to see that it works, too few to compare.
    progress
        Show a bar.

    Returns
    -------
    list of Path
        Each experiment's figure, then its table.

    Examples
    --------
    >>> from tempfile import TemporaryDirectory
    >>> with TemporaryDirectory() as out:
    ...     [path.name for path in reproduce("sun-density", out)]
    ['sun-density.png', 'sun-density.csv']
    """
    chosen = [names] if isinstance(names, str) else list(() if names is None else names)
    for name in chosen:
        if name not in NAMES:
            raise ValueError(f"there is no experiment {name!r}; choose from {', '.join(NAMES)}")
    folder = Path(out)
    folder.mkdir(parents=True, exist_ok=True)
    if not os.access(folder, os.W_OK):  # better now than after minutes of simulation
        raise PermissionError(f"cannot write to the folder {str(folder)!r}")
    from pmbandit.experiments.study import Study

    paths: list[Path] = []
    for name in dict.fromkeys(chosen or NAMES):
        study = Study(name, quick, progress)
        getattr(import_module(f"{__name__}.{_HOMES[name]}"), name.replace("-", "_"))(study)
        paths += study.write(folder)
    return paths
