"""Finds patterns in a log of any size, and keeps the first and the last few hits of each."""

import functools
import itertools
import re
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from typing import IO

from torchsmith.diagnose import text
from torchsmith.diagnose.patterns import Pattern, compile_pattern

HITS_KEPT = 16  # of each pattern, at the log's start and at each of its last failed steps
_MESSAGE_LINES = 6
_TELLING = 12  # letters of a sentence that is cut off
_SENTENCE_START = re.compile(r"""^|[:.] +|-- |['"]""")
_SAMPLE = 1 << 14  # enough of a chunk to tell which of a pattern's anchors is the rarest
_LETTERS_ONLY = bytes(byte if chr(byte).isascii() and chr(byte).isalpha() else 32 for byte in range(256))


@dataclass(frozen=True)
class Hit:
    line: int
    whole: str
    span: tuple[int, int]
    values: dict[str, str]
    before: bytes
    after: bytes

    @property
    def text(self) -> str:
        return text.unwrapped(self.whole[max(0, self.span[0] - 250) : self.span[1] + 350])

    @functools.cached_property
    def preceding(self) -> list[str]:
        return [text.unwrapped(line) for line in self.before.decode(errors="replace").split("\n")]

    @functools.cached_property
    def following(self) -> list[str]:
        return [text.unwrapped(line) for line in self.after.decode(errors="replace").split("\n")[1:16]]

    @property
    def next_lines(self) -> list[str]:
        return list(filter(None, self.following))

    def parts(self) -> Iterator["Hit"]:
        """One for each of the lines that were run together in this one."""
        lines = text.lines_in(text.unwrapped(self.whole))
        if len(lines) == 1:
            yield self
            return
        for at, line in enumerate(lines):
            before = self.before + "".join(f"{above}\n" for above in lines[:at]).encode()
            after = "".join(f"\n{below}" for below in lines[at + 1 :]).encode() + self.after
            yield replace(self, whole=line, span=(0, 250), before=before, after=after)


@dataclass(frozen=True)
class Scan:
    _hits: Mapping[Pattern, list[Hit]]
    closing: tuple[tuple[int, str], ...]  # the last lines, with their numbers

    @property
    def excerpt(self) -> tuple[tuple[int, str], ...]:
        """All the lines, if they are so short that someone has picked them from a log."""
        return self.closing if self.closing and self.closing[0][0] == 1 else ()

    @property
    def message(self) -> tuple[tuple[int, str], ...]:
        """All the lines, if there are so few that they are a message and no log."""
        return self.excerpt if len(self.closing) <= _MESSAGE_LINES else ()

    def hits(self, patterns: Iterable[str]) -> list[Hit]:
        found = (hit for item in patterns for pattern in compile_pattern(item) for hit in self._hits.get(pattern, ()))
        return sorted(found, key=lambda hit: hit.line)

    def retyped(self, patterns: Collection[str]) -> list[Hit]:
        """In a message, whose capitals are those of whoever passed it on."""
        return within(patterns, self.message, re.I)

    def letters_begun(self, patterns: Iterable[str]) -> int:
        """How far the last line gets into one of these before it ends, or 0 if that is too little to tell."""
        openings = [pattern.opening for item in patterns for pattern in compile_pattern(item)]
        begun = (tail for tail in self._tails for opening in openings if _breaks_off(opening, tail))
        return max(map(len, begun), default=0)

    @functools.cached_property
    def _tails(self) -> list[str]:
        """The last line, from each place where a sentence may start."""
        last = self.closing[-1][1].strip() if self.closing else ""
        return [last[start.end() :] for start in _SENTENCE_START.finditer(last) if len(last) - start.end() >= _TELLING]

    def last_line(self, patterns: Iterable[str]) -> int:
        return max((hit.line for hit in self.hits(patterns)), default=0)


def _breaks_off(opening: str, tail: str) -> bool:
    """Words that end at a colon are a whole phrase, which other messages have too."""
    return opening.startswith(tail) and opening[len(tail) :][:1] not in ("", ":")


