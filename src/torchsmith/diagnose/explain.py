"""Judges a log: its events and its configuration in, causes out, the likeliest root cause first."""

import re
import shlex
import typing
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import IO

from torchsmith.diagnose import (
    advice,
    clashes,
    configuration,
    cut_off,
    events,
    facts,
    resemblance,
    rules,
    scanner,
    text,
)
from torchsmith.diagnose.events import Event, Reading
from torchsmith.diagnose.findings import Confidence, Diagnosis, Evidence, Failure, Finding
from torchsmith.diagnose.scanner import Scan

__all__ = ["Finding", "diagnose", "fill"]

_SLOT = re.compile(r"\{(\w+)(?:\|([^{}]*))?\}")
_COMPONENT = re.compile(r"third[_-]party/([\w.-]+)|(?:site|dist)-packages/(\w+)")
_SURER_FIRST = typing.get_args(Confidence)
_EVIDENCE_SHOWN = 3
_CHECK_WORDING = "`invoke diagnose LOG`, on the whole output as the tool printed it, says so too."
_BY_RESEMBLANCE = "No rule says so: the error only resembles others of this cause."
_CHECK_VERSIONS = "`nvcc --version; c++ --version; python --version` shows the versions that the log suggests."


@dataclass(frozen=True)
class _Match:
    rule: rules.Rule
    confidence: Confidence
    depth: rules.Depth
    evidence: Evidence
    values: Mapping[str, str]
    line: int  # of the event that it explains
    is_by_topic: bool = False


@dataclass(frozen=True)
class Judgement:
    findings: list[Finding]
    first_error: Event | None
    setting: Mapping[str, str]
    suspect: Sequence[Evidence]  # the first error's line, or what stands in for one
    words: Mapping[str, float]  # of the errors and around them, for the second opinion
    conceivable: frozenset[str]  # the causes that it may name


def diagnose(stream: IO[bytes]) -> Diagnosis:
    by_rules = apply_rules(stream)
    first, setting = by_rules.first_error, by_rules.setting
    findings = _with_clashes(reconsidered(by_rules), first, setting)
    failure = Failure(first.stage or "unknown", _component(first, setting)) if first else None
    return Diagnosis(tuple(findings), first.evidence if first else (), failure, setting)


def apply_rules(stream: IO[bytes]) -> Judgement:
    patterns = [*events.patterns(), *(pattern for rule in rules.all_rules() for pattern in rule.patterns)]
    scan = scanner.scan(stream, patterns, settled_early=rules.general().configuration)
    reading, setting = cut_off.with_last_frame(events.read(scan), scan), configuration.recover(scan)
    matches, first = _all_matches(scan, reading, setting), reading.first_error
    if all(match.confidence == "possible" for match in matches) and (
        guessed := cut_off.with_failed_import(reading, scan)
    ):
        matches = [replace(match, confidence="possible") for match in _all_matches(scan, guessed, setting)]
    if first and not matches:
        hearsay = _all_matches(scan, events.with_closing_words(reading, scan), setting)
        matches = [replace(match, confidence="possible") for match in hearsay]
    if all(match.confidence == "possible" for match in matches):
        matches += _cut_short(scan, setting)
    matches = _doubting_rivals(_doubting_cascades(_doubting_warnings(matches, reading), reading), first)
    findings = list(_ranked(matches))
    suspect = first.evidence[:1] if first else resemblance.unmarked_trouble(scan)
    lines = resemblance.lines_read(scan, reading, is_troubled=bool(suspect))
    lines += [item for finding in findings[:1] for item in finding.evidence]
    conceivable = [rule.id for rule in rules.all_rules() if rule.by_resemblance and _applies(rule, scan)]
    conceivable += [finding.id for finding in findings]
    around = first.around if first and first.around else [line for _, line in scan.closing]
    words = resemblance.weighted_words([item.text for item in lines], around)
    return Judgement(findings, first, setting, suspect, words, frozenset(conceivable))


def fill(template: str, values: Mapping[str, str]) -> str:
    """`{name|fallback}` is a fact of the log. `{build|OPTIONS}` is a command that builds what the log was building."""

    def slot(found: re.Match[str]) -> str:
        name, fallback = found[1], found[2] or ""
        if name == "build":
            command = advice.build_command(values, fallback)
            opens_sentence = template[: found.start()].rstrip()[-1:] in ("", ".")
            return command[0].upper() + command[1:] if opens_sentence else command
        # Inside backquotes it becomes part of a command, and a log is someone else's text.
        is_in_command = template.count("`", 0, found.start()) % 2
        value = values.get(name, "")[:300]
        return (shlex.quote(value) if is_in_command else value) if value else fallback

    return " ".join(_SLOT.sub(slot, template).split())


