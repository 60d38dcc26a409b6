"""Reads a log's errors as typed events, whichever tool worded them. Nothing is judged here."""

import itertools
import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace

from torchsmith.diagnose import rules, text, tracebacks
from torchsmith.diagnose.findings import Evidence
from torchsmith.diagnose.scanner import Hit, Scan

WARNING = re.compile(r"[a-z]Warning: |\bWARNING\b|\bwarn\(")
_OWN_RUN, _FAILED_STEP = "&& ninja -j{:\\d+} -k0", "FAILED: "
_CONFIGURED, _NOT_CONFIGURED = "Configuring done", "Configuring incomplete"
_LINES_AROUND = 12
_TERMINATED = "compilation terminated."
_QUOTED_INCLUDE = re.compile(r"""(?:\d+ \| *)?# *include *[<"]([^>"]+)""")
_AFTER_CMAKE_MESSAGE = ("Call Stack", "--", "CMake Error", "CMake Warning", "CMake Deprecation", "Traceback", "make: ")
_RETRIED, _INSTALLED = "Retrying (Retry(", "Successfully installed "
_HANDLED = "During handling of the above exception"
# Before 3.7, Python does not say which module lacks a name, and only the quoted line does.
_FROM_IMPORT = re.compile(r"from (\w[\w.]*) import .*cannot import name '?(\w+)")
_EXPANSION = re.compile(r"([^\s:]+):\d+(?::\d+)?: note: in expansion of macro '(\w+)")
_MACRO_CALL = re.compile(r"(?:\d+ \| *)?([A-Z][A-Z0-9]*_[A-Z0-9_]+) ?\(")
_FAILED_OBJECT = re.compile(r"(\*\*\* \[|^FAILED: ).*\.o\b")


@dataclass(frozen=True)
class Event:
    kind: rules.Kind
    evidence: tuple[Evidence, ...]
    stage: str = ""
    file: str = ""  # the source file, or the library or object that wants a symbol
    name: str = ""  # the header, identifier, symbol, library, module or program
    origin: str = ""  # the tool, CMake command or class of exception
    scope: str = ""  # the name's namespace or class; for a symbol version, the library that lacks it
    version: str = ""  # of a symbol
    message: str = ""
    frames: str = ""  # the files of the traceback above it
    source: str = ""  # the line of code that is quoted with it
    macro: str = ""  # in whose expansion it is
    around: tuple[str, ...] = ()  # the lines above and below it
    is_handled: bool = False  # Python caught it, and failed again
    is_bare: bool = False  # no tool has marked these words as an error

    @property
    def line(self) -> int:
        return self.evidence[0].line

    @property
    def is_primary(self) -> bool:
        return self.kind not in ("complaint", "aftermath")

    @property
    def is_only_warned_of(self) -> bool:
        return bool(WARNING.match(self.evidence[0].text))


@dataclass(frozen=True)
class Reading:
    events: tuple[Event, ...]
    overcome: frozenset[int]  # lines of errors that the build went on from
    start: int  # what came before this line was tried again
    has_succeeded: bool = False

    @property
    def first_error(self) -> Event | None:
        def rank(event: Event) -> tuple[bool, ...]:
            return not event.is_primary, event.kind == "aftermath", event.is_only_warned_of

        return min(self.events, key=rank, default=None)

    def counts(self, line: int) -> bool:
        return line >= self.start and line not in self.overcome


def patterns() -> list[str]:
    return [*rules.grammar().triggers, _OWN_RUN, _FAILED_STEP, _CONFIGURED, _NOT_CONFIGURED, _RETRIED, _INSTALLED]


