"""A pasted log may end before the exception is named. Its traceback then tells what was about to be said."""

from dataclasses import replace

from torchsmith.diagnose import events, text, tracebacks
from torchsmith.diagnose.events import Event, Reading
from torchsmith.diagnose.findings import Evidence
from torchsmith.diagnose.scanner import Scan

_NO_MODULE = ("ModuleNotFoundError: No module named '", "ImportError: No module named '")
_NO_NAME = "ImportError: cannot import name '"


def with_last_frame(reading: Reading, scan: Scan) -> Reading:
    """Where nothing else failed, adds the exception as far as the last line of code spells it out."""
    lines = [text.unwrapped(line) for _, line in scan.closing]
    if not lines or any(event.is_primary for event in reading.events):
        return reading
    event = _at_end(scan, lines, is_import=False)
    if raised := tracebacks.raised_by(event.source):
        event = events.with_names(replace(event, origin=raised[0], message=raised[1]))
    return replace(reading, events=(*reading.events, event)) if raised or tracebacks.is_open(lines) else reading


def with_failed_import(reading: Reading, scan: Scan) -> Reading | None:
    """If the last line of code is an import, takes it that it failed. That is only a guess."""
    lines = [text.unwrapped(line) for _, line in scan.closing]
    stump = lines.pop() if lines and any(whole.startswith(lines[-1]) for whole in (*_NO_MODULE, _NO_NAME)) else ""
    if not tracebacks.is_open(lines):
        return None
    event = _at_end(scan, lines, is_import=True)
    if not (imported := tracebacks.imported_by(event.source)):
        return None
    module, name = imported
    if name.startswith("_") or (name and stump.startswith("ImportError: c")):
        event = replace(event, origin="ImportError", scope=module, name=name, message=f"cannot import name '{name}'")
    else:
        event = replace(event, kind="missing-module", name=module)
    return replace(reading, events=(*(other for other in reading.events if other.line != event.line), event))


def _at_end(scan: Scan, lines: list[str], *, is_import: bool) -> Event:
    (number, last), frames = scan.closing[-1], tracebacks.frames(lines)
    evidence, stage = (Evidence(number, text.unwrapped(last)),), tracebacks.stage_of(frames, is_import=is_import)
    return Event("exception", evidence, stage, frames=frames, source=tracebacks.last_source(lines), is_bare=True)
