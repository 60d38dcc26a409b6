"""What a plan changes about single compile steps."""

import fcntl
import math
import re
import runpy
import subprocess
from contextlib import ExitStack
from types import SimpleNamespace

import pytest
from hypothesis import given
from hypothesis import strategies as st

from support.planning import machine, request
from support.repositories import PROJECT, write
from torchsmith.builders.compiling import Compilation
from torchsmith.builders.tuning import Tuning
from torchsmith.builders.unity.costs import Costs
from torchsmith.builders.unity.groups import cut_evenly, format_groups
from torchsmith.builders.unity.ninja import NinjaFile
from torchsmith.cluster.shards import Step
from torchsmith.core import files
from torchsmith.plan.planner import make_plan
from torchsmith.toolchain import huge_pages, slots

TRACING = "torch/csrc/autograd/generated/TraceType_3.cpp"
KERNEL = "aten/src/ATen/native/cpu/SumKernel.cpp"
GEMM_WRITER = "third_party/ideep/mkl-dnn/src/cpu/x64/gemm/f32/jit_avx2_f32_copy_an_kern_autogen.cpp"
FLASH = "aten/src/ATen/native/transformers/cuda/flash_attn/kernels/flash_bwd_hdim64_fp16_sm80.cu"
ROWWISE = "aten/src/ATen/native/cuda/RowwiseScaledMM.cu"


def tuning(release="2.6.0", **flags):
    plan = make_plan(request("build-cuda124-gcc12", release, **flags), machine("H100"))
    return Tuning(plan.step_rules, plan.heavy_jobs)


@pytest.mark.parametrize(
    ("members", "given_level", "flags", "level"),
    [([TRACING], "-O3 -O2", {}, "-O1"), ([TRACING], "-O2", {"release": "2.4.0"}, "-O1"), ([KERNEL], "-O3", {}, "-O3"),
     ([TRACING, KERNEL], "-O2", {}, "-O2"), ([TRACING], "-O2 -O0", {}, "-O0"), ([TRACING], "-O2", {"no_unity": True}, "-O2"),
     ([TRACING], "-O2", {"set": ("CXXFLAGS=-O2",)}, "-O2"), ([GEMM_WRITER], "-O3 -O1", {}, "-Og"),
     ([GEMM_WRITER.replace("jit_avx2_f32_copy_an_kern_autogen", "ref_gemm_f32")], "-O3", {}, "-O3")],
)  # fmt: skip
def test_only_glue_is_optimised_less_and_never_against_the_users_word(members, given_level, flags, level):
    lines = tuning(**flags).applied(f"  FLAGS = {given_level} -Wall\n  INCLUDES = -I.\n", members)
    assert re.findall(r"-O\w", lines)[-1] == level and lines.count("FLAGS") == 1 and "  INCLUDES = -I.\n" in lines


@pytest.mark.parametrize(
    ("file", "asked", "flags", "kept"),
    [(FLASH, "sm_70 sm_75 sm_80 sm_90", {}, "sm_80 sm_90"), (FLASH, "sm_70 sm_75", {}, "sm_75"),
     (FLASH, "sm_75 compute_75 sm_100", {}, "compute_75 sm_100"), (ROWWISE, "sm_80 sm_90 sm_90a", {}, "sm_90a"),
     (ROWWISE, "sm_89 sm_90", {"release": "2.7.0"}, "sm_89 sm_90"), ("a.cu", "sm_70 sm_90 sm_90a", {}, "sm_70 sm_90 sm_90a"),
     (FLASH, "sm_70 sm_80", {"no_unity": True}, "sm_70 sm_80")],
)  # fmt: skip
def test_no_code_is_made_for_a_gpu_that_never_runs_the_file(file, asked, flags, kept):
    words = "".join(f" -gencode arch=compute_{code.partition('_')[2]},code={code}" for code in asked.split())
    assert re.findall(r"code=(\S+)", tuning(**flags).applied(f"  FLAGS ={words} -O3\n", [file])) == kept.split()


def test_plain_code_gives_way_to_its_familys():
    words = "".join(
        f" -gencode arch=compute_{code.partition('_')[2]},code={code}"
        for code in ("sm_100", "sm_103", "compute_103", "sm_100a", "sm_103a", "sm_103f")
    )
    kept = re.findall(r"code=(\S+)", tuning(no_unity=True).applied(f"  FLAGS ={words}\n", ["a.cu"]))
    assert kept == ["sm_100", "compute_103", "sm_100a", "sm_103a", "sm_103f"]