def read(scan: Scan) -> Reading:
    hits = {hit.line: hit for hit in scan.hits(rules.grammar().triggers)}
    found = [event for hit in hits.values() for part in hit.parts() if (event := _parse(part))]
    if all(event.kind == "aftermath" for event in found):
        found += _quoted(scan.message, found)
    harmless = filter(_is_harmless, found)
    passed = (*harmless, *_passed_over(found, scan), *_fallen_back_from(found))
    found = _crashes_placed(found)
    overcome = frozenset(item.line for event in passed for item in event.evidence)
    installed = scan.last_line([_INSTALLED])
    overcome |= {hit.line for hit in scan.hits([_RETRIED]) if hit.line < installed}
    reading = Reading((), overcome, _last_attempt(found, scan))
    counted = tuple(event for event in found if reading.counts(event.line))
    ends_well = any(re.search(rules.grammar().success, text.unwrapped(line)) for _, line in scan.closing[-1:])
    return replace(reading, events=counted, has_succeeded=ends_well and not counted)


def with_closing_words(reading: Reading, scan: Scan) -> Reading:
    """A program that fails in words of its own says them last."""
    said = (event for event in _quoted(scan.closing, reading.events) if reading.counts(event.line))
    return replace(reading, events=(*reading.events, *said))


def with_names(exception: Event) -> Event:
    """With the module and the name that its message speaks of."""
    return _first_form(rules.grammar().exception_messages, exception.message, exception) or exception


def _crashes_placed(found: list[Event]) -> list[Event]:
    """A shell reports a crash without the program's name. Next to an object that failed, that was the compiler."""
    failed = [event.line for event in found if _FAILED_OBJECT.search(event.evidence[0].text)]
    return [
        replace(event, stage="compile")
        if (event.kind, event.stage) == ("tool-error", "run") and any(abs(event.line - line) <= 3 for line in failed)
        else event
        for event in found
    ]


def _is_harmless(event: Event) -> bool:
    return any(re.search(form, event.evidence[0].text) for form in rules.grammar().harmless)


def _quoted(lines: Iterable[tuple[int, str]], known: Iterable[Event]) -> list[Event]:
    """People pass on an error's words without the tool's `error:`. In a whole log, such a line would mean nothing."""
    taken = {item.line for event in known for item in event.evidence}
    plain = [(number, text.unwrapped(line)) for number, line in lines if number not in taken]
    found = (_bare(number, line) for number, line in plain if re.search(rules.grammar().distress, line))
    return [event for event in found if not _is_harmless(event)]


def _bare(number: int, line: str) -> Event:
    grammar = rules.grammar()
    origin = next((name for name, form in grammar.origins.items() if re.search(form, line)), "")
    bare = Event("exception", (Evidence(number, line),), origin=origin, message=line, is_bare=True)
    event = _first_form(grammar.lines, line, bare) or bare
    return (
        _first_form(grammar.compiler_messages, event.message, replace(event, stage="compile"))
        or _first_form(grammar.cmake_messages, event.message, event)
        or with_names(event)
    )


def _last_attempt(found: list[Event], scan: Scan) -> int:
    """torchsmith lets ninja go on past files that fail only for being combined, and stops it at a real failure."""
    if not (run := scan.last_line([_OWN_RUN])):
        return 0
    steps = [hit.line for hit in scan.hits([_FAILED_STEP]) if hit.line > run]
    last_error = max((event.line for event in found if event.kind != "aftermath"), default=0)
    return max((step for step in steps if step < last_error), default=run)


def _passed_over(found: list[Event], scan: Scan) -> Iterator[Event]:
    """Errors of a CMake that another one started, as NNPACK does, after which the outer one went on."""
    done, failures = scan.last_line([_CONFIGURED]), [hit.line for hit in scan.hits([_NOT_CONFIGURED])]
    # An inner CMake may also succeed after the outer one has met an error that will end it.
    end = done if done > max(failures, default=0) else max(failures[:-1], default=0)
    return (event for event in found if event.kind == "cmake-error" and event.line < end)


def _fallen_back_from(found: list[Event]) -> Iterator[Event]:
    """A package that finds no binary to import or download compiles one, and then it is the compiling that fails."""
    stages = ("configure", "compile", "link")
    building = [event for event in found if event.stage in stages and event.kind not in ("exception", "missing-module")]
    last = max((event.line for event in building), default=0)
    return (event for event in found if event.is_handled and event.line < last)


