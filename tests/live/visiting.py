"""A worker, or a refresher, that runs until it is killed or done. It prints what was acknowledged.

python visiting.py URL FIRST LAST     assigns and records those units
python visiting.py URL                refreshes again and again
"""

import os
import sys
import time

import pmbandit as pmb


def patiently(call, *arguments):
    while True:
        try:
            return call(*arguments)
        except ConnectionError:
            time.sleep(0.1)


if __name__ == "__main__":
    test = patiently(pmb.Experiment, sys.argv[1])
    while len(sys.argv) == 2:
        patiently(test.refresh)
        os.write(1, b"refreshed\n")
        time.sleep(0.3)
    for unit in range(*map(int, sys.argv[2:])):
        _, arm, propensity, _ = patiently(test.assign, unit)
        os.write(1, f"{unit} {arm} {propensity!r} 0\n".encode())
        if unit % 5 == 0:
            patiently(test.record, unit, 1)
            os.write(1, f"{unit} {arm} {propensity!r} 1\n".encode())
