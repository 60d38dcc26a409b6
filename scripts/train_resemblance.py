"""Rewrites the table of what errors of each cause look like: `python scripts/train_resemblance.py`.

It learns from tests/error_examples.tsv, and from what the rules find in each example. It needs scikit-learn.
"""

import hashlib
import io
import lzma
import multiprocessing
import random
import sys
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from sklearn.feature_extraction import DictVectorizer
from sklearn.svm import LinearSVC

ROOT = Path(__file__).resolve().parents[1]
sys.path.insert(0, str(ROOT / "src"))

from torchsmith.diagnose import explain, resemblance, rules

EXAMPLES = ROOT / "tests/error_examples.tsv"
NO_CAUSE = "none"
SMALLEST_WEIGHT = 0.05  # The many below it decide nothing.
WEIGHT_OF_CUT = 0.3  # beside a whole example, as it may have lost all that told its cause


class Sample(NamedTuple):
    features: dict[str, float]
    label: str
    weight: float


def examples() -> Iterator[tuple[str, str]]:
    for row in EXAMPLES.read_text().splitlines()[1:]:
        cause, text = row.split("\t")
        yield cause, text.replace(" ⏎ ", "\n")
    yield from ((rule.id, rule.example) for rule in rules.all_rules())


def with_cuts() -> Iterator[tuple[str, str, float]]:
    """People's excerpts end anywhere, so the table also learns what the lines before an error tell of it."""
    for cause, text in examples():
        yield cause, text, 1
        if text.count("\n") >= 2:
            last = text.rfind("\n")
            ends = sorted([max(last - 20, len(text) // 2), last + (len(text) - last) * 2 // 3])
            yield cause, text[: random.Random(text).randint(*ends)], WEIGHT_OF_CUT


def samples_of(cause: str, text: str, weight: float) -> tuple[Sample, Sample]:
    """For the question which cause it has, and for the question whether it has any."""
    judged = explain.apply_rules(io.BytesIO(f"{text}\n".encode()))
    return (
        Sample(resemblance.features(judged.words, judged.findings), cause, weight),
        Sample(resemblance.features(judged.words, []), "" if cause == NO_CAUSE else resemblance.ANY_CAUSE, weight),
    )


def fit(labelled: Sequence[Sample], *, balanced: bool) -> Iterator[tuple[str, str]]:
    """Each feature with a `CAUSE=WEIGHT`. Of two labels, the weights are those of the later in sorted order."""
    samples, labels, importance = zip(*labelled, strict=True)
    counts, vectors = Counter(feature for sample in samples for feature in sample), DictVectorizer()
    matrix = vectors.fit([{feature: 1 for feature, count in counts.items() if count > 1}]).transform(samples)
    matrix.indices, matrix.indptr = matrix.indices.astype("int32"), matrix.indptr.astype("int32")
    model = LinearSVC(
        C=0.6, tol=0.01, fit_intercept=False, class_weight="balanced" if balanced else None, random_state=0
    )
    model.fit(matrix, labels, importance)
    for cause, weights in zip(model.classes_[-len(model.coef_) :], model.coef_, strict=True):
        for feature, weight in zip(vectors.feature_names_, weights, strict=True):
            if abs(weight) >= SMALLEST_WEIGHT or feature == resemblance.BIAS:
                yield feature, f"{cause}={weight:.2f}"


def main() -> None:
    with multiprocessing.Pool() as pool:
        pairs = pool.starmap(samples_of, with_cuts())
    which, whether = [first for first, _ in pairs if first.label != NO_CAUSE], [second for _, second in pairs]
    table: dict[str, list[str]] = defaultdict(list)
    for feature, weight in (*fit(which, balanced=False), *fit(whether, balanced=True)):
        table[feature].append(weight)
    table["(format)"], table["(examples)"] = ["1"], [hashlib.sha256(EXAMPLES.read_bytes()).hexdigest()]
    lines = "".join(f"{feature}\t{' '.join(table[feature])}\n" for feature in sorted(table))
    resemblance.TABLE.write_bytes(lzma.compress(lines.encode(), preset=9))


if __name__ == "__main__":
    main()
