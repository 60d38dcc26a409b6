"""Rewrites CMake's build.ninja so that each group of files is one compiler run."""

import hashlib
import os
import re
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cache, cached_property
from pathlib import Path

from torchsmith.builders.tuning import Debugging, Tuning, with_flags
from torchsmith.builders.unity.costs import Costs, step_name
from torchsmith.builders.unity.groups import Group, Turns, cut_evenly, first_fit
from torchsmith.builders.unity.propose import pack
from torchsmith.builders.unity.scan import macros_of, registers_operators, scan
from torchsmith.core import files
from torchsmith.core.errors import UsageError

_MARK = "# Combined by torchsmith. CMake's own file is build.separate.ninja.\n"
_EDGE = re.compile(r"^build (\S+\.o): ((?:CXX|CUDA)_COMPILER\S+) (\S+)(.*)\n((?:  .*\n)*)", re.M)
# These are left as they are, but they take time: half of a full build's steps are C files, most of them XNNPACK's.
_C_EDGE = re.compile(r"^build (\S+\.o): (?:C|ASM\w*?)_COMPILER\S+ (\S+)", re.M)
# Before 1.11, a script of CMake's FindCUDA runs nvcc.
_OLD_CUDA_EDGE = re.compile(r"^build (\S+\.cu\.o)(?: \| \S+)?: CUSTOM_COMMAND (?:\S+ )*?(\S+\.cu)\s", re.M)
_FLAGS = re.compile(r"^  (?:DEFINES|FLAGS|INCLUDES) = .*", re.M)
# PyTorch compiles a CPU kernel once for each instruction set, through a file that only includes it.
_FORWARDER = re.compile(r'\s*#include "(/[^"]+)"\s*')


@dataclass(frozen=True)
class _Edge:
    output: str
    source: str
    forwarded: bool
    defined: frozenset[str]  # by its command line


