"""Writers of one file take turns, and none overwrites another unawares."""

import hashlib
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest

from pmbandit import storage


@pytest.fixture
def path(tmp_path):
    storage.write(tmp_path / "count.nc", {"count": 0})
    return tmp_path / "count.nc"


def test_a_changed_file_is_not_replaced(path):
    _, first = storage.read(path)
    second = storage.write(path, {"count": 1}, first)
    assert second == hashlib.sha256(path.read_bytes()).hexdigest()
    with pytest.raises(storage.SaveConflict, match=r"nothing was written.*pmb\.editing"):
        storage.write(path, {"count": 2}, first)
    assert storage.read(path) == ({"count": 1}, second)
    path.unlink()
    storage.write(path, {"count": 3}, first)
    assert storage.read(path)[0] == {"count": 3}


def test_threads_take_turns_under_any_name_of_the_file(path):
    link = path.with_name("link.nc")
    link.symlink_to(path)

    def count(name):
        for _ in range(10):
            with storage.locked(name):
                storage.write(path, {"count": storage.read(name)[0]["count"] + 1})

    with ThreadPoolExecutor() as pool:
        list(pool.map(count, [path, link, str(path)]))
    assert storage.read(path)[0] == {"count": 30}


def test_a_writer_waits_for_another_process_until_it_dies(path):
    code = (
        "import sys; from pmbandit import storage\n"
        "with storage.locked(sys.argv[1]): print(flush=True); input()"
    )
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with (
        ThreadPoolExecutor() as pool,
        subprocess.Popen([sys.executable, "-c", code, path], **pipes) as holder,
    ):
        assert holder.stdout.readline()
        writing = pool.submit(storage.write, path, {"count": 1})
        with pytest.raises(TimeoutError):
            writing.result(timeout=0.5)
        assert storage.read(path)[0] == {"count": 0}
        holder.kill()
        assert writing.result(timeout=30) == storage.read(path)[1]


def test_reading_writes_nothing(path):
    path.with_name(".count.nc.lock").unlink(missing_ok=True)
    storage.read(path)
    assert list(path.parent.iterdir()) == [path]


def test_a_lock_makes_no_folder_and_suits_the_longest_name(tmp_path):
    with pytest.raises(FileNotFoundError, match="no folder"), storage.locked(tmp_path / "no" / "a"):
        pass
    assert not list(tmp_path.iterdir())
    storage.write(tmp_path / ("é" * 127), {})
