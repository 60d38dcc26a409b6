"""Turns what the scanner found into causes and fixes, likeliest root cause first."""

import re
import typing
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import IO

from torchsmith.diagnose import advice, rules, scanner
from torchsmith.diagnose.patterns import Pattern, compile_pattern
from torchsmith.diagnose.scanner import Hit

_SLOT = re.compile(r"\{(\w+)(?:\|([^{}]*))?\}")


@dataclass(frozen=True)
class Evidence:
    line: int
    text: str


@dataclass(frozen=True)
class Finding:
    id: str
    cause: str
    fix: str
    evidence: tuple[Evidence, ...]


@dataclass(frozen=True)
class Diagnosis:
    findings: tuple[Finding, ...]
    first_error: tuple[Evidence, ...]


def diagnose(stream: IO[bytes]) -> Diagnosis:
    general, known = rules.general(), rules.all_rules()
    texts = [*general.context, *general.errors, *general.late_errors]
    texts += [text for rule in known for text in (*rule.match, *rule.given, *rule.unless, *rule.details)]
    found = scanner.scan(stream, (pattern for text in texts for pattern in compile_pattern(text)))
    context = _values(_hits(found, general.context))

    ranked = []
    for order, rule in enumerate(known):
        hits, given = _hits(found, rule.match), _hits(found, rule.given)
        if hits and (given or not rule.given) and not _hits(found, rule.unless):
            values = context | _values([*hits, *given, *_hits(found, rule.details)])
            evidence = tuple(dict.fromkeys(Evidence(hit.line, hit.text) for hit in hits))[: scanner.HITS_KEPT]
            finding = Finding(rule.id, fill(rule.cause, values), fill(rule.fix, values), evidence)
            ranked.append(((typing.get_args(rules.Depth).index(rule.depth), hits[0].line, order), finding))

    findings: dict[str, Finding] = {}
    explained: set[int] = set()
    for _, finding in sorted(ranked, key=lambda item: item[0]):
        lines = {evidence.line for evidence in finding.evidence}
        if not lines <= explained:  # A vaguer rule for the same lines adds nothing.
            findings.setdefault(finding.id, finding)
        explained |= lines
    return Diagnosis(tuple(findings.values()), _first_error(found))


def fill(template: str, values: Mapping[str, str]) -> str:
    """`{name|fallback}` is a captured value. `{build|OPTIONS}` is a command that builds what the log was building."""

    def slot(found: re.Match[str]) -> str:
        name, fallback = found[1], found[2] or ""
        return advice.build_command(values, fallback) if name == "build" else values.get(name, fallback)

    return " ".join(_SLOT.sub(slot, template).split())


def _hits(found: Mapping[Pattern, list[Hit]], texts: Iterable[str]) -> list[Hit]:
    patterns = (pattern for text in texts for pattern in compile_pattern(text))
    return sorted((hit for pattern in patterns for hit in found.get(pattern, ())), key=lambda hit: hit.line)


def _values(hits: list[Hit]) -> dict[str, str]:
    return {name: value for hit in reversed(hits) for name, value in hit.values.items()}


def _first_error(found: Mapping[Pattern, list[Hit]]) -> tuple[Evidence, ...]:
    hits = _hits(found, rules.general().errors) or _hits(found, rules.general().late_errors)
    if not hits:
        return ()
    first = hits[0]
    lines = [Evidence(first.line, first.text)]
    if "CMake Error" in first.text:  # Its message comes on the following lines.
        for number, text in enumerate(first.following, first.line + 1):
            if text.startswith(("Call Stack", "--", "CMake ")):
                break
            lines += [Evidence(number, text)] if text else []
    return tuple(lines)
