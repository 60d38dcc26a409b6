"""Joins the lines that a terminal's width has broken. Empty lines stand in for the pieces, so numbers stay true."""

import re
from collections.abc import Callable, Sequence

_NARROWEST, _USUAL = 60, 80
# What no line's second half is likely to begin with.
_OWN_START = re.compile(
    r"\s\s|-- |\[|([^\w\s])\1{3}|[\w.]*(?:Error|Exception)\b|(?:error|ERROR|WARNING|FAILED|hint|note):|Traceback "
    r"|\S+(?::\d+|\(\d+\))[:,]|[\w./+-]+(?:\[\d+\])?: \w|CMake (?:Error|Warning)|In file included|During handling"
)
_RULER = re.compile(r"([^\w\s])\1{3}$")
_UV_REPORT = re.compile(r"( +)(?:\[std(?:out|err)\]$|(?:╰─▶|cause:) (?=Call to))")


def rejoined(log: str) -> str:
    return "\n".join(_without_uv_folds(_without_cuts(log.split("\n"))))


def _without_cuts(lines: list[str]) -> list[str]:
    """A terminal cuts every long line at the same column, even in a word."""
    width = max(map(len, lines))
    if width < _NARROWEST or (width != _USUAL and sum(len(line) == width for line in lines) < 2):
        return lines

    def is_cut(above: str, below: str) -> bool:
        is_sentence = re.match(r"[A-Z][a-z]+ ", below) and not above.endswith(" ")
        return len(above) == width and not (is_sentence or _RULER.search(above) or _OWN_START.match(below))

    return _joined(lines, is_cut, lambda piece: piece)


def _without_uv_folds(lines: list[str]) -> list[str]:
    """uv fills a build's output into an indented block, and breaks it between words."""
    start, marker = next(((at, found) for at, line in enumerate(lines) if (found := _UV_REPORT.match(line))), (0, None))
    if not marker:
        return lines
    indent = " " * (len(marker[1]) if marker[0].endswith("]") else marker.end())
    end = next(
        (at for at in range(start + 1, len(lines)) if lines[at].strip() and not lines[at].startswith(indent)), None
    )
    block = lines[start:end]
    # A word that is longer than the width overhangs it.
    width = max((len(line) for line in block if " " in line.strip()), default=0)

    def is_folded(above: str, below: str) -> bool:
        would_fit = len(above) + 1 + len(below.split()[0]) <= width
        is_begun = above.endswith((" File", ":", " from"))
        return not would_fit and (is_begun or not _OWN_START.match(below.removeprefix(indent)))

    return [*lines[:start], *_joined(block, is_folded, lambda piece: f" {piece.strip()}"), *lines[start + len(block) :]]


def _joined(lines: Sequence[str], goes_on: Callable[[str, str], bool], tail: Callable[[str], str]) -> list[str]:
    groups = [[lines[0]]]
    for line in lines[1:]:
        if line.strip() and groups[-1][-1].strip() and goes_on(groups[-1][-1], line):
            groups[-1].append(line)
        else:
            groups.append([line])
    return [line for first, *rest in groups for line in (first + "".join(map(tail, rest)), *[""] * len(rest))]
