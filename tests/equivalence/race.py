"""Times the steps of models.py in two builds. Exits 1 if ours is over 3% slower on any model.

The builds take turns on one core, step by step, so that whatever else the machine does slows both alike.
"""

import argparse
import json
import os
import subprocess
import sys
from collections import defaultdict
from pathlib import Path
from statistics import median

TOLERANCE = 0.03
# A process keeps one layout in memory, which may favour it. So each heat starts new ones.
HEATS = 5
TURNS = 20


def start(python):
    command = [python, Path(__file__).with_name("models.py")]
    return subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True)


def answer(runner):
    line = runner.stdout.readline()
    if not line:
        sys.exit(f"{runner.args[0]} did not run the models. Give the Python of an environment that has torch.")
    return json.loads(line)


def step(runner, name):
    print(name, file=runner.stdin, flush=True)
    return answer(runner)


def heat(pythons):
    """For each pair of steps, the model and our time over the baseline's."""
    with start(pythons[0]) as baseline, start(pythons[1]) as ours:
        names, _ = answer(baseline), answer(ours)
        for turn in range(TURNS):
            order = (baseline, ours) if turn % 2 else (ours, baseline)
            for name in names:
                seconds = {runner: step(runner, name) for runner in order}
                yield name, seconds[ours] / seconds[baseline]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("pythons", nargs=2, metavar="PYTHON", help="the baseline's, then ours")
    pythons = parser.parse_args().pythons
    os.sched_setaffinity(0, {max(os.sched_getaffinity(0))})
    ratios = defaultdict(list)
    for _ in range(HEATS):
        for name, ratio in heat(pythons):
            ratios[name].append(ratio)
    for name, found in ratios.items():
        print(f"{name}: {median(found):.3f} times as long")
    return any(median(found) > 1 + TOLERANCE for found in ratios.values())


if __name__ == "__main__":
    sys.exit(main())
