"""No test waits for a fixed time to pass: each block lasts until its line has been seen."""

# ruff: noqa: SLF001  The tests shorten the thread's waits, and watch it.

import json
import math
import os
import select
import signal
import subprocess
import sys
import threading

import numba
import pytest

from pmbandit.progress import Activity, activities, announced, paused, progress_bar, screens

pty, termios = pytest.importorskip("pty"), pytest.importorskip("termios")

QUICK = """
import time
from pmbandit.progress import Activity, activities, progress_bar
activities.DELAY = activities.BAR_DELAY = 0.0
activities._TICK = 0.005
"""


class Terminal:
    """A pseudo-terminal, and what a person would see on it."""

    def __init__(self):
        self.master, slave = pty.openpty()
        self.stream, self.received = open(slave, "w", encoding="utf-8"), ""  # noqa: SIM115

    def wait_for(self, text):
        start = len(self.received)
        while text not in self.received[start:]:
            assert select.select([self.master], [], [], 120)[0], f"{text!r} never came"
            self.received += os.read(self.master, 1).decode()

    def rows(self):
        os.write(self.stream.fileno(), b"\0")
        self.wait_for("\0")
        rows = []
        for row in self.received.replace("\0", "").split("\n"):
            seen = ""
            for stroke in row.split("\r"):
                seen = stroke + seen[len(stroke) :]
            rows.append(seen.rstrip())
        return rows


def settle():
    for thread in threading.enumerate():
        if thread.name == "pmbandit-line":
            thread.join()


@pytest.fixture
def terminal(monkeypatch):
    terminal, watcher = Terminal(), activities._Watcher()
    monkeypatch.setenv("TERM", "xterm")
    monkeypatch.delenv("PMBANDIT_PROGRESS", raising=False)
    for name, value in {"DELAY": 0, "BAR_DELAY": 0, "_TICK": 0.002, "_watcher": watcher}.items():
        monkeypatch.setattr(activities, name, value)
    # pytest sets sys.stderr anew between a fixture and its test.
    stand_in = type("sys", (), {"stderr": terminal.stream, "modules": {}})
    monkeypatch.setattr(screens, "sys", stand_in)
    yield terminal
    settle()
    terminal.stream.close()
    os.close(terminal.master)


def let_the_thread_look(monkeypatch):
    looks, drop = threading.Semaphore(0), activities._drop_abandoned
    monkeypatch.setattr(activities, "_drop_abandoned", lambda: (drop(), looks.release()))
    assert all(looks.acquire(timeout=120) for _ in range(3))


def test_the_innermost_title_is_shown_and_then_erased(terminal):
    with Activity("Reading a long name"):
        terminal.wait_for("Reading a long name: ")
        announced("Fitting")(terminal.wait_for)("Fitting: ")
        terminal.wait_for("Reading a long name: ")
    assert terminal.rows() == [""]


def test_a_bar_shows_its_share_and_what_holds_it_up(terminal):
    with progress_bar("Simulating", 4) as advance:
        advance(1)
        terminal.wait_for("Simulating [#####---------------] 25%, ")
        terminal.wait_for(" left")
        with progress_bar("Inner", 2), Activity("Fitting"):
            terminal.wait_for(" s. Fitting")
    assert terminal.rows() == [""]
    assert "Inner" not in terminal.received


def test_a_quick_call_shows_nothing(terminal, monkeypatch):
    monkeypatch.setattr(activities, "DELAY", math.inf)
    with Activity("Fitting"):
        let_the_thread_look(monkeypatch)
    terminal.rows()
    assert terminal.received == "\0"


def test_a_hidden_bar_hides_what_is_inside_it(terminal, monkeypatch):
    with progress_bar("Simulating", 4, show=False), Activity("Fitting"):
        let_the_thread_look(monkeypatch)
    terminal.rows()
    assert terminal.received == "\0"


@pytest.mark.parametrize(("name", "value"), [("PMBANDIT_PROGRESS", "0"), ("TERM", "dumb")])
def test_it_can_be_turned_off(terminal, monkeypatch, name, value):
    assert screens.find_screen() is not None
    monkeypatch.setenv(name, value)
    assert screens.find_screen() is None


def test_an_error_erases_the_line(terminal):
    @announced("Fitting")
    def fail():
        terminal.wait_for("Fitting: ")
        raise ValueError("no fit")

    with pytest.raises(ValueError, match="no fit"):
        fail()
    assert terminal.rows() == [""]


def test_an_activity_whose_exit_was_interrupted_ends_all_the_same(terminal):
    def interrupted():
        Activity("Fitting").__enter__()
        terminal.wait_for("Fitting: ")

    interrupted()
    settle()
    assert terminal.rows() == [""]


def test_other_output_gets_a_clean_row(terminal):
    with Activity("A title that is longer than the message"):
        terminal.wait_for("message: ")
        with paused():
            print("Note", file=terminal.stream, flush=True)
    assert terminal.rows() == ["Note", ""]