def _all_matches(scan: Scan, reading: Reading, setting: Mapping[str, str]) -> list[_Match]:
    known = facts.about_all(reading.events, setting)
    matches = [match for rule in rules.all_rules() for match in _matches(rule, scan, reading, known, setting)]
    # A sentence that a rule knows word for word needs no guess at its topic.
    recognised = {match.line for match in matches if "kind" not in match.values and match.confidence != "possible"}
    return [match for match in matches if not (match.is_by_topic and match.line in recognised)]


def _cut_short(scan: Scan, setting: Mapping[str, str]) -> list[_Match]:
    """The cause whose sentence the log breaks off in, unless another's begins the same way."""
    begun = [(scan.letters_begun([*rule.match, *rule.suggests]), rule) for rule in rules.all_rules()]
    (letters, rule), (rivals_letters, _), *_ = sorted(begun, key=lambda item: -item[0])
    if letters == rivals_letters or not _applies(rule, scan):
        return []
    number, line = scan.closing[-1]
    return [_Match(rule, "possible", "root", Evidence(number, text.unwrapped(line)), setting, number)]


def _applies(rule: rules.Rule, scan: Scan) -> bool:
    return bool(not rule.given or scan.hits(rule.given)) and not scan.hits(rule.unless)


def _matches(
    rule: rules.Rule,
    scan: Scan,
    reading: Reading,
    known: list[tuple[Event, dict[str, str]]],
    setting: Mapping[str, str],
) -> Iterator[_Match]:
    if not _applies(rule, scan):
        return
    details = {name: value for hit in reversed(scan.hits(rule.details)) for name, value in hit.values.items()}
    for event, about in known:
        met = [
            _Match(
                rule,
                sign.confidence or rule.confidence,
                sign.depth or rule.depth,
                event.evidence[0],
                details | values,
                event.line,
                "topic" in sign.others,
            )
            for sign in rule.on
            if (values := facts.meets(sign, about))
        ]
        yield from sorted(met, key=_rank)[:1]
    starts = {item.line: event.line for event in reading.events for item in event.evidence}
    said: list[tuple[scanner.Hit, Confidence]] = [(hit, rule.confidence) for hit in scan.hits(rule.match)]
    said += [(hit, rule.confidence) for hit in ([] if said else _in_cmake_messages(rule.match, reading))]
    doubtful = scan.hits(rule.suggests) or _in_cmake_messages(rule.suggests, reading)
    doubtful += [] if said else scan.retyped(rule.match)
    said += [(hit, "possible") for hit in doubtful if not reading.has_succeeded]
    if not any(event.is_primary and not event.is_bare for event in reading.events):
        said += [(hit, "possible") for hit in scan.hits(rule.hints)]
    for hit, confidence in said:
        if reading.counts(hit.line):
            if events.WARNING.search(hit.whole) and any(
                event.is_primary and event.line != hit.line for event in reading.events
            ):
                confidence = "possible"  # The program went on, and what stopped it may have another cause.
            values = {**setting, **details, **hit.values}
            line = starts.get(hit.line, hit.line)
            yield _Match(rule, confidence, rule.depth, Evidence(hit.line, hit.text), values, line)


def _in_cmake_messages(patterns: Sequence[str], reading: Reading) -> list[scanner.Hit]:
    """CMake breaks a message's lines anew, in the middle of any sentence."""
    messages = [(event.line, event.message) for event in reading.events if event.kind == "cmake-error"]
    return scanner.within(patterns, messages)


def _doubting_warnings(matches: list[_Match], reading: Reading) -> list[_Match]:
    """A program that only warns of an error has gone on, and what stopped it may have another cause."""
    warned = {event.line for event in reading.events if event.is_only_warned_of}
    if all(event.line in warned for event in reading.events if event.is_primary):
        return matches
    return [replace(m, confidence="possible", depth="symptom") if m.line in warned else m for m in matches]


def _doubting_cascades(matches: list[_Match], reading: Reading) -> list[_Match]:
    """After its first error a compiler reports much that only follows from it."""
    compiling = [event.line for event in reading.events if event.kind in ("compile-error", "unknown-name")]
    first = reading.first_error
    if not first or first.stage != "compile":
        return matches
    return [
        replace(match, confidence="possible")
        if match.line in compiling and match.line > first.line and match.confidence == "likely"
        else match
        for match in matches
    ]


def _doubting_rivals(matches: list[_Match], first: Event | None) -> list[_Match]:
    """Where the first error points elsewhere, a later one of another kind may come from an attempt to mend it."""
    if not first or not first.is_primary or first.is_only_warned_of:
        return matches
    at_first = {match.rule.id for match in matches if match.line == first.line and match.depth != "symptom"}

    def is_rival(match: _Match) -> bool:
        return match.line > first.line and match.rule.id not in at_first and match.values.get("kind") != first.kind

    return [
        replace(match, confidence="possible")
        if at_first and match.confidence == "likely" and is_rival(match)
        else match
        for match in matches
    ]