@given(st.integers(1, 256), st.floats(9, 1000))
def test_the_heavy_steps_fit_beside_the_others(cores, memory):
    plan = make_plan(request("build-cuda124-gcc12", "2.6.0"), machine("H100", cores=cores, memory_gb=memory))
    needed = plan.heavy_jobs * 5.5 + (plan.jobs - plan.heavy_jobs) * 3
    assert 1 <= plan.heavy_jobs <= plan.jobs and needed <= memory
    assert plan.heavy_jobs == plan.jobs or needed + 2.5 > memory


def ninja_file(tree, names, measured):
    steps = "".join(f"build {name}.o: CUDA_COMPILER__x ../{name}\n  FLAGS = -O2\n" for name in names)
    write(tree, {"build/build.ninja": steps, **dict.fromkeys(names, "")})
    return NinjaFile(tree, Costs(measured), tuning())


def test_a_heavy_step_is_in_the_pool(tmp_path):
    ninja_file(tmp_path, [FLASH, "a.cu"], {}).combine([])
    text = (tmp_path / "build/build.ninja").read_text()
    assert re.findall(r"^build (\S+):.*\n.*\n  pool = ", text, re.M) == [f"{FLASH}.o"]
    assert text.index("pool torchsmith_heavy\n  depth = ") < text.index("  pool = torchsmith_heavy")


def test_c_and_assembly_have_a_cost_too(tmp_path):
    languages = {"a.c": "C", "b.S": "ASM", "c.cpp": "CXX"}
    steps = (f"build {name}.o: {key}_COMPILER__x_unscanned_Release ../{name} || x\n" for name, key in languages.items())
    write(tmp_path, {"build/build.ninja": "".join(steps), **dict.fromkeys(languages, "")})
    ninja = NinjaFile(tmp_path, Costs({}), Tuning())
    ninja.combine([])
    assert 0 < ninja.seconds["a.c.o"] == ninja.seconds["b.S.o"] < ninja.seconds["c.cpp.o"] / 10


def test_short_cuda_files_are_expected_to_take_long_even_when_combined(tmp_path):
    kernels, plain = tuple(f"{letter}.cu" for letter in "abcd"), tuple(f"{letter}.cpp" for letter in "efgh")
    ninja = ninja_file(tmp_path, ["alone.cu", "single.cpp", *kernels, *plain], {})
    ninja.combine([kernels, plain])
    assert 0.7 < ninja.seconds["a.cu.o"] / (4 * ninja.seconds["alone.cu.o"]) < 1
    assert ninja.seconds["e.cpp.o"] == ninja.seconds["single.cpp.o"] < ninja.seconds["alone.cu.o"] / 2


@pytest.mark.parametrize(("seconds", "sizes"), [(200, [6]), (220, [3, 3]), (450, [2, 2, 2]), (5000, [1] * 6)])
def test_a_group_that_outlasts_the_slowest_file_is_cut(tmp_path, seconds, sizes):
    names = tuple(f"{letter}.cu" for letter in "abcdef")
    ninja = ninja_file(tmp_path, names, {"slowest.cu.o": 200, "a.cu.o of 6 files": seconds})
    assert list(map(len, ninja.groups([names]))) == sizes


@pytest.mark.parametrize(("slow_part", "parts"), [(100, ["ab", "d", "ef"]), (300, ["ab", "d", "e", "f"])])
def test_a_slow_group_is_still_cut_when_a_patch_takes_a_file_out(tmp_path, slow_part, parts):
    names, tree = tuple(f"{letter}.cu" for letter in "abcdef"), tmp_path / "tree"
    ninja_file(tree, names, {})
    write(tmp_path, {"2.6.txt": format_groups([names]), "2.6.sums": ""})
    costs = Costs({"slowest.cu.o": 200, "a.cu.o of 6 files": 450, "e.cu.o of 2 files": slow_part})
    site, log = SimpleNamespace(tree=tree, build=tree / "build", env={}), SimpleNamespace(run=lambda *_, **__: None)
    compilation = Compilation(site, "all", log, costs, Tuning(), tmp_path / "2.6.txt", False, ["c.cu"], tmp_path)
    assert ["".join(name[0] for name in group) for group in compilation.open()[1]] == [*parts, "c"]


def test_a_slow_cuda_file_does_not_excuse_a_group_of_cpp():
    groups = {"a.cpp.o of 6 files": 150, "a.cu.o of 6 files": 150}
    costs = Costs({"slowest.cu.o": 200, "slowest.cpp.o": 100, "quick.cpp.o": 1, **groups})
    assert list(map(costs.parts_for, groups)) == [2, 1]


