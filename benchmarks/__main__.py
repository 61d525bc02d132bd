"""Run the named targets, or all, and print a Markdown table: ``python -m benchmarks S1 S9``."""

import sys

from benchmarks import (
    context,
    database,
    first,
    handwritten,
    hurdle,
    periods,
    planning,
    reach,
    targets,
    wide,
)

PARTS = targets, context, hurdle, handwritten, periods, database, planning, wide, reach, first
TARGETS = {name: target for part in PARTS for name, target in part.TARGETS.items()}

names = [name.upper() for name in sys.argv[1:]] or list(TARGETS)
if unknown := [name for name in names if name not in TARGETS]:
    sys.exit(f"no target {unknown[0]}; there are {', '.join(TARGETS)}")
print("| | Work; against | Ours | Against | Ratio | Target |\n" + "| --- " * 6 + "|")
for name in names:
    for work, ours, peer, ratio, target in TARGETS[name]():
        verdict = f"{target:.3g}" + ("" if ratio >= target else ", **missed**") if target else ""
        shown = f"{ratio:,.0f}" if ratio >= 100 else f"{ratio:.3g}"
        print(f"| {name} | {work} | {ours} | {peer} | {shown} | {verdict} |", flush=True)
