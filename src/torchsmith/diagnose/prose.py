"""Reads a complaint that a project has worded for itself: what it is about, and what is wrong with that."""

import re

from torchsmith.core.versions import key
from torchsmith.diagnose import rules

# A folder named cuda or python says nothing of the subject, and neither does advice in a later sentence.
_PATHS = re.compile(r"(?:\w+:/)?(?:[\w.~+-]*/){2,}\S*")
_SENTENCE_END = re.compile(r"(?<=[.!])\s+(?=[A-Z])")
_WANTED_AND_FOUND = re.compile(r"(?<![\d.])(\d+\.\d+)[\d.]*\D*\bbut (?:got|found|you have)\D*(\d+\.\d+)")
_PIP_REFUSAL = re.compile(r"different Python: (\d[\d.]*\d) not in '(?:[^']*>=? ?(\d[\d.]*\d))?[^']*'")
_FAR = 60  # letters between a subject and what is said of it


def read(message: str) -> dict[str, str]:
    """`topic` and `trouble`, from the first sentence that has both."""
    if refusal := _PIP_REFUSAL.search(message):
        return {"topic": "python", "trouble": "old" if key(refusal[1]) < key(refusal[2] or "0") else "new"}
    vocabulary = rules.vocabulary()
    for sentence in _SENTENCE_END.split(_PATHS.sub("PATH", message[:600]))[:3]:
        topics = [
            (found, topic) for topic, form in vocabulary.topics.items() for found in re.finditer(form, sentence, re.I)
        ]
        for trouble, form in vocabulary.troubles.items():
            if topics and (said := re.search(form, sentence, re.I)):
                distance, _, topic = min((_gap(found, said), at, topic) for at, (found, topic) in enumerate(topics))
                if distance <= _FAR:
                    return {"topic": topic, "trouble": "new" if trouble == "old" and _is_met(sentence) else trouble}
    return {}


def _is_met(sentence: str) -> bool:
    """A check that refuses a version above its own minimum has never heard of that version."""
    found = _WANTED_AND_FOUND.search(sentence)
    return found is not None and key(found[2]) > key(found[1])


def _gap(subject: re.Match[str], said: re.Match[str]) -> int:
    return max(subject.start() - said.end(), said.start() - subject.end(), 0)
