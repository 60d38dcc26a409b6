"""The second opinion on the rules."""

import hashlib
import io
import time
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from torchsmith.diagnose import explain, resemblance, rules
from torchsmith.diagnose.findings import Evidence, Finding

EXAMPLES = Path(__file__).parents[1] / "error_examples.tsv"
ROWS = [row.replace(" ⏎ ", "\n").split("\t") for row in EXAMPLES.read_text().splitlines()[1:]]
RETRAIN = "Run scripts/train_resemblance.py."
PROGRESS = "[1/9] Building CXX object a.o\n" * 500


def findings(text):
    return explain.diagnose(io.BytesIO(text.encode())).findings


def by_rules(text):
    return explain.apply_rules(io.BytesIO(text.encode())).findings


def test_the_table_is_made_from_these_examples_and_knows_every_cause():
    table, causes = resemblance.weights(), {rule.id for rule in rules.all_rules()}
    assert table["(examples)"] == hashlib.sha256(EXAMPLES.read_bytes()).hexdigest(), RETRAIN
    assert resemblance.scores({}, []).keys() == causes | {resemblance.ANY_CAUSE}, RETRAIN
    assert {cause for cause, _ in ROWS} <= causes | {"none"}


def test_the_table_still_fits_the_rules_and_the_words():
    """The rules alone explain two thirds of the examples."""
    sample = [(cause, text) for cause, text in ROWS[::25] if cause != "none"]
    right = sum(cause in [finding.id for finding in findings(text)[:1]] for cause, text in sample)
    assert right > 0.8 * len(sample), RETRAIN


@pytest.mark.parametrize(
    ("error", "cause"),
    [
        ("RuntimeError: the fused ops were never made; go to csrc and make them", "extension-not-built"),
        ("ld: error: a.o: relocation R_X86_64_32 cannot be used in a shared object, recompile it", "static-library-without-pic"),
        ("error: HTTP status client error (404 Not Found) for url (https://a.test/x.whl)", "download-refused"),
        ("RuntimeError: this wheel has no kernels for compute capability 12.0", "no-kernel-image"),
    ],
)  # fmt: skip
def test_an_error_that_no_rule_knows_gets_a_candidate_wherever_it_stands(error, cause):
    assert by_rules(error) == []
    (alone,), (within,) = findings(error), findings(f"{PROGRESS}{error}\n{PROGRESS}")
    assert (alone.id, alone.confidence) == (within.id, within.confidence) == (cause, "possible")
    assert "only resembles" in alone.cause and "`" in alone.check
    assert within.evidence == (Evidence(501, error),)


@pytest.mark.parametrize(
    "text",
    [
        "Successfully installed torch-2.6.0",
        "adding 'torch/include/pybind11/detail/init.h'\nadding 'torch/include/ATen/ops/bitwise_not.h'",
        "[7/9] Building CXX object c10/CMakeFiles/c10.dir/util/Exception.cpp.o",
        PROGRESS + "ninja: build stopped: subcommand failed.",
        "RuntimeError: The size of tensor a (3) must match the size of tensor b (5) at non-singleton dimension 1",
        "RuntimeError: Expected all tensors to be on the same device, but found at least two devices, cuda:1 and cpu!",
        '  File "/e/site-packages/torch/nn/modules/module.py", line 9, in load_state_dict\nKeyError: \'unexpected key "a.weight" in state_dict\'',
        "a.cpp:1:1: error: odd",
    ],
)  # fmt: skip
def test_what_is_no_failure_of_a_build_or_says_nothing_gets_none(text):
    assert findings(text) == ()


def test_a_warning_gets_a_candidate_in_an_excerpt_and_not_in_a_log():
    warning = "knn.py:8: UserWarning: Cython version is unavailable, falling back to slow Python code\n"
    (guess,) = findings("starting\n" + warning)
    assert (guess.id, guess.confidence, guess.evidence[0].line) == ("extension-not-built", "possible", 2)
    assert findings(PROGRESS + warning) == ()


def test_a_disputed_finding_is_kept_as_a_candidate():
    text = "ops/a.cpp:4:10: fatal error: numpy/arrayobject.h: No such file or directory"
    assert [(item.id, item.confidence) for item in by_rules(text)] == [("missing-python-build-dependency", "likely")]
    assert ("missing-python-build-dependency", "possible") in [(item.id, item.confidence) for item in findings(text)]


@pytest.mark.parametrize(("rival", "expected"), [(0.4, None), (0.9, "mine"), (1.4, "mine"), (1.6, "rival")])
def test_a_likely_cause_stays_so_only_with_a_clear_lead(monkeypatch, rival, expected):
    monkeypatch.setattr(resemblance, "weights", lambda: {resemblance.BIAS: f"mine=1.0 rival={rival}"})
    assert resemblance.preferred({}, [Finding("mine", "", "", (), "likely", "")], ["mine", "rival"]) == expected


def test_a_cause_whose_conditions_the_log_lacks_is_not_guessed():
    error = "a.h:1:1: error: 'Py_buffer' has not been declared\n"
    assert "python-limited-api" not in [item.id for item in findings(error)]
    assert findings("c++ -DPy_LIMITED_API=0x03090000 a.cpp\n" + error)[0].id == "python-limited-api"


@settings(max_examples=60, derandomize=True, deadline=None)
@given(st.lists(st.sampled_from([text for _, text in ROWS]), min_size=1, max_size=3).map("\n".join))
def test_it_never_removes_a_finding_or_makes_one_surer(text):
    judgement = explain.apply_rules(io.BytesIO(text.encode()))
    before = {item.id: item.confidence for item in judgement.findings}
    after = {item.id: item.confidence for item in explain.reconsidered(judgement)}
    assert before.keys() <= after.keys() and len(after) <= len(before) + 1
    assert all(sureness in ("possible", before.get(cause)) for cause, sureness in after.items())
    assert "certain" not in before.values() or after == before


def test_words_do_not_depend_on_numbers_or_on_where_a_package_lies():
    words = [
        resemblance.words_of([f'File "{root}/mine/ops/knn.py", line {line}: NoneType'])
        for root, line in (("/a/b", 3), ("/srv/envs/x/lib", 70))
    ]
    assert words[0] == words[1] >= {"knn", "none type"}


def test_an_enormous_line_takes_no_longer_than_its_start():
    start = time.process_time()
    assert resemblance.words_of(["a/" * 5_000_000]) >= {"a"}
    assert time.process_time() - start < 1