def _parse(hit: Hit) -> Event | None:
    line = text.unwrapped(hit.whole)
    if line.endswith("undefined symbol:"):  # rich puts a long name on a line of its own.
        line = " ".join([line, *hit.next_lines[:1]])
    event = _first_form(rules.grammar().lines, line, Event("complaint", (Evidence(hit.line, hit.text),), message=line))
    if event is None:
        return _missing_include(hit) if line == _TERMINATED else None
    event = replace(event, around=(*hit.preceding[-_LINES_AROUND:], *hit.following[:_LINES_AROUND]))
    if event.kind == "compile-error":
        return _blamed(replace(_refined(event, hit), source="".join(hit.next_lines[:1])), hit)
    if event.kind == "cmake-error":
        body = tuple(_cmake_message(hit))
        message = " ".join(" ".join([event.message, *(item.text for item in body)]).split())
        event = replace(event, evidence=event.evidence + body, message=message)
        return _first_form(rules.grammar().cmake_messages, message, event) or event
    event = replace(event, frames=tracebacks.frames(hit.preceding))
    return _raised(event, hit, line) if event.kind in ("exception", "missing-module") else event


def _missing_include(hit: Hit) -> Event | None:
    """GCC quotes the line of a header that it cannot find, and an excerpt may begin only there."""
    above = hit.preceding[-5:]
    quoted = next(filter(None, map(_QUOTED_INCLUDE.match, above)), None)
    if not quoted or any("error" in line for line in above):
        return None
    return Event("missing-header", (Evidence(hit.line, hit.text),), "compile", name=quoted[1], around=tuple(above))


def _raised(event: Event, hit: Hit, line: str) -> Event:
    is_import = event.kind == "missing-module" or event.origin == "ImportError"
    stage = tracebacks.stage_of(event.frames, is_import=is_import)
    source = tracebacks.last_source(hit.preceding)
    if event.kind == "exception":
        if not event.message and (raised := tracebacks.raised_by(source)):
            event = replace(event, message=raised[1])
        elif event.message[-1:] in ("", ":"):  # It goes on in the next line.
            said = [below for below in hit.next_lines if re.search(r"\w", below)]
            event = replace(event, message=" ".join([event.message, *said[:1]]).strip())
        event = with_names(event)
    if event.origin == "ImportError" and not event.scope and (wanted := _FROM_IMPORT.search(f"{source} {line}")):
        event = replace(event, scope=wanted[1], name=wanted[2])
    is_handled = any(below.startswith(_HANDLED) for below in hit.next_lines[:3])
    return replace(event, stage=stage, source=source, is_handled=is_handled)


def _first_form(wordings: Iterable[rules.Wording], line: str, event: Event) -> Event | None:
    for wording in wordings:
        for form in wording.forms:
            if found := re.search(form, line):
                parts = {name: value for name, value in found.groupdict().items() if value is not None}
                return replace(event, kind=wording.kind, stage=wording.stage or event.stage, **parts)  # type: ignore[arg-type]
    return None


def _refined(event: Event, hit: Hit) -> Event:
    refined = _first_form(rules.grammar().compiler_messages, event.message, event) or event
    if refined.kind == "unknown-name" and not refined.name:
        # A macro that is not defined reads as bad syntax, and only the quoted line of source names it.
        macro = _MACRO_CALL.match("".join(hit.next_lines[:1]))
        return replace(refined, name=macro[1]) if macro else event
    return refined


def _blamed(event: Event, hit: Hit) -> Event:
    """An error inside a macro belongs to the code that used the macro. The compiler names the outermost use last."""
    notes = itertools.takewhile(lambda line: not re.search(r"error: |warning: ", line), hit.following)
    uses = [found for line in notes if (found := _EXPANSION.search(line))]
    return replace(event, file=uses[-1][1], macro=uses[-1][2]) if uses else event


def _cmake_message(hit: Hit) -> Iterator[Evidence]:
    for number, line in enumerate(hit.following, hit.line + 1):
        if line.startswith(_AFTER_CMAKE_MESSAGE):
            return
        if line:
            yield Evidence(number, line)
