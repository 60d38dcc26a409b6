"""A log that was copied from a narrow terminal reads as the tool printed it."""

import io

import pytest
from hypothesis import given
from hypothesis import strategies as st

from torchsmith.diagnose import explain, wrapping

LINK = """[12/13] Linking CXX executable bin/torch_shm_manager
/opt/toolkits/cuda/lib64/libcusparse.so: undefined reference to '__nvJitLinkAddData_12_1@libnvJitLink.so.12'
/opt/toolkits/cuda/lib64/libcusparse.so: undefined reference to '__nvJitLinkCreate_12_1@libnvJitLink.so.12'
collect2: error: ld returned 1 exit status
"""
# As uv 0.14 lays it out in 80 columns.
UV = """error: The build backend returned an error
  cause: Call to `setuptools.build_meta:__legacy__.get_requires_for_build_wheel`
         failed (exit status: 1)

         [stderr]
         Traceback (most recent call last):
           File
         "/cache/uv/builds-v0/.tmpfZHTca/lib/python3.11/site-packages/setuptools/build_meta.py",
         line 317, in run_setup
             exec(code, locals())  # noqa: S102 # exec is intentional here
           File "<string>", line 3, in <module>
         RuntimeError: The detected CUDA version (12.1) mismatches the version
         that was used to compile PyTorch (11.8). Please make sure to use the
         same CUDA versions.
"""


def cut(log, width):
    return "".join(f"{line[at : at + width]}\n" for line in log.splitlines() for at in range(0, len(line), width))


def diagnose(log):
    return explain.diagnose(io.BytesIO(log.encode()))


@pytest.mark.parametrize("width", range(60, 106, 3))
def test_lines_that_a_terminal_cut_are_whole_and_keep_their_numbers(width):
    finding = diagnose(cut(LINK, width)).findings[0]
    assert (finding.id, finding.confidence) == ("cuda-library-shadowed", diagnose(LINK).findings[0].confidence)
    assert [(item.line, item.text) for item in finding.evidence] == list(
        zip([2, 4], LINK.splitlines()[1:3], strict=True)
    )


def test_a_sentence_that_uv_folded_is_whole():
    found = diagnose(UV)
    assert found.findings[0].id == "torchvision-cuda-version-mismatch" and found.findings[0].evidence[0].line == 12
    assert "12.1" in found.findings[0].cause and "11.8" in found.findings[0].cause
    assert 'build_meta.py", line 317, in run_setup\n' in wrapping.rejoined(UV)


@pytest.mark.parametrize(
    "log",
    [
        LINK,
        f"{'=' * 80}\nbuilding the extension\n{'=' * 80}\ndone\n",
        f"{'a' * 80}\nImportError: b\n{'c' * 80}\nsrc/d.cpp:3:1: error: e\n{'f' * 80}\nmake[1]: leaving\n",
    ],
)
def test_lines_that_only_happen_to_be_equally_long_stay_apart(log):
    assert wrapping.rejoined(log) == log


@given(st.lists(st.sampled_from([*UV.splitlines(), "a" * 80, "b" * 80, " " * 80, "  ╰─▶ Call to x", ""]), max_size=30))
def test_joining_loses_no_letter_and_no_line(lines):
    log = "\n".join(lines)
    joined = wrapping.rejoined(log)
    assert "".join(joined.split()) == "".join(log.split()) and joined.count("\n") == log.count("\n")
