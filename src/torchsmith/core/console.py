"""Progress, warnings and errors. They go to standard error, and only `cli` writes to standard output."""

import bisect
import re
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Protocol

_CREDENTIALS = re.compile(r"(?<=://)[^/\s]+@")
_PLAIN_PROGRESS_SECONDS = 30
# The first steps are generators, or the longest ones, and their pace tells little.
_TELLING_SHARE, _TELLING_SECONDS = 0.1, 300


class Progress(Protocol):
    def __call__(self, done: int, total: int, share: float | None = None, /) -> None:
        """`share` is the part of the work that is done, where the steps are unequal."""


def redact(text: str) -> str:
    return _CREDENTIALS.sub("***@", text) if "@" in text else text


def say(text: str, style: str = "") -> None:
    if style and sys.stderr.isatty():
        from rich.console import Console

        Console(stderr=True).print(redact(text), style=style, markup=False, highlight=False, soft_wrap=True)
    else:
        print(redact(text), file=sys.stderr, flush=True)


def warn(text: str) -> None:
    say(f"warning: {text}", "yellow")


def duration(seconds: float) -> str:
    if seconds < 100:
        return f"{seconds:.0f} s"
    minutes = round(seconds / 60)
    return f"{minutes} min" if minutes < 100 else f"{minutes // 60} h {minutes % 60} min"


class _Estimate:
    """Goes by the pace in the later half of the time so far, because cache hits can make the start look quick."""

    def __init__(self) -> None:
        self._shares = [(time.monotonic(), 0.0)]
        self._done = 0

    def time_left(self, done: int, total: int, share: float | None) -> str:
        if done < self._done:  # A new count has begun, as for each of torchvision's extensions.
            self._shares = [(self._shares[-1][0], 0.0)]
        now, share, self._done = time.monotonic(), share or (done and done / total), done
        halfway = (self._shares[0][0] + now) / 2
        since, before = self._shares[bisect.bisect(self._shares, halfway, key=lambda entry: entry[0]) - 1]
        self._shares.append((now, share))
        if share <= before or (share < _TELLING_SHARE and now - self._shares[0][0] < _TELLING_SECONDS):
            return ""
        return f"about {duration((now - since) * (1 - share) / (share - before))} left"


@contextmanager
def progress(label: str) -> Iterator[Progress]:
    """Shows a bar on a terminal, and a line now and then elsewhere."""
    last_line = time.monotonic()
    time_left = _Estimate().time_left

    def print_line(done: int, total: int, share: float | None = None) -> None:
        nonlocal last_line
        left = time_left(done, total, share)
        if time.monotonic() - last_line >= _PLAIN_PROGRESS_SECONDS:
            last_line = time.monotonic()
            say(f"  {label}: {done}/{total}, {left}".removesuffix(", "))

    if not sys.stderr.isatty():
        yield print_line
        return

    from rich import progress as bars
    from rich.console import Console

    columns = (
        bars.TextColumn("  {task.description}", markup=False),
        bars.BarColumn(),
        bars.MofNCompleteColumn(),
        bars.TextColumn("{task.fields[left]}"),
    )
    with bars.Progress(*columns, console=Console(stderr=True), transient=True) as bar:
        task = bar.add_task(label, total=None, left="")

        def move_bar(done: int, total: int, share: float | None = None) -> None:
            bar.update(task, completed=done, total=total, left=time_left(done, total, share))

        yield move_bar
