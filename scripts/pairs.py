"""The benchmark's paired samples: one of our compile steps, and those of upstream's that it stands for, in turns."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from torchsmith.builders.unity import costs
from torchsmith.cluster.shard_worker import Worker
from torchsmith.cluster.shards import Pair, Split, Step
from torchsmith.core import files
from torchsmith.core.errors import StepError
from torchsmith.host.resources import read
from torchsmith.steps.build import Build

# Ours pay for ccache, and never profit from it.
_OURS = "export CCACHE_RECACHE=1; "
_THEIRS = "export CCACHE_DISABLE=1 CCACHE_PREFIX=; "


@dataclass(frozen=True)
class Timing:
    """Processor seconds."""

    pair: Pair
    ours: float
    theirs: tuple[float, ...]


def spread(pairs: Sequence[Pair], every: int) -> list[Pair]:
    """One in so many, from the cheapest to the costliest."""
    ordered = sorted(pairs, key=lambda pair: (pair[0].seconds, pair[0].output))
    return ordered[min(every, len(ordered)) // 2 :: every]


def time(build: Build, pairs: Sequence[Pair], kept: Path) -> list[Timing]:
    """Each time is kept, so a later sample only compiles what no earlier one has."""
    sides = [(_under(_OURS, ours), [_under(_THEIRS, step) for step in theirs]) for ours, theirs in reversed(pairs)]
    turns = [step for at, (ours, theirs) in enumerate(sides) for step in ([ours, *theirs], [*theirs, ours])[at % 2]]
    split = Split(str(build.project().copy.tree), build.plan.profile, build.env, ())
    worker, known = Worker(split, build.plan.jobs, build.work.log("pairs")), costs.parse(read(kept))
    try:
        worker.compile([step for step in turns if _name(step) not in known])
    finally:
        # The file keeps tenths, and a later sample divides by these.
        known |= {_name(step): max(seconds, 0.1) for step, seconds in worker.times.items()}
        files.write_text(kept, costs.format_costs(known))
    if missing := sum(_name(step) not in known for step in turns):
        raise StepError(f"{missing} files did not compile", f"The log is {worker.log.path}")
    return [
        Timing((ours, theirs), known[_name(ours)], tuple(known[_name(step)] for step in theirs))
        for ours, theirs in sides
    ]


def estimate(timings: Sequence[Timing], population: Sequence[Pair], ours: Sequence[Pair] = ()) -> dict[str, float]:
    """Each side's expected total, corrected by how far the sample was from its own expected times.

    `ours` are the steps on our side, where it does without some of the population's.
    The error is the standard one of a random sample. One pair of many tells none.
    """
    count = len(timings)
    our_total, our_misses = _scaled(
        [(item.ours, item.pair[0].seconds) for item in timings], _expected(ours or population, 0)
    )
    their_total, their_misses = _scaled(
        [(sum(item.theirs), _expected([item.pair], 1)) for item in timings], _expected(population, 1)
    )
    found = {"seconds": round(our_total, 1), "ratio": our_total / their_total, "pairs": count, "of": len(population)}
    if count > 1 or count == len(population):
        scatter = sum((our - their) ** 2 for our, their in zip(our_misses, their_misses, strict=True))
        found["error"] = found["ratio"] * math.sqrt((1 - count / len(population)) * scatter * count / max(1, count - 1))
    return found


def _expected(pairs: Sequence[Pair], side: int) -> float:
    return sum(step.seconds for ours, theirs in pairs for step in ([ours], theirs)[side])


def _scaled(sample: Sequence[tuple[float, float]], expected_total: float) -> tuple[float, list[float]]:
    """From measured and expected times: the total, and each one's miss as a share of all that was measured."""
    measured, expected = map(sum, zip(*sample, strict=True))
    return expected_total * measured / expected, [real / measured - guess / expected for real, guess in sample]


def _under(setting: str, step: Step) -> Step:
    return replace(step, command=setting + step.command)


def _name(step: Step) -> str:
    side = "ours" if step.command.startswith(_OURS) else "upstream"
    return f"{side} {files.fingerprint(step.command)[:8]} {costs.step_name(step.output, step.members)}"
