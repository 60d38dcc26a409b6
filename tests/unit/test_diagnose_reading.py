"""A log gives the same answer however it was saved, and however long it is."""

import gzip
import io
import re
import sys
import time

import pytest
from hypothesis import given
from hypothesis import strategies as st

from support.running import run
from torchsmith.diagnose import explain, text

HEALTHY = """Building wheel torch-1.9.0
-- Could NOT find MKL (missing: MKL_INCLUDE_DIR)
-- Performing Test HAS_WERROR_FORMAT - Failed
CMake Deprecation Warning at third_party/FP16/CMakeLists.txt:1 (CMAKE_MINIMUM_REQUIRED):
  Compatibility with CMake < 3.5 will be removed from a future version of CMake.
--   CXX flags : -Werror=return-type -Wno-error=deprecated-declarations
--   CUDA version : 11.1
--   Private CUDA Deps. : caffe2::cublas;CUDA::cusparse;CUDA::cufft
[12/3110] Building CXX object c10/CMakeFiles/c10.dir/util/error.cpp.o
a.cpp:3:9: warning: 'x' may be used uninitialized [-Wmaybe-uninitialized]
   12 |   throw std::runtime_error("bad");
"""
FAILURE = (
    HEALTHY + "FAILED: bin/torch_shm_manager\n"
    "/opt/cu/libcusparse.so: undefined reference to `__nvJitLinkAddData_12_1@libnvJitLink.so.12'\n"
    "collect2: error: ld returned 1 exit status\n"
)


def diagnose(data):
    return explain.diagnose(io.BytesIO(data if isinstance(data, bytes) else data.encode()))


@pytest.mark.parametrize(
    "log",
    [
        HEALTHY,
        "$ pip install --no-index --no-deps a.whl\nSuccessfully installed a-1\n",
        "/usr/local/cuda/bin/nvcc -I/usr/local/cuda:/opt/x/include -c a.cu\nSuccessfully installed a-1\n",
    ],
)
def test_a_healthy_log_has_no_finding_and_no_error(log):
    found = diagnose(log)
    assert (found.findings, found.first_error, found.failure) == ((), (), None)


def test_a_cmake_error_is_shown_with_its_message():
    found = diagnose("CMake Error at x.cmake:3 (message):\n  The reason.\n\nCall Stack (most recent call first):\n")
    assert [(item.line, item.text) for item in found.first_error[1:]] == [(2, "The reason.")]


@pytest.mark.parametrize(
    "escape", ["\x1b]0;title\x07", "\x1b]8;;http://a\x1b\\", "\x1bP+q", "\x1bc", "\x9b2J", "\u202e", "\b\a"]
)
def test_nothing_that_a_terminal_obeys_is_printed(torchsmith, tmp_path, escape):
    log = f"CMake Error at a{escape}.cmake:1 (message):\n  Odd{escape}\n--\n{escape}OSError: libx{escape}.so: cannot open shared object file"
    (tmp_path / "a.log").write_text(log, encoding="utf-8")
    printed = torchsmith("diagnose", tmp_path / "a.log").ok().out
    assert "[shared-library-missing]" in printed and printed.replace("\n", "").isprintable() and "title" not in printed


def each_line(prefix):
    return re.sub(r"^(?=.)", prefix, FAILURE, flags=re.M)


@pytest.mark.parametrize(
    "variant",
    [
        FAILURE.replace("\n", "\r\n"),
        FAILURE.replace("\n", "\r"),
        FAILURE.encode("utf-16"),
        FAILURE.encode("utf-16-be"),
        FAILURE.encode("utf-8-sig"),
        "\0" + FAILURE,
        "\0" * (text.CHUNK + 3) + FAILURE,
        gzip.compress(FAILURE.replace("\n", "\r\n").encode("utf-16")),
        gzip.compress(FAILURE.encode())[:-6],
        FAILURE.replace("undefined reference", "\x1b[01;31m\x1b[Kundefined\x1b[m\x1b[K reference"),
        FAILURE.replace("`", "\u2018").replace("'", "\u2019"),
        each_line("#12 345.6 "),
        each_line("2024-05-01T10:00:00.1234567Z "),
        each_line("> > "),
        each_line("python3.11-torch> "),
        each_line("[rank0]: "),
        each_line("trainer-1  | "),
        each_line("warning: torch-sys@0.14.0: "),
        each_line("(Worker rank=0 pid=7) ERROR 07-14 07:16:26 [core.py:58] "),
        b"\xff\xc3 " + FAILURE.encode(),
        "x" * (3 * text.CHUNK) + " " + FAILURE,
    ],
    ids=range(21),
)
def test_the_same_result_however_the_log_was_saved(variant):
    assert diagnose(variant) == diagnose(FAILURE)
    assert diagnose(variant).findings[0].evidence[0].line == 13


@given(st.integers(0, 3000), st.binary(max_size=200).filter(lambda junk: b"\0" not in junk))
def test_a_finding_is_met_wherever_the_chunks_fall(padding, junk):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(text, "CHUNK", 1024)
        found = diagnose(
            b"." * 64 + junk + b"." * padding + b" g++: fatal error: Killed signal terminated program cc1plus"
        )
    assert [finding.id for finding in found.findings] == ["out-of-memory"]


def test_a_message_of_several_lines_is_whole_wherever_the_chunks_fall(monkeypatch):
    monkeypatch.setattr(text, "CHUNK", 256)
    error = "CMake Error at a.cmake:1 (add_subdirectory):\n  The source directory\n\n  /a\n\n  does not contain a CMakeLists.txt"
    assert {diagnose("-\n" * lines + error).findings[0].id for lines in range(60, 140, 7)} == {"submodules-missing"}


@pytest.mark.slow
def test_a_gigabyte_takes_under_30_s_and_200_mb(tmp_path):
    steps = "".join(
        f"[{n}/9999] Building CXX object caffe2/CMakeFiles/torch_cpu.dir/op{n}.cpp.o\n{HEALTHY}" for n in range(9999)
    )
    with (tmp_path / "big.log").open("w") as log:
        log.writelines([steps] * (2**30 // len(steps) + 1) + [FAILURE])
    # Not getrusage's peak, which a process inherits from its parent.
    peak = "open('/proc/self/status').read().split('VmHWM:')[1].split()[0]"
    measured = f"import atexit, os, sys; atexit.register(lambda: print(*os.times()[:2], {peak}, file=sys.stderr))"
    started = time.monotonic()
    outcome = run(
        [sys.executable, "-c", f"{measured}; import torchsmith.__main__", "diagnose", tmp_path / "big.log", "--json"]
    )
    user, system, kilobytes = map(float, outcome.err.split())
    print(f"{user + system:.1f} s of CPU, {time.monotonic() - started:.1f} s in all, {kilobytes / 1024:.0f} MB")
    assert [finding["id"] for finding in outcome.json["findings"]] == ["cuda-library-shadowed"]
    assert user + system < 30 and kilobytes < 200 * 1024


@pytest.mark.parametrize("blank", [" ", "  ", "\t", " \u00a0"])
def test_any_blanks_may_part_a_sentences_words(blank):
    log = "a step\n" * 9 + blank.join(["Ninja", "is", "required", "to", "load", "C++", "extensions"])
    assert diagnose(log).findings[0].id == "build-tool-missing"