def within(patterns: Collection[str], lines: Iterable[tuple[int, str]], flags: int = 0) -> list[Hit]:
    """Searches a few numbered lines that are at hand."""
    found = []
    for number, line in lines if patterns else ():
        words = set(line.lower().encode().translate(_LETTERS_ONLY).split())
        for pattern in (pattern for item in patterns for pattern in compile_pattern(item)):
            if {word.lower() for word in pattern.words} <= words and (said := re.search(pattern.source, line, flags)):
                values = {name: value for name, value in said.groupdict().items() if value}
                found.append(Hit(number, line, said.span(), values, b"", b""))
    return found


def scan(stream: IO[bytes], patterns: Iterable[str], settled_early: Collection[str]) -> Scan:
    """A pattern that is `settled_early` is dropped once it has a hit."""
    hits: dict[Pattern, list[Hit]] = defaultdict(list)
    lasting = {pattern for item in patterns for pattern in compile_pattern(item)}
    wanted = lasting | {pattern for item in settled_early for pattern in compile_pattern(item)}
    first_line, earlier = 1, b""
    for chunk, later in itertools.pairwise(itertools.chain(text.chunks(stream), [b""])):
        # Long logs repeat themselves, so the search that usually fails runs on each line once.
        lines = chunk.split(b"\n")
        distinct = b"\n".join(set(lines))
        tokens = set(distinct.split())
        joined = b" ".join(tokens)
        words = set(joined.translate(_LETTERS_ONLY).split())
        sample, starts = distinct[:_SAMPLE], _starts(chunk) if b"FAILED" in words else [0]
        for pattern in [pattern for pattern in wanted if pattern.words <= words and pattern.tokens <= tokens]:
            anchor = min(pattern.anchors, key=sample.count)
            if anchor not in joined or not any(_hits(pattern, anchor, distinct, 0, 0)):
                continue
            found = hits[pattern]
            for start in starts:
                for hit in itertools.islice(_hits(pattern, anchor, chunk, start, first_line), HITS_KEPT):
                    if not found or hit.line > found[-1].line:
                        found.append(_across_chunks(hit, earlier, later))
            del found[HITS_KEPT : -3 * HITS_KEPT]
            if found and pattern not in lasting:
                wanted.remove(pattern)
        first_line, earlier = first_line + len(lines) - 1, chunk[-text.REACH :]
    last = earlier.decode(errors="replace").split("\n")
    closing = list(enumerate(map(text.printable, last), first_line - len(last) + 1))
    return Scan(hits, tuple(line for line in closing[len(earlier) == text.REACH :] if line[1].strip()))


def _across_chunks(hit: Hit, earlier: bytes, later: bytes) -> Hit:
    before, after = earlier + hit.before, hit.after + later[: text.REACH]
    return replace(hit, before=before[-text.REACH :], after=after[: text.REACH])


def _starts(chunk: bytes) -> list[int]:
    """Pages of harmless errors must not hide the step that ended the build."""
    last = max(0, chunk.rfind(b"FAILED: "))
    return sorted({0, max(0, chunk.rfind(b"FAILED: ", 0, last)), last})


def _hits(pattern: Pattern, anchor: bytes, chunk: bytes, offset: int, number: int) -> Iterator[Hit]:
    at, counted = chunk.find(anchor, offset), 0
    while at >= 0:
        earliest, latest = max(0, at - text.REACH), min(len(chunk), at + text.REACH)
        start = max(earliest, chunk.rfind(b"\n", earliest, at) + 1)
        end = latest if (newline := chunk.find(b"\n", at, latest)) < 0 else newline
        line = text.printable(chunk[start:end].decode(errors="replace"))
        if found := pattern.regex.search(line):
            number, counted = number + chunk.count(b"\n", counted, at), at
            values = {name: value for name, value in found.groupdict().items() if value}
            before, after = chunk[max(0, start - text.REACH) : start], chunk[end : end + text.REACH]
            yield Hit(number, line, found.span(), values, before, after)
        # In an enormous line, the next window overlaps this one.
        at = chunk.find(anchor, end if newline >= 0 else at + text.REACH // 2)
