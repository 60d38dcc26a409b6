"""What a Python traceback says besides its last line, which a pasted one often lacks."""

import re
from collections.abc import Iterable, Sequence

_FRAME = re.compile(r"""File "?([^\s",:]+)|^(\S+\.pyc?)(?::\d+:?)? in |(pip-build-env|get_requires_for_build)""")
_BUILD_SCRIPT = re.compile(
    r"setup\.py|cpp_extension\.py|/torchgen/|pip-build-env|ATen/gen\.py"
    r"|/tools/(build_|gen|(setup_helpers|autograd|codegen|jit|pyi|amd_build|cwrap|nnwrap|shared|linter)/)"
)
# Notebooks and rich number the lines of source, and point at one.
_POINTER = re.compile(r"(?:-+>|❱) *\d+ ")
_MARGIN = re.compile(r"^(?:-*>|❱)? *\d+ (?:│ *)*")
_RAISE = re.compile(r"""^raise (?:[\w.]+\.)?(\w+)\( ?f?['"](.+?)(?:['"]\)*)?$""")
_IMPORT = re.compile(r"from \.*(\w[\w.]*) import \(?(\w*)|import ([\w.]+)")
_ASSERT = re.compile(r"""^assert .*, f?['"](.+?)['"]?$""")


def frames(lines: Iterable[str]) -> str:
    """Its files."""
    return " ".join("".join(frame) for line in lines for frame in _FRAME.findall(line))


def stage_of(files: str, *, is_import: bool) -> str:
    return "configure" if _BUILD_SCRIPT.search(files) else "import" if is_import else "run"


def is_open(lines: Sequence[str]) -> bool:
    """Whether these end in a frame."""
    return any(line.startswith('File "') for line in lines[-3:]) or any(map(_POINTER.match, lines[-4:]))


def last_source(lines: Iterable[str]) -> str:
    """The line of code that failed: the one that is pointed at, or else the last."""
    source = ""
    is_pointed_at = False
    for line in lines:
        if _FRAME.search(line):
            is_pointed_at = False
        if _POINTER.match(line):
            source, is_pointed_at = line, True
        elif not is_pointed_at and _MARGIN.sub("", line + " ").strip("^~│ "):
            source = line
    return _MARGIN.sub("", source)


def imported_by(source: str) -> tuple[str, str] | None:
    """The module, and the first name that is taken from it."""
    found = _IMPORT.match(source)
    return (found[1] or found[3], found[2] or "") if found else None


def raised_by(source: str) -> tuple[str, str] | None:
    """The class and the message, where the line of code spells them out."""
    if found := _RAISE.match(source):
        return found[1], found[2]
    return ("AssertionError", found[1]) if (found := _ASSERT.match(source)) else None