class NinjaFile:
    def __init__(self, tree: Path, costs: Costs, tuning: Tuning, debugging: Debugging | None = None) -> None:
        self._tuning = tuning
        self._debugging = debugging
        self._tree = tree
        self._costs = costs
        self.folder = tree / "build"
        self._file = self.folder / "build.ninja"
        self.separate = self.folder / "build.separate.ninja"
        # By object file, as of the last `combine`.
        self.seconds: dict[str, float] = {}
        self.members: dict[str, Group] = {}
        self.heavy: set[str] = set()
        text = self._file.read_text()
        if text.startswith(_MARK):
            text = self.separate.read_text()
        else:
            files.write_text(self.separate, text)
        self._separate_text = text

    @property
    def was_replaced(self) -> bool:
        """By CMake, since the last `combine`."""
        return not self._file.read_text().startswith(_MARK)

    @property
    def prerequisites(self) -> list[str]:
        """The targets that generate what the compile steps read."""
        gates = dict(
            re.findall(r"^build (cmake_object_order_depends_target_[^\s:]+): phony(.*)", self._separate_text, re.M)
        )
        if not (objects := dict(_OLD_CUDA_EDGE.findall(self._separate_text))):
            return list(gates)
        # To CMake, FindCUDA's objects are generated sources too.
        return sorted(set(" ".join(gates.values()).split()) - {*gates, *objects, "||", "."})

    def output_of(self, file: str) -> str:
        """The object that a member of a group would be compiled to by itself."""
        return next(edges[file].output for edges in self._edges_by_flags if file in edges)

    def step_for(self, members: Group, like: str) -> tuple[str, Path]:
        """The object and the source that `combine` would give these files, under the flags of another object."""
        edges = self._edges_like(like)
        first = edges[members[0]]
        is_own_file = len(members) == 1 and not first.forwarded
        return first.output, Path(first.source) if is_own_file else write_unit(self.folder, self._tree, members)

    def objects_in(self, output: str) -> list[str]:
        """Those of upstream's that one of our steps stands for."""
        return [self._edges_like(output)[file].output for file in self.members.get(output, ())] or [output]

    def _edges_like(self, output: str) -> dict[str, _Edge]:
        return next(edges for edges in self._edges_by_flags if any(edge.output == output for edge in edges.values()))

    def groups(self, known: Iterable[Group]) -> list[Group]:
        """The known groups, as far as this configuration allows them, and one of its own for every other file."""
        defined: dict[str, set[str]] = defaultdict(set)
        for edges in self._edges_by_flags:
            for file, edge in edges.items():
                defined[file] |= edge.defined
        groups = []
        for group in (part for whole in known for part in self.within_the_longest_step(whole)):
            # The #undef after a file would also remove the -D that its #ifndef gives way to.
            members = [
                file for file in group if file in defined and defined[file].isdisjoint(macros_of(self._text(file)))
            ]
            groups += first_fit(members, self._turns, lambda *_: True)
        return groups + [(file,) for file in sorted(set(defined).difference(*groups))]

    def within_the_longest_step(self, group: Group) -> list[Group]:
        """No number of cores is quicker than the slowest step, so no group may outlast the slowest single file."""
        outputs = (edges[group[0]].output for edges in self._edges_by_flags if group[0] in edges)
        return cut_evenly(group, max((self._costs.parts_for(step_name(name, group)) for name in outputs), default=1))

    def proposed_groups(self) -> list[Group]:
        left = {file: scan(self._text(file)) for edges in self._edges_by_flags for file in edges}
        groups: list[Group] = []
        for edges in self._edges_by_flags:
            own = {file: left.pop(file) for file in edges if file in left and not file.startswith("third_party/")}
            groups += pack(own, own, self._turns)
        return groups

    def combine(self, groups: Iterable[Group]) -> dict[str, Group]:
        """Writes build.ninja, and returns the group behind each combined object file."""
        combined: dict[str, Group] = {}
        sources: dict[str, Path] = {}
        dropped: set[str] = set()
        linked_as: dict[str, str] = {}
        self.members = {}
        for group in groups:
            for edges in self._edges_by_flags:
                members = tuple(file for file in group if file in edges)
                # A lone forwarder is replaced too: its absolute path would keep it out of the shared cache.
                if len(members) > 1 or (members and edges[members[0]].forwarded):
                    output = edges[members[0]].output
                    sources[output] = write_unit(self.folder, self._tree, members)
                    dropped.update(edges[file].output for file in members[1:])
                    place = next((file for file in members if file in self._turns), members[0])
                    linked_as |= {edges[file].output: f" {output}" if file == place else "" for file in members}
                    if len(members) > 1:
                        combined[output], self.members[output] = group, members

        steps, self.seconds, debugged = {}, {}, self._debug_flags()
        for output, rule, source, inputs, variables in _EDGE.findall(self._separate_text):
            if output in dropped:
                continue
            members = self.members.get(output) or (os.path.relpath(self.folder / source, self._tree),)
            variables = self._tuning.applied(variables, members)
            variables = with_flags(variables, debugged[output]) if output in debugged else variables
            steps[output] = f"build {output}: {rule} {sources.get(output, source)}{inputs}\n{variables}"
            path = sources.get(output) or self.folder / source
            self.seconds[output] = self._costs.seconds(step_name(output, members), path, self._tree)
            self.heavy |= {output} if self._tuning.is_heavy(members) else set()
        for output, source in _C_EDGE.findall(self._separate_text) + _OLD_CUDA_EDGE.findall(self._separate_text):
            self.seconds[output] = self._costs.seconds(output, self.folder / source, self._tree)
        # Among steps that are ready, ninja takes the first in the file. A long one must not be left for last.
        longest_first = "\n".join(steps[output] for output in sorted(steps, key=lambda output: -self.seconds[output]))
        text = f"{_EDGE.sub('', self._separate_text)}\n{self._tuning.pool}{longest_first}"
        text = re.sub(r" (\S+\.o)(?=\s)", lambda word: linked_as.get(word[1], word[0]), text)
        files.write_text(self._file, _MARK + text)
        return combined

    def _debug_flags(self) -> dict[str, str]:
        if self._debugging is None:
            return {}
        flags = self._debugging.flags(self._tree)
        found: dict[str, str] = {}
        for file in self._debugging.names:
            outputs = [edges[file].output for edges in self._edges_by_flags if file in edges]
            if not outputs:
                raise UsageError(f"this build does not compile {file}", "For a header, name a file that includes it.")
            found |= dict.fromkeys(outputs, "-g -G" if file.endswith(".cu") else flags)
        return found

    @cached_property
    def _edges_by_flags(self) -> list[dict[str, _Edge]]:
        classes: dict[object, dict[str, _Edge]] = defaultdict(dict)
        for output, rule, source, inputs, variables in _EDGE.findall(self._separate_text):
            path = Path(os.path.normpath(self.folder / source))
            small = path.is_relative_to(self.folder) and path.is_file() and path.stat().st_size < 1000
            forwarder = _FORWARDER.fullmatch(path.read_text()) if small else None
            if forwarder:
                path = Path(os.path.normpath(forwarder[1]))
            may_join = self._is_written_by_hand(path)
            if may_join or (forwarder and path.is_relative_to(self._tree) and path.is_file()):
                file = str(path.relative_to(self._tree))
                flags = (rule, inputs, *_FLAGS.findall(variables)) if may_join else (output,)
                classes[flags][file] = _Edge(
                    output, source, bool(forwarder), _defined_by("".join(_FLAGS.findall(variables)))
                )
        return list(classes.values())

    def _is_written_by_hand(self, path: Path) -> bool:
        inside = path.is_relative_to(self._tree) and not path.is_relative_to(self.folder)
        return inside and "generated" not in path.relative_to(self._tree).parts and path.is_file()

    @cached_property
    def _turns(self) -> Turns:
        """CMake writes the compile steps in link order. A generated file is not scanned, so it may register too."""
        sources = {edge.output: file for edges in self._edges_by_flags for file, edge in edges.items()}
        turns: dict[str, int] = {}
        turn = 0
        for output, *_ in _EDGE.findall(self._separate_text):
            file = sources.get(output)
            if file is None or registers_operators(self._text(file)):
                turn += 1
                if file:  # One that is linked twice has two turns, so it gets one that no other follows.
                    turns[file] = -2 * turn if file in turns else turn
        return turns

    def _text(self, file: str) -> str:
        return (self._tree / file).read_text(errors="replace")


def write_unit(folder: Path, tree: Path, members: Group) -> Path:
    """The source file that includes a group. Its name and its text are the same wherever the tree lies."""
    text = "".join(
        f'#include "{os.path.relpath(tree / file, folder)}"\n'
        + "".join(f"#undef {name}\n" for name in macros_of((tree / file).read_text(errors="replace")))
        for file in members
    )
    suffix = ".cu" if members[0].endswith(".cu") else ".cpp"
    unit = folder / f"unity_{hashlib.sha256(text.encode()).hexdigest()[:10]}{suffix}"
    if not unit.exists() or unit.read_text() != text:
        files.write_text(unit, text)
    return unit


@cache
def _defined_by(flags: str) -> frozenset[str]:
    return frozenset(re.findall(r"-D ?(\w+)", flags))