def test_the_line_never_wraps(terminal):
    termios.tcsetwinsize(terminal.stream, (24, 12))
    with Activity("Reading the model"):
        terminal.wait_for("\rReading the\r")
    assert terminal.rows() == [""]


def test_the_line_passes_to_a_thread_that_is_still_at_work(terminal):
    started, done = threading.Event(), threading.Event()
    other = threading.Thread(target=announced("Second")(lambda: (started.set(), done.wait())))
    with progress_bar("First", 1):
        other.start()
        started.wait()
        terminal.wait_for("s. Second")
    terminal.wait_for("\rSecond: ")
    done.set()
    other.join()
    assert terminal.rows() == [""]


def test_only_compilations_for_this_package_are_shown(terminal):
    from pmbandit.agents.core import reading

    seen = []

    def probe():
        pass

    @numba.extending.overload(probe)
    def _():
        seen.append([activity.title for activity in activities._open])
        if seen[-1]:
            terminal.wait_for("Compiling (first use only, then cached): ")
        return lambda: None

    numba.njit(lambda: probe())()
    assert seen == [[]]
    reader = type("Reader", (), {"read_with": lambda self, read: read(self)})()
    reading(lambda _: numba.njit(lambda: probe(), fastmath=True)())(reader)
    assert seen[1] == ["Compiling (first use only, then cached)"]
    assert terminal.rows() == [""]
    assert not activities._open


def start(script, terminal):
    command = [sys.executable, "-W", "ignore", "-c", QUICK + script]
    return subprocess.Popen(command, stdin=subprocess.PIPE, stderr=terminal.stream)


def test_ctrl_c_leaves_only_the_traceback(terminal):
    script = """
import signal
signal.signal(signal.SIGINT, signal.default_int_handler)
with Activity("Fitting " * 8):
    time.sleep(600)
"""
    with start(script, terminal) as process:
        terminal.wait_for("Fitting : ")
        process.send_signal(signal.SIGINT)
    assert terminal.rows()[0] == "Traceback (most recent call last):"


def test_a_forked_child_neither_draws_nor_waits(terminal):
    script = """
import os, sys, threading
with Activity("Parent"):
    sys.stdin.read(1)
    with activities._watcher.lock:
        held = threading.Thread(target=lambda: os.fork() or child())
        def child():
            with Activity("Child"):
                activities._watcher.erase()
                os._exit(threading.active_count() - 1)
        held.start()
        held.join()
    sys.exit(os.wait()[1] != 0)
"""
    with start(script, terminal) as process:
        terminal.wait_for("Parent: ")
        process.communicate(b"x")
    assert process.returncode == 0
    assert terminal.rows() == [""]
    assert "Child" not in terminal.received


def test_a_pipe_gets_nothing_and_no_thread_is_started():
    script = """
import sys, threading
with progress_bar("Simulating", 2) as advance, Activity("Fitting"):
    advance(1)
    time.sleep(0.05)
    assert threading.active_count() == 1
assert not {"numba", "numpy", "pandas"} & set(sys.modules)
"""
    command, forced = [sys.executable, "-c", QUICK + script], os.environ | {"FORCE_COLOR": "1"}
    done = subprocess.run(command, capture_output=True, env=forced)
    assert (done.returncode, done.stdout, done.stderr) == (0, b"", b"")


NOTEBOOK = """
import json, sys, nbclient, nbformat
updates = []
class Client(nbclient.NotebookClient):
    def process_message(self, message, *rest):
        if message["msg_type"] == "update_display_data":
            updates.append(message["content"]["data"])
        return super().process_message(message, *rest)
book = nbformat.v4.new_notebook(cells=[nbformat.v4.new_code_cell(x) for x in sys.argv[1:]])
Client(book, timeout=300).execute()
nbformat.validate(book)
print(json.dumps([updates, [cell.outputs for cell in book.cells]]))
"""


def test_a_notebook_shows_the_line_and_saves_nothing_of_it(monkeypatch):
    monkeypatch.delenv("PMBANDIT_PROGRESS", raising=False)
    wait = """
def until_shown(text):
    while text not in getattr(activities._watcher._screen, "_html", ""):
        time.sleep(0.01)
"""
    fits = """
print("before")
for _ in range(3):
    with Activity("Fitting <a>"):
        until_shown("Fitting")
"""
    bar = """
with progress_bar("Simulating", 2) as advance:
    advance(1)
    until_shown("0.500")
import sys
assert "ipywidgets" not in sys.modules
"""
    command = [sys.executable, "-c", NOTEBOOK, QUICK + wait, fits, bar]
    updates, cells = json.loads(subprocess.run(command, capture_output=True, check=True).stdout)
    shown = [update["text/html"] for update in updates if update]
    assert shown[0].startswith("Fitting &lt;a&gt;: ")
    assert shown[-1].startswith('Simulating <progress value="0.500">')
    empty = {"output_type": "display_data", "data": {}, "metadata": {}}
    before = {"output_type": "stream", "name": "stdout", "text": "before\n"}
    assert cells == [[], [before, empty], [empty]]
