"""A piece of a log that lacks the error's own line, or half of it."""

import io

import pytest
from hypothesis import given
from hypothesis import strategies as st

from torchsmith.diagnose import explain

FRAME = 'Traceback (most recent call last):\n  File "/src/mine/train.py", line 3, in <module>\n'
NOTEBOOK = "/src/mine/old.py in <module>\n      8 import torch\n---> 9 {}\n     10 import os\n     11 \n"


def judge(text):
    return explain.apply_rules(io.BytesIO(text.encode()))


@pytest.mark.parametrize(
    ("text", "cause", "named"),
    [
        (FRAME + "    import xatlas", "python-package-missing", "xatlas"),
        (FRAME + "    import xatlas\nModuleNotFoundError: No mod", "python-package-missing", "xatlas"),
        (FRAME + "    import mine_cuda\nModu", "extension-not-built", "mine_cuda"),
        (FRAME + "    from mine import _C\nImportError: cannot impor", "extension-not-built", "_C"),
        (NOTEBOOK.format("from torch._six import inf"), "torch-api-removed", "torch._six"),
        (NOTEBOOK.format('assert torch.__version__.startswith("1.")') + "AssertionError:", "torch-api-removed", "older"),
        ("a.h:139:2: error: #error -- unsupported GNU", "host-gcc-too-new-for-nvcc", "nvcc"),
        ("AssertionError: Torch not compiled w", "cuda-not-found-cpu-only", "CPU"),
    ],
)  # fmt: skip
def test_what_was_about_to_be_said_is_a_candidate_and_no_more(text, cause, named):
    finding = judge(text).findings[0]
    assert (finding.id, finding.confidence) == (cause, "possible") and named in finding.cause


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ('raise ImportError("torch.utils.ffi is deprecated. Please use cpp extensions instead.")', "torch-api-removed"),
        (FRAME + "    raise OSError('sndfile library not found')\nOSError:", "shared-library-missing"),
        ("ImportError: libcudart.so.10.0: cannot open", "cuda-runtime-library-missing"),
        ("    2 | #include <THC/THC.h>\n      |          ^~~~~~~~~~~\ncompilation terminated.", "torch-api-removed"),
        (' #include "Python.h"\n          ^~~~~~~~~~\ncompilation terminated.', "python-headers-missing"),
    ],
)  # fmt: skip
def test_the_quoted_code_stands_in_for_the_message(text, cause):
    assert judge(text).findings[0].id == cause


def test_a_quoted_include_is_not_missing_where_the_compiler_gave_another_reason():
    judged = judge("a.c:2:10: fatal error: odd things\n    2 | #include <mpi.h>\ncompilation terminated.")
    assert judged.first_error.line == 1 and "header-not-found" not in [finding.id for finding in judged.findings]


@pytest.mark.parametrize("text", ["import torch", ">>> import torch\n>>> torch.__version__\n'2.1.0'", "Failed to"])
def test_code_without_a_traceback_and_a_few_common_words_are_no_cause(text):
    assert judge(text).findings == []


def test_a_whole_line_that_ends_in_the_first_words_of_another_message_is_not_cut_off():
    assert judge("OSError: PortAudio library not found").findings[0].id == "shared-library-missing"
    assert judge("rmdir: failed to remove 'plots': Directory not empty").findings == []


@given(st.integers(0, 60))
def test_wherever_a_failed_import_is_cut_nothing_else_is_stated_as_likely(kept):
    text = FRAME + "    import xatlas\n" + "ModuleNotFoundError: No module named 'xatlas'"[:kept]
    assert {finding.confidence for finding in judge(text).findings} == {"possible"}
