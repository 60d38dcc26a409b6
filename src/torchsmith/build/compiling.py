"""Runs ninja to the end: a combined file that fails is split, and a compiler killed for memory gets more of it."""

import re
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path

from torchsmith import console, files, versions
from torchsmith.build.job import Job
from torchsmith.errors import CommandError
from torchsmith.facts import catalog
from torchsmith.unity.groups import Group, culprit, format_groups, parse_groups, split
from torchsmith.unity.ninja import NinjaFile

_STATUS = re.compile(r"\[(\d+)/(\d+)\] ")
_FAILED = re.compile(r"FAILED: (?:\[code=\d+\] )?(\S+)")
_COLOUR = re.compile(r"\x1b\[[0-9;]*[mK]")
_OUT_OF_MEMORY = re.compile(r"Killed signal|: Killed|signal 9|memory exhausted|[Oo]ut of memory|^Killed$", re.M)
_KEPT_OUTPUT = 200_000


@contextmanager
def ninja_progress(label: str) -> Iterator[Callable[[str], None]]:
    with console.progress(label) as advance:

        def follow(line: str) -> None:
            if status := _STATUS.match(line):
                advance(int(status[1]), int(status[2]))

        yield follow


@dataclass
class _Failures:
    """What each failed ninja step printed."""

    outputs: dict[str, str] = field(default_factory=dict)
    _current: str | None = None

    def read(self, line: str) -> None:
        if failed := _FAILED.match(_COLOUR.sub("", line)):
            self._current = failed[1]
            self.outputs[failed[1]] = ""
        elif _STATUS.match(line):
            self._current = None
        elif self._current and len(self.outputs[self._current]) < _KEPT_OUTPUT:
            self.outputs[self._current] += _COLOUR.sub("", line)


def compile_torch(job: Job, tree: Path) -> None:
    job.work.log("torch").run(["ninja", "build.ninja"], env=job.env, cwd=tree / "build")  # CMake may have to run again.
    ninja, learnt = NinjaFile(tree), job.work.path / "unity.txt"
    shipped = catalog.DATA / "unity" / f"{versions.series(job.plan.sources.release)}.txt"
    combines = shipped.exists() and not job.plan.options.no_unity
    groups = ninja.groups(parse_groups((learnt if learnt.exists() else shipped).read_text())) if combines else []
    jobs = job.plan.jobs
    while True:
        combined = ninja.combine(groups)
        failures = _Failures()
        try:
            _run_ninja(job, tree, jobs, failures)
            break
        except CommandError:
            outputs = failures.outputs
            if jobs > 1 and any(_OUT_OF_MEMORY.search(output) for output in outputs.values()):
                jobs //= 2
                console.warn(f"a compiler ran out of memory; going on with --jobs {jobs}")
            elif outputs and outputs.keys() <= combined.keys():
                groups = _split_failed(
                    groups, {combined[name]: output.partition("\n")[2] for name, output in outputs.items()}
                )
            else:
                raise
    if combines:
        files.write_text(learnt, format_groups(groups))


def _run_ninja(job: Job, tree: Path, jobs: int, failures: _Failures) -> None:
    with ninja_progress("compiling") as follow:

        def read(line: str) -> None:
            follow(line)
            failures.read(line)

        job.work.log("torch").run(["ninja", f"-j{jobs}", "install"], env=job.env, cwd=tree / "build", on_line=read)


def _split_failed(groups: list[Group], failed: Mapping[Group, str]) -> list[Group]:
    for group in failed:
        console.say(f"  {len(group)} files from {group[0]} do not compile as one; trying them apart")
    return [part for g in groups for part in (split(g, culprit(g, failed[g])) if g in failed else [g])]
