"""CUDA's errors, however a program passes them on."""

import io

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from torchsmith.diagnose import cuda_errors, explain, rules

ROWS = [line.split("\t") for line in cuda_errors.TABLE.read_text().splitlines()[1:]]
PROGRESS = "step 1 of 9\n" * 500


def causes(text):
    return [
        finding.id for finding in explain.apply_rules(io.BytesIO(f"{PROGRESS}{text}\n{PROGRESS}".encode())).findings
    ]


@pytest.mark.parametrize(
    ("error", "cause"),
    [
        ("RuntimeError: CUDA kernel failed : 209", "no-kernel-image"),
        ("RuntimeError: cuda runtime error (48) at a.cu:35", "no-kernel-image"),
        ("RuntimeError: cuda execution failed with error 98", "no-kernel-image"),
        ("cuModuleLoad returned CUDA_ERROR_NO_BINARY_FOR_GPU", "no-kernel-image"),
        ("RuntimeError: CUDA error: a PTX JIT compilation failed", "driver-too-old"),
        ("CUDA error 35 at a.cu:100", "driver-too-old"),
        ("CUDARuntimeError: cudaErrorUnsupportedPtxVersion", "driver-too-old"),
        ("Cuda failure: 803", "driver-kernel-mismatch"),
        ("RuntimeError: cudaGetDeviceCount returned 802", "fabric-manager-not-running"),
        ("RuntimeError: cuInit failed: CUDA_ERROR_NO_DEVICE", "no-gpu-visible"),
        ("RuntimeError: hipErrorNoDevice", "no-gpu-visible"),
        ("RuntimeError: CUDA error: PTX JIT compiler library not found", "driver-library-missing"),
    ],
)
def test_an_error_is_known_by_its_words_its_name_or_its_number(error, cause):
    assert causes(error)[0] == cause


@pytest.mark.parametrize(
    "text",
    [
        "RuntimeError: CUDA error: peer access has not been enabled",
        "RuntimeError: CUDA error: invalid configuration argument",
        "RuntimeError: CUDA error: uncorrectable ECC error encountered",
        "RuntimeError: CUDA kernel failed : 700",
        "    case CUDA_ERROR_NO_DEVICE:",
        "   35 |   if (status == CUDA_ERROR_NO_DEVICE)",
        "RuntimeError: the server returned 209",
    ],
)
def test_a_programs_own_bug_and_its_source_have_no_cause(text):
    assert causes(text) == []


@settings(max_examples=200, derandomize=True, deadline=None)
@given(st.sampled_from(ROWS), st.sampled_from([str, str.upper, str.lower]))
def test_every_error_is_read_as_itself(row, case):
    number, name, words = row
    first_with_these_words = next(other for _, other, said in ROWS if said == words)
    assert cuda_errors.read(case(f"CUDA error: {words}")) == first_with_these_words
    assert cuda_errors.read(case(f"got cudaError{name}")) == name
    assert cuda_errors.read(case(f"CUDA error {number} at a.cu:3")) == (
        name if number != "8" else "InvalidDeviceFunction"
    )


def test_rules_name_only_errors_that_exist():
    signs = [sign.others.get("cuda_error", "") for rule in rules.all_rules() for sign in rule.on]
    assert {name for sign in signs if sign for name in sign.split("|")} <= {name for _, name, _ in ROWS}
