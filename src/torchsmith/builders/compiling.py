"""Runs ninja to the end: a combined file that fails is split, and a compiler killed for memory gets more of it."""

import os
import re
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from pathlib import Path

from torchsmith.builders import ninja_output
from torchsmith.builders.protocol import Site
from torchsmith.builders.tuning import Debugging, Tuning
from torchsmith.builders.unity import trust
from torchsmith.builders.unity.costs import Costs
from torchsmith.builders.unity.groups import Group, culprits, cut_before, cut_out, format_groups, parse_groups, split
from torchsmith.builders.unity.ninja import NinjaFile
from torchsmith.core import console, files, process
from torchsmith.core.errors import CommandError
from torchsmith.core.process import Log

OUT_OF_MEMORY = re.compile(r"Killed signal|: Killed|signal 9|memory exhausted|[Oo]ut of memory|^Killed$", re.M)


def cuts_name(finder: object) -> str:
    """The file in which a build or a shard leaves the parts of the groups that it had to cut."""
    return f"unity-shard-{finder}.txt"


def align_times(headers: list[Path]) -> None:
    """GCC's `#pragma once` takes files of equal content for one file only if they date from the same second.

    Some generated headers are equal. Left to chance, that changes the preprocessed text, and ccache misses.
    """
    earliest = min((header.stat().st_mtime_ns for header in headers), default=0)
    for header in headers:
        os.utime(header, ns=(earliest, earliest))


@dataclass(frozen=True)
class Compilation:
    """Of a tree that is configured."""

    site: Site
    target: str
    log: Log
    costs: Costs
    tuning: Tuning
    checked_groups: Path | None
    as_upstream: bool  # not even a forwarding file is replaced
    touched: Collection[str]
    cuts: Path  # a folder that outlasts the tree
    debugging: Debugging | None = None

    def ninja(self, *arguments: str) -> None:
        self.log.run(["ninja", *arguments], env=self.site.env, cwd=self.site.build)

    def ask_ninja(self, *arguments: str | Path) -> str:
        return process.capture(["ninja", *arguments], env=self.site.env, cwd=self.site.build)

    def open(self, parts: int = 1) -> tuple[NinjaFile, list[Group]]:
        self.ninja("build.ninja")  # Runs the generators whose output CMake reads, and then CMake if it has to.
        ninja = NinjaFile(self.site.tree, self.costs, self.tuning, self.debugging)
        alone = [*self.touched, *(self.debugging.names if self.debugging else ())]
        # `ninja.groups` cuts once more, for a part that was itself timed as too slow.
        checked, cut = self.checked_groups, ninja.within_the_longest_step
        known = trust.groups(checked, self.site.tree, alone, parts, cut) if checked else []
        starts = {part[0] for path in self.cuts.glob(cuts_name("*")) for part in parse_groups(path.read_text())}
        pieces = (part for group in known for part in cut_before(group, starts))
        return ninja, [] if self.as_upstream else ninja.groups(pieces)

    def run(self, jobs: int) -> bool:
        """Returns whether any files were combined."""
        with ninja_output.progress("compiling") as meter:
            # A developer waits for the rest of an edited file's group, while the other cores are idle.
            parts = jobs if self.debugging else 1
            ninja, groups = self.open(parts)
            combined = self._run(ninja, groups, jobs, meter)
            # A build may write what CMake reads: FindCUDA its lists of headers, and 2.13 files that a glob finds.
            # CMake would then undo our file while packing.
            self.ninja("build.ninja")
            return self._run(*self.open(parts), jobs, meter) if ninja.was_replaced else combined

    def _run(self, ninja: NinjaFile, groups: list[Group], jobs: int, meter: ninja_output.Meter) -> bool:
        broken: list[str] = []
        while True:
            combined, failures = ninja.combine(groups), ninja_output.Failures()
            if broken:  # In its turn, a single file would come after all the longer steps.
                self.ninja(ninja.output_of(broken.pop()))
            meter.expect(self._pending(ninja), ninja.folder)
            try:
                self._compile(ninja, combined, jobs, failures, broken, meter)
                return bool(combined)
            except CommandError:
                outputs = failures.outputs
                if jobs > 1 and any(OUT_OF_MEMORY.search(output) for output in outputs.values()):
                    jobs //= 2
                    console.warn(f"a compiler ran out of memory; going on with --jobs {jobs}")
                elif outputs and outputs.keys() <= combined.keys():
                    clashing = [name for name in outputs if set(broken).isdisjoint(combined[name])]
                    groups = self._split(groups, {combined[name]: outputs[name] for name in clashing})
                else:
                    raise
                groups = [part for group in groups for part in cut_out(group, broken)]

    def _pending(self, ninja: NinjaFile) -> dict[str, float]:
        """Under another name, the file is not one that CMake makes, and a dry run does not end at remaking it."""
        files.write_text(ninja.folder / "build.dry.ninja", "include build.ninja\n")
        try:
            named = set(self.ask_ninja("-f", "build.dry.ninja", "-n", self.target).split())
        except CommandError:
            return {}  # The real run fails alike, and into the log.
        return {output: seconds for output, seconds in ninja.seconds.items() if output in named}

    def outside_headers(self, own: Collection[Path]) -> list[Path]:
        """What the compilers read from anywhere but these folders."""
        names = set(re.findall(r"^    ((?:/|\.\./\.\./).*)$", self.ask_ninja("-t", "deps"), re.M))
        paths = (os.path.normpath(self.site.build / name) for name in names)
        return [Path(path) for path in sorted(paths) if not path.startswith(tuple(f"{folder}/" for folder in own))]

    def _compile(
        self,
        ninja: NinjaFile,
        combined: Mapping[str, Group],
        jobs: int,
        failures: ninja_output.Failures,
        broken: list[str],
        meter: ninja_output.Meter,
    ) -> None:
        """Goes on past a file that fails only for being combined: to stop would leave cores idle, again and again.

        One that fails by itself too is added to `broken`.
        """

        def is_fatal(step: str) -> bool:
            output = failures.outputs[step]
            if step not in combined or OUT_OF_MEMORY.search(output):
                return True
            suspects = culprits(combined[step], output)[:1]
            broken.extend(file for file in suspects if not self._compiles_alone(ninja, file))
            return bool(broken)

        def read(line: str) -> None:
            meter.follow(line)
            if (step := failures.read(line)) and is_fatal(step):
                raise process.StopError

        self.log.run(["ninja", f"-j{jobs}", "-k0", self.target], env=self.site.env, cwd=self.site.build, on_line=read)

    def _compiles_alone(self, ninja: NinjaFile, file: str) -> bool:
        output = ninja.output_of(file)
        command = self.ask_ninja("-f", ninja.separate, "-t", "commands", "-s", output).strip()
        checking = re.sub(r" -MD -MT \S+ -MF \S+", "", command).replace(f" -o {output}", " -o /dev/null")
        checking += "" if file.endswith(".cu") else " -fsyntax-only"
        try:
            process.capture(["sh", "-c", checking], env={**self.site.env, "CCACHE_DISABLE": "1"}, cwd=self.site.build)
        except CommandError:
            return False
        return True

    def _split(self, groups: list[Group], failed: Mapping[Group, str]) -> list[Group]:
        parts = {group: split(group, culprits(group, output)) for group, output in failed.items()}
        for group, own in parts.items():
            console.say(f"  {len(group)} files from {group[0]} do not compile as one; trying them apart")
            files.write_text(self.cuts / cuts_name(files.fingerprint(group)[:8]), format_groups(own))
        return [part for group in groups for part in parts.get(group, [group])]
