"""A second opinion on the rules: which cause's examples an error resembles, in its words and in what the rules found.

scripts/train_resemblance.py writes the table. Each line is `FEATURE<TAB>CAUSE=WEIGHT CAUSE=WEIGHT…`.
"""

import functools
import itertools
import lzma
import math
import re
from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence

from torchsmith.diagnose import rules
from torchsmith.diagnose.events import Reading
from torchsmith.diagnose.findings import Evidence, Finding
from torchsmith.diagnose.scanner import Scan

TABLE = rules.FOLDER / "resemblance.txt.xz"
BIAS = "(bias)"
ANY_CAUSE = "(any)"  # scores above 0 for the kind of failure that has a cause here, unlike a model's own bug
_FINDING_WEIGHT = 0.2  # beside the words, which have a length of 1 together
_AROUND_WEIGHT = 0.6
_ERRORS_READ, _LINES_OF_EACH, _LONGEST_LINE = 3, 6, 600
_UPPER_FOLDERS = re.compile(r"""(?<![^\s'"])[^\s'"]*/(?=(?:[^\s/'"]+/){2}[^\s/'"])""")
_WORD = re.compile(r"[A-Z]*[a-z][a-z+]*|[A-Z][A-Z+]*")
_PROGRESS = re.compile(r"\[ *\d+[/%]|(?:copying|creating|adding|byte-compiling|-- Installing:) ")
_STEM = 5
# Chosen on the tuning reports. Below these, guesses are mostly wrong, or are made about a model's own bugs.
_LEAST_SCORE, _LEAST_WITH_ANY = -0.65, -0.6
_LEAST_WITHOUT_ERROR = -0.3
# A rival needs this lead to come first, and a finding needs it to stay as sure as the rules said.
_CLEAR_LEAD = {"possible": 0.4, "likely": 0.5}


def lines_read(scan: Scan, reading: Reading, *, is_troubled: bool) -> list[Evidence]:
    """The first errors with their context, or else the complaints or last words of a log that failed."""
    errors = [event for event in reading.events if event.is_primary and not event.is_bare]
    errors = ([event for event in errors if not event.is_only_warned_of] or errors)[:_ERRORS_READ]
    if not errors:
        closing = [Evidence(number, text) for number, text in scan.closing if reading.counts(number)]
        start = min((item.line for item in closing), default=math.inf)
        earlier = [event.evidence[0] for event in reading.events if event.kind == "complaint" and event.line < start]
        return earlier[:_ERRORS_READ] or (closing if is_troubled else [])
    first = errors[0]
    # Without a traceback, the line above an exception is only what happened to be printed last.
    source = first.source if first.frames or first.stage == "compile" else ""
    context = Evidence(first.line, " ".join([*first.frames.split()[-2:], source, first.macro]))
    return [*(item for event in errors for item in event.evidence[:_LINES_OF_EACH]), context]


def unmarked_trouble(scan: Scan) -> list[Evidence]:
    """In an excerpt with no error, the line that it may have been picked for."""
    return [Evidence(number, text) for number, text in scan.excerpt if re.search(rules.grammar().unease, text)][:1]


def weighted_words(errors: Sequence[str], around: Sequence[str]) -> dict[str, float]:
    """What stands around an error counts for less, and is all there is where the error itself was cut off."""
    own, near = words_of(errors), words_of([line for line in around if not _PROGRESS.match(line)])
    weights = dict.fromkeys(near, _AROUND_WEIGHT / math.sqrt(len(own | near))) if near else {}
    return weights | {word: 1 / math.sqrt(len(own)) for word in own}


def words_of(lines: Sequence[str]) -> set[str]:
    """Words, their stems and their pairs. Numbers and the upper folders of a path differ from machine to machine."""
    text = _UPPER_FOLDERS.sub("", "\n".join(line[:_LONGEST_LINE] for line in lines))
    words = [word.lower() for word in _WORD.findall(text)]
    return {*words, *(f"{word[:_STEM]}~" for word in words), *map(" ".join, itertools.pairwise(words))}


def features(words: Mapping[str, float], findings: Sequence[Finding]) -> dict[str, float]:
    found = [f"{finding.id}:{how}" for finding in findings for how in ("found", finding.confidence)]
    found += [f"{finding.id}:first" for finding in findings[:1]]
    return {BIAS: 1.0, **words} | dict.fromkeys(found, _FINDING_WEIGHT)


def preferred(words: Mapping[str, float], findings: Sequence[Finding], conceivable: Collection[str]) -> str | None:
    """The cause to name first as a candidate, where the rules found any. None leaves the findings as they are."""
    found, first = scores(words, findings), findings[0]
    rival = max(sorted(cause for cause in conceivable if cause != first.id), key=found.__getitem__)
    lead, clear = found[rival] - found[first.id], _CLEAR_LEAD[first.confidence]
    if lead > clear:
        return rival
    return first.id if lead > -clear else None


def guessed(words: Mapping[str, float], conceivable: Collection[str], *, has_error: bool) -> str | None:
    """Where the rules found nothing. Text with no error is more often healthy than not, and needs a higher score."""
    found = scores(words, [])
    best = max(sorted(conceivable), key=found.__getitem__)
    if has_error:
        return best if found[best] > _LEAST_SCORE and found[best] + found[ANY_CAUSE] > _LEAST_WITH_ANY else None
    return best if found[best] > _LEAST_WITHOUT_ERROR and found[ANY_CAUSE] > 0 else None


def scores(words: Mapping[str, float], findings: Sequence[Finding]) -> dict[str, float]:
    """For each cause, about 1 if the error is like its examples, and about -1 if not."""
    table, totals = weights(), defaultdict[str, float](float)
    for feature, value in features(words, findings).items():
        for entry in table.get(feature, "").split():
            cause, _, weight = entry.partition("=")
            totals[cause] += value * float(weight)
    return dict(totals)


@functools.cache
def weights() -> Mapping[str, str]:
    lines = lzma.decompress(TABLE.read_bytes()).decode().splitlines()
    return dict(line.split("\t") for line in lines)
