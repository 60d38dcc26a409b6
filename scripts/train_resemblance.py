"""Rewrites the table of what errors of each cause look like: `python scripts/train_resemblance.py`.

It learns from tests/error_examples.tsv, and from what the rules find in each example. It needs scikit-learn.
"""

import hashlib
import io
import lzma
import sys
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from pathlib import Path

from sklearn.feature_extraction import DictVectorizer
from sklearn.svm import LinearSVC

ROOT = Path(__file__).resolve().parents[1]
sys.path.insert(0, str(ROOT / "src"))

from torchsmith.diagnose import explain, resemblance, rules
from torchsmith.diagnose.findings import Evidence

EXAMPLES = ROOT / "tests/error_examples.tsv"
NO_CAUSE = "none"
SMALLEST_WEIGHT = 0.05  # The many below it decide nothing.


def examples() -> Iterator[tuple[str, str]]:
    for row in EXAMPLES.read_text().splitlines()[1:]:
        cause, text = row.split("\t")
        yield cause, text.replace(" ⏎ ", "\n")
    yield from ((rule.id, rule.example) for rule in rules.all_rules())


def fit(labelled: Sequence[tuple[dict[str, float], str]], *, balanced: bool) -> Iterator[tuple[str, str]]:
    """Each feature with a `CAUSE=WEIGHT`. Of two labels, the weights are those of the later in sorted order."""
    samples, labels = zip(*labelled, strict=True)
    counts, vectors = Counter(feature for sample in samples for feature in sample), DictVectorizer()
    matrix = vectors.fit([{feature: 1 for feature, count in counts.items() if count > 1}]).transform(samples)
    matrix.indices, matrix.indptr = matrix.indices.astype("int32"), matrix.indptr.astype("int32")
    model = LinearSVC(fit_intercept=False, class_weight="balanced" if balanced else None, random_state=0)
    model.fit(matrix, labels)
    for cause, weights in zip(model.classes_[-len(model.coef_) :], model.coef_, strict=True):
        for feature, weight in zip(vectors.feature_names_, weights, strict=True):
            if abs(weight) >= SMALLEST_WEIGHT or feature == resemblance.BIAS:
                yield feature, f"{cause}={weight:.2f}"


def main() -> None:
    which, whether = [], []
    for cause, text in examples():
        judged = explain.apply_rules(io.BytesIO(f"{text}\n".encode()))
        words = judged.words or resemblance.words_of([Evidence(1, text)])
        whether.append((resemblance.features(words, []), "" if cause == NO_CAUSE else resemblance.ANY_CAUSE))
        if cause != NO_CAUSE:
            which.append((resemblance.features(words, judged.findings), cause))
    table: dict[str, list[str]] = defaultdict(list)
    for feature, weight in (*fit(which, balanced=False), *fit(whether, balanced=True)):
        table[feature].append(weight)
    table["(format)"], table["(examples)"] = ["1"], [hashlib.sha256(EXAMPLES.read_bytes()).hexdigest()]
    lines = "".join(f"{feature}\t{' '.join(table[feature])}\n" for feature in sorted(table))
    resemblance.TABLE.write_bytes(lzma.compress(lines.encode(), preset=9))


if __name__ == "__main__":
    main()
