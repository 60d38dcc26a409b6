import json
import sys

import pytest

from support.repositories import PROJECT
from support.running import run

BASELINE = {
    "format": 1,
    "symbols": {"libc10.so api": "T", "libc10.so inlined": "W"},
    "schemas": {"aten::add": ["add.Tensor", "add.int"]},
    "kernels": {"aten::add.Tensor": ["CPU RegisterCPU.cpp:1"]},
    "tests": {"TestTorch.test_add": "passed"},
    "seconds": {"perceptron": 1.0},
}


@pytest.mark.parametrize(
    ("change", "code", "line"),
    [
        ({"symbols": {"libc10.so api": "T"}, "seconds": {"perceptron": 1.02}}, 0, "1 gone and 0 new, of 1"),
        ({"symbols": {"libc10.so inlined": "W"}}, 1, "libc10.so api: T -> absent"),
        ({"schemas": {"aten::add": ["add.int", "add.Tensor"]}}, 1, "schemas: 1 of 1 differ"),
        ({"kernels": {"aten::add.Tensor": []}}, 1, "kernels: 1 of 1 differ"),
        ({"tests": {"TestTorch.test_add": "skipped"}}, 1, "TestTorch.test_add: passed -> skipped"),
        ({"seconds": {"perceptron": 1.04}}, 1, "perceptron: 1.040 times as long"),
        ({"format": 2}, 1, "ours.json is not in format 1"),
    ],
)
def test_only_a_difference_that_users_could_meet_fails_the_comparison(tmp_path, change, code, line):
    (tmp_path / "baseline.json").write_text(json.dumps(BASELINE))
    (tmp_path / "ours.json").write_text(json.dumps(BASELINE | change))
    outcome = run([sys.executable, PROJECT / "tests/equivalence/compare.py", "baseline.json", "ours.json"], tmp_path)
    assert outcome.code == code and line in outcome.out + outcome.err
