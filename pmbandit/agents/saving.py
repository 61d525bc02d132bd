"""Writing an agent to a file, and filling one from it."""

from collections.abc import Callable, Mapping
from typing import Any

from pmbandit import __version__, families, storage
from pmbandit.agents.core import Core
from pmbandit.agents.randomness import Randomness
from pmbandit.agents.settings import Setting, describe_class, sort_out


class Saving(Core):
    """The part of an ``Agent`` that knows its file."""

    def save(self, path: storage.PathLike) -> None:
        """Write the agent to one NetCDF file, atomically. ``pmb.load`` resumes it.

        If the file has changed since this agent loaded or saved it, it stays as it is, and
        ``SaveConflict`` is raised. ``pmb.editing`` lets processes take turns.

        Parameters
        ----------
        path
            The file to write.

        Examples
        --------
        >>> from tempfile import TemporaryDirectory
        >>> import pmbandit as pmb
        >>> agent = pmb.UCB(["a", "b"])
        >>> agent.update(["a", "b"], [10, 108], trials=[20, 180])
        >>> with TemporaryDirectory() as folder:
        ...     agent.save(f"{folder}/agent.nc")
        ...     pmb.load(f"{folder}/agent.nc")
        <UCB: 2 arms, 200 observations>
        """
        self.save_with(path, dict)

    def save_with(self, path: storage.PathLike, more: Callable[[], Mapping[str, Any]]) -> None:
        """``save``, with a wrapper's own parts from the same moment."""
        path = storage.resolved(path)
        with storage.locked(path), self._lock:
            contents = {**self.saved_parts(), **more()}
            self._digests[path] = storage.write(path, contents, self._digests.get(path))

    def saved_parts(self) -> dict[str, Any]:
        """The contents of this agent's file, as docs/file-format.md describes them."""
        built_in, own = describe_class(self)
        names = [name for name in dir(built_in) if isinstance(getattr(built_in, name), Setting)]
        settings = {name: getattr(self, name) for name in names}
        family = self._observations.family
        if built_in.__name__ == "Agent" and family != families.ANY:
            settings["family"] = family.name if family in families.BY_NAME.values() else family
        policy = {"name": built_in.__name__, "floor": self.floor, "discount": self.discount}
        policy["goal"] = self.goal
        return {
            "written_by": f"pmbandit {__version__}",
            "arms": self._arms.table,
            "policy": {**policy, **own, "settings": sort_out(settings), "memory": {}},
            "history": self._observations.saved(),
            "random": self._random.saved(),
        }

    def restore_parts(self, contents: Mapping[str, Any]) -> None:
        """Fill a new agent from the contents of its file."""
        self._observations = self._observations.restored(contents["history"])
        self._random, self._digests = Randomness.restored(contents), contents["digests"]
