"""The data files in known/, typed."""

import functools
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal

from torchsmith.core import tables
from torchsmith.diagnose.findings import Confidence

# A `root` cause tends to bring on others. A `symptom` has many causes, and is only named when nothing better is.
Depth = Literal["root", "cause", "symptom"]
Kind = Literal[
    "missing-header",
    "unknown-name",
    "compile-error",
    "undefined-symbol",
    "duplicate-symbol",
    "missing-version",
    "missing-library",
    "missing-module",
    "missing-program",
    "cmake-error",
    "exception",
    "kill",
    "tool-error",
    "complaint",  # an error line of no known tool
    "aftermath",  # only says that something before it failed
]
FOLDER = Path(__file__).parent / "known"


@dataclass(frozen=True)
class Sign:
    """An event of one of these kinds. Each other key names a fact about it and holds a regex, which `!` denies."""

    event: tuple[Kind, ...]
    confidence: Confidence | None = None
    depth: Depth | None = None
    others: Mapping[str, str] = field(default_factory=dict)


@dataclass(frozen=True)
class Rule:
    id: str
    example: str  # shown in the manual, and the rule's first test
    cause: str
    fix: str
    confidence: Confidence = "likely"
    check: str = ""
    on: tuple[Sign, ...] = ()
    match: tuple[str, ...] = ()  # sentences that one program prints for this cause alone
    suggests: tuple[str, ...] = ()  # sentences that other causes give too, so the finding is only `possible`
    hints: tuple[str, ...] = ()  # warnings, which count only in a log that has no error
    given: tuple[str, ...] = ()  # the log must also hold one of these
    unless: tuple[str, ...] = ()
    details: tuple[str, ...] = ()  # only fill in the cause and the fix
    depth: Depth = "cause"
    by_resemblance: bool = True  # false if no wording tells this cause, but only whose file the error is in

    @property
    def patterns(self) -> tuple[str, ...]:
        return (*self.match, *self.suggests, *self.hints, *self.given, *self.unless, *self.details)


@dataclass(frozen=True)
class Chapter:
    title: str
    rules: tuple[Rule, ...]


@dataclass(frozen=True)
class Wording:
    kind: Kind
    forms: tuple[str, ...]
    stage: str = ""


@dataclass(frozen=True)
class Grammar:
    triggers: tuple[str, ...]
    harmless: tuple[str, ...]
    distress: str
    unease: str
    success: str
    origins: Mapping[str, str]
    lines: tuple[Wording, ...]
    compiler_messages: tuple[Wording, ...]
    cmake_messages: tuple[Wording, ...]
    exception_messages: tuple[Wording, ...]


@dataclass(frozen=True)
class Family:
    """Regexes for what one library owns, beyond what the table of published wheels lists."""

    names: str = ""
    headers: str = ""
    libraries: str = ""
    modules: str = ""


@dataclass(frozen=True)
class General:
    configuration: tuple[str, ...]
    usual_modules: tuple[str, ...]
    submodule_folders: str
    places: Mapping[str, str]
    families: Mapping[str, Family]


@dataclass(frozen=True)
class Vocabulary:
    topics: Mapping[str, str]
    troubles: Mapping[str, str]


@functools.cache
def chapters() -> list[Chapter]:
    return [tables.load(Chapter, path) for path in sorted(FOLDER.glob("[0-9]*.toml"))]


@functools.cache
def grammar() -> Grammar:
    return tables.load(Grammar, FOLDER / "events.toml")


@functools.cache
def general() -> General:
    return tables.load(General, FOLDER / "general.toml")


@functools.cache
def vocabulary() -> Vocabulary:
    return tables.load(Vocabulary, FOLDER / "prose.toml")


def all_rules() -> list[Rule]:
    return [rule for chapter in chapters() for rule in chapter.rules]