@given(st.integers(1, 20), st.integers(1, 30))
def test_an_even_cut_keeps_every_file_in_order(size, parts):
    group = tuple(map(str, range(size)))
    cut = cut_evenly(group, parts)
    assert sum(cut, ()) == group and len(cut) == min(size, parts) and max(map(len, cut)) - min(map(len, cut)) <= 1


@pytest.mark.parametrize(
    ("compiler", "architectures", "busy", "added"),
    [("g++", 0, 0, "--param=ggc-min-heapsize"), ("gcc", 0, 0, ""), ("nvcc", 1, 0, "-Xcompiler"),
     ("nvcc", 3, 0, "--threads=3 -Xcompiler"), ("nvcc", 7, 1, "--threads=5 -Xcompiler"), ("nvcc", 3, 2, "-Xcompiler")],
)  # fmt: skip
def test_nvcc_gets_threads_only_while_most_slots_are_free(tmp_path, compiler, architectures, busy, added):
    files.write_script(tmp_path / compiler, '[ "$1" = --help ] && echo --threads || echo "$@"')
    prefix = slots.variables(6, tmp_path / "it's home", "false")["CCACHE_PREFIX"]
    (folder,) = tmp_path.glob("*/uses/slots-*")
    with ExitStack() as held:
        for slot in range(busy):
            fcntl.flock(held.enter_context((folder / str(slot)).open("w")), fcntl.LOCK_EX)
        words = ["arch=compute_90"] * architectures
        got = subprocess.check_output([prefix, tmp_path / compiler, *words], text=True).split()
    assert [re.sub(r"=(--param.*|\d{3,})", "", word) for word in got] == words + added.split()


MAPS_A_HEAP = """
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
int main(void) {
  char *heap = mmap(0, 4 << 20, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0), maps[1 << 17] = "";
  memset(heap, 1, 4 << 20);
  fread(maps, 1, sizeof maps - 1, fopen("/proc/self/smaps", "r"));
  printf("%lx %s\\n%s", (uintptr_t)heap, getenv("GLIBC_TUNABLES"), maps);
}
"""


@pytest.mark.skipif(not huge_pages._SETTING.exists(), reason="this kernel has no huge pages")
@pytest.mark.parametrize(("setting", "asks"), [("always [madvise] never", True), ("always madvise [never]", False)])
def test_compilers_ask_for_huge_pages_where_they_must(tmp_path, monkeypatch, setting, asks):
    monkeypatch.setattr(huge_pages, "_SETTING", tmp_path / "enabled")
    monkeypatch.setenv("GLIBC_TUNABLES", "glibc.malloc.arena_max=1")
    write(tmp_path, {"enabled": setting, "heap.c": MAPS_A_HEAP})
    subprocess.run(["gcc", "heap.c", "-o", "cc"], cwd=tmp_path, check=True)
    prefix = slots.variables(1, tmp_path / "home", "gcc")["CCACHE_PREFIX"]
    heap, tunables, maps = subprocess.check_output([prefix, tmp_path / "cc"], text=True).split(maxsplit=2)
    asking = re.findall(r"^(\w+)-(\w+) .*\n(?:[A-Z].*\n)*?VmFlags:.* hg", maps, re.M)
    assert any(int(start, 16) <= int(heap, 16) < int(end, 16) for start, end in asking) == asks
    assert not asks or int(heap, 16) % (2 << 20) == 0
    assert tunables == "glibc.malloc.hugetlb=1:" * asks + "glibc.malloc.arena_max=1"


def test_a_paired_sample_corrects_the_expected_times():
    pairs = runpy.run_path(str(PROJECT / "scripts/pairs.py"))
    single, group = (Step("", "", 10), [Step("", "", 10)]), (Step("", "", 10), [Step("", "", 10)] * 3)
    timings = [pairs["Timing"](single, 4, (10,)), pairs["Timing"](group, 6, (10, 10, 10))]
    # Ours take half of what was expected. The sample has too many groups, and that must not count.
    found = pairs["estimate"](timings, [single] * 7 + [group])
    assert (found["seconds"], found["ratio"]) == (40, 0.4) and math.isclose(found["error"], 0.08 * math.sqrt(0.75))
    assert pairs["estimate"](timings, [single, group])["error"] == 0
    assert "error" not in pairs["estimate"](timings[:1], [single, group])
    # As with --cpu native: our side leaves two steps out, and upstream's keeps them.
    assert pairs["estimate"](timings, [single] * 7 + [group], ours=[single] * 5 + [group])["ratio"] == 0.3
