"""Times the public calls at the usual size and at ten times it, and lists the slowest.

Usage: ``python -m benchmarks.sweep [--limit SECONDS] [--cpu] [NAME ...]``. A name is a part, or a
piece of ``part/case``. Without names, all parts but ``policies`` run.

A case is a generator of a size. It yields the name of each call that it has just made, with a
count if it repeated the call, and None after work that is not timed. Each cell is a single run, so
a first use pays for whatever it loads or compiles. Run it twice after a change to a kernel.
"""

import argparse
import contextlib
import multiprocessing
import signal
import tempfile
import time
import warnings
from typing import NamedTuple

import pmbandit as pmb
from benchmarks import sweep_agents, sweep_interfaces, sweep_policies
from benchmarks.sweep_data import SIZES

PARTS = {
    "agents": (sweep_agents.CASES, SIZES),
    "experiments": (sweep_interfaces.EXPERIMENTS, SIZES),
    "analysis": (sweep_interfaces.ANALYSIS, SIZES),
    "commands": (sweep_interfaces.COMMANDS, SIZES),
    "policies": (sweep_policies.CASES, sweep_policies.SIZES),
}
LISTED = 15


class Cell(NamedTuple):
    """One call's time, and its ratio to the time at the first size."""

    where: str
    seconds: float
    growth: float | None


def serve(pipe, limit, is_cpu):
    """Run each case that is asked for. The timer's signal ends this process, even in a kernel."""
    warnings.simplefilter("ignore", pmb.SamplingWarning)
    clock = time.process_time if is_cpu else time.perf_counter
    timer = signal.ITIMER_PROF if is_cpu else signal.ITIMER_REAL
    with contextlib.chdir(pipe.recv()):
        sweep_agents.warm_up()
    for part, name, size, folder in iter(pipe.recv, None):
        cases, sizes = PARTS[part]
        signal.setitimer(timer, limit)
        start, ending = clock(), None
        try:
            with contextlib.chdir(folder):
                for made in cases[name](sizes[size]):
                    if made is not None:
                        call, count = (made, 1) if isinstance(made, str) else made
                        pipe.send((call, (clock() - start) / count))
                    signal.setitimer(timer, limit)
                    start = clock()
        except Exception as error:  # A refusal or a fault is a finding, and the sweep goes on.
            ending = f"{type(error).__name__}: {error}"[:200]
        signal.setitimer(timer, 0)
        pipe.send(ending)


class Worker:
    """A process that runs cases, and is replaced when a call passes the limit."""

    def __init__(self, folder, limit, is_cpu):
        self._folder, self._settings, self._process = folder, (limit, is_cpu), None

    def run(self, *case):
        """The seconds of each call, and why the case ended early, if it did."""
        if self._process is None:
            context = multiprocessing.get_context("spawn")
            self._pipe, theirs = context.Pipe()
            self._process = context.Process(target=serve, args=(theirs, *self._settings))
            self._process.start()
            theirs.close()
            self._pipe.send(self._folder)
        self._pipe.send((*case, tempfile.mkdtemp(dir=self._folder)))
        times = {}
        try:
            while isinstance(message := self._pipe.recv(), tuple):
                times[message[0]] = message[1]
        except (EOFError, ConnectionError):
            self._process.join()
            code, self._process = -self._process.exitcode, None
            is_late = code in (signal.SIGALRM, signal.SIGPROF)
            return times, f"passed {self._settings[0]:g} s" if is_late else f"died ({-code})"
        return times, message

    def close(self):
        if self._process is not None:
            self._process.terminate()
            self._process.join()


def milliseconds(seconds, growth=None):
    figure = f"{1000 * seconds:,.0f}" if seconds >= 0.1 else f"{1000 * seconds:.2g}"
    return figure.replace("1e+02", "100") + ("" if growth is None else f" (×{growth:.1f})")


def print_table(header, rows):
    for row in (header, ["---"] * len(header), *rows):
        print("|", " | ".join(row), "|", flush=True)


def sweep_part(worker, part, names):
    """Print a part's table, and return its cells and the cases that ended early."""
    rows, cells, endings = [], [], []
    for name in names:
        first = None
        for size in PARTS[part][1]:
            (times, ending), row = worker.run(part, name, size), {"case": name, "size": size}
            for call, seconds in times.items():
                growth = seconds / first[call] if first and first.get(call) else None
                cells.append(Cell(f"{part}/{name}, {size}: {call}", seconds, growth))
                row[call] = milliseconds(seconds, growth)
            if ending:
                after = f"the call after {[*times][-1]}" if times else "the first call"
                endings.append([f"{part}/{name}, {size}: {after}", ending.replace("|", "/")])
            rows.append(row)
            first = times if first is None else first
    header = list(dict.fromkeys(call for row in rows for call in row))
    print(f"\n## {part}, in milliseconds\n")
    print_table(header, [[row.get(call, "") for call in header] for row in rows])
    return cells, endings


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", help=f"parts or cases; the parts are {list(PARTS)}")
    parser.add_argument(
        "--limit", type=float, default=20, help="the seconds that one call may take"
    )
    parser.add_argument("--cpu", action="store_true", help="count CPU time, in steps of a few ms")
    options = parser.parse_args()
    wanted = options.names or [part for part in PARTS if part != "policies"]
    chosen = {
        part: [name for name in cases if any(x in f"{part}/{name}" for x in wanted)]
        for part, (cases, _) in PARTS.items()
    }
    if not any(chosen.values()):
        parser.error(f"nothing matches {options.names}; the parts are {list(PARTS)}")
    cells, endings = [], []
    with (
        tempfile.TemporaryDirectory() as folder,
        contextlib.closing(Worker(folder, options.limit, options.cpu)) as worker,
    ):
        for part, names in chosen.items():
            own, early = sweep_part(worker, part, names) if names else ([], [])
            cells, endings = cells + own, endings + early
    slowest = sorted(cells, key=lambda cell: -cell.seconds)[:LISTED]
    print("\n## The slowest cells\n")
    rows = [[cell.where, milliseconds(cell.seconds, cell.growth)] for cell in slowest]
    print_table(["cell", "milliseconds"], endings + rows)


if __name__ == "__main__":
    main()