def _rank(match: _Match) -> tuple[bool, int, int, int]:
    depth = typing.get_args(rules.Depth).index(match.depth)
    return match.confidence == "possible", depth, match.line, _SURER_FIRST.index(match.confidence)


def _ranked(matches: list[_Match]) -> Iterator[Finding]:
    by_rule: dict[str, list[_Match]] = {}
    for match in sorted(matches, key=_rank):
        by_rule.setdefault(match.rule.id, []).append(match)
    explained: dict[int, _Match] = {}
    for own in by_rule.values():
        best, rule = own[0], own[0].rule
        best = replace(best, confidence=min((match.confidence for match in own), key=_SURER_FIRST.index))
        rivals = [explained[match.line] for match in own if match.line in explained]
        if len(rivals) == len(own):
            # Another reading of the same lines is a candidate only while the first is not sure.
            is_vaguer = best.depth == "symptom" and any(rival.depth != "symptom" for rival in rivals)
            if is_vaguer or any(rival.confidence == "certain" for rival in rivals):
                continue
            best = replace(best, confidence="possible")
        explained = {match.line: best for match in own} | explained
        values = {name: value for match in reversed(own) for name, value in match.values.items() if value}
        values |= best.values if "kind" in best.values else {}  # One event's facts are not mixed with another's.
        evidence = sorted({match.evidence for match in own}, key=lambda item: item.line)[:_EVIDENCE_SHOWN]
        yield _finding(rule, values, evidence, best.confidence)


def _finding(
    rule: rules.Rule, values: Mapping[str, str], evidence: Sequence[Evidence], confidence: Confidence
) -> Finding:
    check = "" if confidence == "certain" else fill(rule.check or _CHECK_WORDING, values)
    return Finding(rule.id, fill(rule.cause, values), fill(rule.fix, values), tuple(evidence), confidence, check)


def reconsidered(by_rules: Judgement) -> list[Finding]:
    """Resemblance can doubt a finding or name a candidate. It never makes one surer, and never removes one."""
    findings, has_error = by_rules.findings, by_rules.first_error is not None
    preferred = None
    if by_rules.suspect and not findings:
        preferred = resemblance.guessed(by_rules.words, by_rules.conceivable, has_error=has_error)
    elif has_error and all(finding.confidence != "certain" for finding in findings):
        preferred = resemblance.preferred(by_rules.words, findings, by_rules.conceivable)
    if not preferred:
        return findings
    best = next((finding for finding in findings if finding.id == preferred), None)
    if not best:
        rule = next(rule for rule in rules.all_rules() if rule.id == preferred)
        guess = _finding(rule, by_rules.setting, by_rules.suspect, "possible")
        best = replace(guess, cause=f"{guess.cause} {_BY_RESEMBLANCE}")
    others = [finding for finding in findings if finding is not best]
    return [replace(finding, confidence="possible") for finding in (best, *others)]


def _with_clashes(findings: list[Finding], first: Event | None, setting: Mapping[str, str]) -> list[Finding]:
    """A clash confirms a rule's finding, or explains an error in code that is known to compile where none clashes."""
    if not first or first.stage not in ("configure", "compile", "link"):
        return findings
    for problem in clashes.find(setting):
        if same := next((item for item in findings if item.id == problem.id), None):
            surer = _SURER_FIRST[max(0, _SURER_FIRST.index(same.confidence) - 1)]
            confirmed = replace(same, cause=f"{same.cause} {problem.cause}", confidence=surer)
            findings[findings.index(same)] = replace(confirmed, check="") if surer == "certain" else confirmed
            continue
        is_explained = any(item.confidence != "possible" for item in findings)
        is_in_known_code = first.stage == "compile" and facts.place_of(first.file, setting) != "extension"
        confidence: Confidence = "likely" if is_in_known_code and not is_explained else "possible"
        fix = fill("Build with {build}.", setting)
        findings.append(Finding(problem.id, problem.cause, fix, first.evidence[:1], confidence, _CHECK_VERSIONS))
    return sorted(findings, key=lambda item: item.confidence == "possible")


def _component(first: Event, setting: Mapping[str, str]) -> str | None:
    place = facts.place_of(first.file, setting)
    is_elsewhere = place in (
        "system",
        "system-copy",
        "toolkit",
        "torch-headers",
    )  # A header fails in whatever includes it.
    named = None if is_elsewhere else _COMPONENT.findall(first.file or first.frames)
    if named:
        return "".join(named[-1])
    if place in ("torch-source", "torch-library") or setting.get("building") == "torch":
        return "torch"
    return setting.get("companion") or ("an extension" if setting.get("building") else None)
