"""Which source files share a compiler run."""

import re
from collections.abc import Callable, Container, Iterable, Mapping, Sequence
from itertools import pairwise

Group = tuple[str, ...]
# For each file that registers operators, its place in the link among all that may. TorchScript tries overloads
# in the order of their registration, so a group may only hold such files if their turns follow one another.
Turns = Mapping[str, int]


def first_fit(files: Sequence[str], turns: Turns, may_join: Callable[[Sequence[str], str], bool]) -> list[Group]:
    groups: list[list[str]] = []
    for file in files:
        homes = (group for group in groups if _is_next(group, file, turns) and may_join(group, file))
        home = next(homes, None)
        if home is None:
            groups.append([file])
        else:
            home.append(file)
    return [tuple(group) for group in groups]


def _is_next(group: Sequence[str], file: str, turns: Turns) -> bool:
    taken = [turns[member] for member in group if member in turns]
    return file not in turns or not taken or taken[-1] + 1 == turns[file]


def culprits(group: Group, output: str) -> list[str]:
    """The member that the compiler was reading at its first error, and at each redefinition.

    Other errors may only follow from the first. A header without a guard is redefined by every file that reads it.
    """
    found = []
    for index, error in enumerate(re.finditer(r"\berror\b ?(#\S+)?:( redefinition)?", output)):
        if index == 0 or error[2]:
            before = output[: error.start()]
            named = [file for file in group if file in before]
            found += [max(named, key=before.rfind)] if named else []
    after = output[output.find("error") :] if not found and "error" in output else ""
    return list(dict.fromkeys(found)) or sorted((file for file in group if file in after), key=after.find)[:1]


def split(group: Group, culprits: Sequence[str]) -> list[Group]:
    """Cuts a group that did not compile in front of each file with an error, or else in half."""
    return cut_before(group, {group[max(1, group.index(file))] for file in culprits} or {group[len(group) // 2]})


def cut_evenly(group: Group, parts: int) -> list[Group]:
    return cut_before(group, {group[len(group) * part // parts] for part in range(parts)})


def cut_out(group: Group, files: Container[str]) -> list[Group]:
    """Gives each of these files a group of its own."""
    return cut_before(group, {file for before, file in pairwise(group) if before in files or file in files})


def cut_before(group: Group, starts: Container[str]) -> list[Group]:
    cuts = [index for index, file in enumerate(group) if index and file in starts]
    return [group[start:end] for start, end in zip([0, *cuts], [*cuts, len(group)], strict=True)]


def parse_groups(text: str) -> list[Group]:
    lines = "\n".join(line.strip() for line in text.splitlines() if not line.startswith("#"))
    return [tuple(block.split()) for block in lines.split("\n\n") if block.strip()]


def format_groups(groups: Iterable[Group]) -> str:
    return "# torchsmith unity groups, format 1\n\n" + "\n\n".join("\n".join(g) for g in sorted(groups)) + "\n"
