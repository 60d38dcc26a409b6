"""Whole sessions on the miniature project, with real git, GCC, nvcc, CMake and ccache."""

import json
import os
import re
import shutil
import signal
import subprocess
import sys
import time
import zipfile
from pathlib import Path

import pytest
from elftools.elf.elffile import ELFFile

from support.planning import request
from support.repositories import PROJECT, git, snapshot, write
from support.running import COMMAND, KEPT_HOME, Site, run
from torchsmith.core import elf
from torchsmith.core.process import Log
from torchsmith.host import gpus
from torchsmith.host.machine import PLAIN_MACHINE
from torchsmith.plan.planner import make_plan
from torchsmith.results import repair
from torchsmith.toolchain import environment

CPU, CUDA = "build-cpu-gcc12", "build-cuda130-gcc12"
HAS_GPU = bool(gpus.probe(timeout=30).gpus)
CUDA_FLAGS = ("--profile", "lean", *(() if HAS_GPU else ("--arch", "9.0")))


@pytest.fixture(scope="module")
def site(tmp_path_factory, github):
    """With nothing checked out, in a path that needs quoting."""
    folder = tmp_path_factory.mktemp("site") / "it's $here"
    folder.mkdir()
    made = Site(folder, github, tag=None)
    yield made
    made.remove_builds()


@pytest.fixture(scope="module")
def cpu_build(site, hostile):
    return site.build(CPU, **hostile).ok()


@pytest.fixture(scope="module")
def cuda_build(site, hostile, cpu_build):
    return site.build(CUDA, *CUDA_FLAGS, **hostile).ok()


@pytest.fixture
def edit(site):
    """Changes files in pytorch/ for one test."""
    yield lambda files: write(site.folder / "pytorch", files)
    git(site.folder / "pytorch", "checkout", "--quiet", "--", ".")
    git(site.folder / "pytorch", "clean", "--quiet", "-fd")


def plain_environment(site, session, folder):
    python = next(iter(sorted(KEPT_HOME.glob("toolchains/gcc12-*/bin/python"))))
    run([python, "-m", "venv", "--without-pip", folder]).ok()
    site.run("install", f"dist/{session}/latest", "--python", folder).ok()
    return folder / "bin/python"


def loaded_libraries(python, **env):
    code = "import torch, torchvision; print(open('/proc/self/maps').read())"
    return {
        Path(line.split(None, 5)[-1])
        for line in run([python, "-I", "-c", code], env=env).ok().out.splitlines()
        if ".so" in line
    }


def test_a_cpu_session_from_an_empty_folder(site, cpu_build):
    manifest = site.manifest(CPU)
    assert sorted(name.split("-cp")[0] for name in manifest["wheels"]) == ["torch-2.6.0+cpu", "torchvision-0.21.0+cpu"]
    assert "invoke install dist/build-cpu-gcc12/2.6.0+cpu --python" in cpu_build.out
    assert (manifest["verification"]["passed"], manifest["gpu_verified"]) == (2, False)
    assert tuple(map(int, manifest["glibc"].split("."))) <= (2, 17)
    assert manifest["features"]["mkl"] and not re.search("mkl|blas|libomp", str(manifest["bundled_libraries"]))
    assert "do not compile as one" in cpu_build.err
    assert str(KEPT_HOME) not in str(manifest) and "://" not in str(manifest)
    assert git(site.folder / "pytorch", "status", "--porcelain", "--ignored") == ""
    assert site.run("status", "--json").json["builds"][0]["state"] == "passed on the CPU"


def test_torchs_unwinder_meets_all_of_a_repaired_library_before_its_unwind_table(cpu_build, tmp_path):
    """patchelf sorts the segments once it has to add one, as for a search path that the library had no room for."""
    tools = next(KEPT_HOME.glob("toolchains/gcc12-*/bin/patchelf")).parent
    about = {"mine-1.dist-info/WHEEL": "Tag: py3-none-any\n", "a.c": '#include <stdio.h>\nvoid f() { puts(""); }'}
    write(raw := tmp_path / "raw", about)
    run([tools / "mold", "-run", "gcc", "-shared", "-fPIC", "a.c", "-o", "a.so"], raw).ok()
    repairer = repair.Repairer(tmp_path / "site", (), tools / "patchelf", Log(tmp_path / "log"), None, ())
    repairer.repair("mine", repair.pack(raw, tmp_path), tmp_path / "out.whl")
    library = repairer.root_of("mine") / "a.so"
    with library.open("rb") as stream:
        kinds = [segment["p_type"] for segment in ELFFile(stream).iter_segments()]
    assert "PT_LOAD" not in kinds[kinds.index("PT_GNU_EH_FRAME") :]
    run([sys.executable, "-c", f"import ctypes; ctypes.CDLL({str(library)!r}).f()"]).ok()


def test_with_nothing_changed_every_step_is_skipped(site, cpu_build):
    assert site.build(CPU, "--offline", "--jobs", "1").ok().err.count("up to date") == 5


def test_the_full_profiles_flags_find_what_the_lean_one_compiled(cpu_build, tmp_path):
    write(tmp_path, {"a.cpp": "int a;\n"})
    ccache, log = next(KEPT_HOME.glob("toolchains/gcc12-*/bin/ccache")), tmp_path / "log"
    env = environment.for_ccache(tmp_path, tmp_path) | {"CCACHE_STATSLOG": str(log)}
    plans = [make_plan(request(CPU, "2.6.0", profile=name), PLAIN_MACHINE) for name in ("lean", "full")]
    lean, full = (plan.variables.get("CXXFLAGS", "").split() for plan in plans)
    for flags in (lean, full):
        run([ccache, "g++", *flags, "-c", "a.cpp"], tmp_path, env).ok()
    assert lean != full and log.read_text().splitlines().count("cache_miss") == 1


def test_a_cuda_session(site, cuda_build):
    manifest = site.manifest(CUDA)
    assert manifest["gpu_verified"] == HAS_GPU
    assert ("not verified on a GPU" in cuda_build.out and "invoke verify dist/" in cuda_build.out) != HAS_GPU
    assert [(patch["name"], patch["on"]) for patch in manifest["patches"]] == [("cuda13", "session")]
    assert {"libcudart.so.13", "libcublasLt.so.13", "libcudnn_ops.so.9"} <= set(manifest["cuda_libraries"])
    assert "libopenblas.so.0" in manifest["bundled_libraries"]
    assert "not ported" in (site.folder / "pytorch/csrc/kernel.cu").read_text()
    with zipfile.ZipFile(next((site.folder / "dist" / CUDA / "latest").glob("torch-*.whl"))) as wheel:
        assert not [name for name in wheel.namelist() if "libcu" in name]


@pytest.mark.skipif(HAS_GPU, reason="is about a machine without a GPU")
def test_no_gpu_is_no_proof(site, cuda_build):
    assert site.build(CUDA, *CUDA_FLAGS, "--require-gpu").code == 3
    assert site.run("verify", f"dist/{CUDA}/latest", "--require-gpu").code == 3


def test_installed_wheels_use_their_own_libraries(site, cuda_build, hostile, tmp_path):
    python = plain_environment(site, CUDA, tmp_path / "env")
    (first_loaded,) = tmp_path.glob("env/lib/*/site-packages/torch/lib/libtorch_global_deps.so")
    assert "libstdc++.so.6" in elf.linkage(first_loaded).needed  # Ahead of NVIDIA's, which would take the machine's.
    libraries = loaded_libraries(python, LD_LIBRARY_PATH=hostile["LD_LIBRARY_PATH"])
    for name in ("libopenblas", "libpng", "libjpeg", "libgfortran"):
        assert {tmp_path in path.parents for path in libraries if path.name.startswith(name)} == {True}, name
    blas = next(path for path in libraries if path.name.startswith("libopenblas"))
    assert "libgomp.so.1" in elf.linkage(blas).needed  # The build with threads of its own warns in every convolution.
    assert [path for path in libraries if path.name.startswith("libcublasLt")]
    assert not list(tmp_path.glob("env/lib/*/site-packages/torch/lib/cuda/libcuda.so*"))
    run([sys.executable, "-m", "pip", "--python", python, "uninstall", "--yes", "torch"]).ok()
    assert not list(tmp_path.glob("env/lib/*/site-packages/torch/lib/cuda/*"))


@pytest.mark.parametrize(
    ("call", "words"),
    [
        ("PyDLL(None).sleep(600)", "hung, and was stopped after 0:00:02"),
        ("string_at(0)", "crashed (Segmentation fault)"),
    ],
)
def test_a_test_that_hangs_with_the_gil_or_crashes_is_named(site, cpu_build, tmp_path, github, call, words):
    copy = shutil.copytree(site.folder / "dist" / CPU / "latest", tmp_path / "copy")
    suite = {
        "torchsmith.toml": "[verify]\nsuite = 'suite'\n",
        "suite/pytest.ini": "[pytest]\ntimeout = 2\n",
        "suite/conftest.py": (PROJECT / "tests/gpu/time_limit.py").read_text(),
        "suite/test_it.py": f"import ctypes\ndef test_fine(): pass\ndef test_stuck(): ctypes.{call}\n",
    }
    (tmp_path / "other").mkdir()
    other = Site(tmp_path / "other", github, tag=None)
    write(other.folder, suite)
    stopped = other.run("verify", copy)
    assert stopped.code == 1 and f"test_it.py::test_stuck {words}" in stopped.err
    assert json.loads((copy / "manifest.json").read_text())["verification"]["ok"] is False


def test_results_that_do_not_fit_are_refused(site, cpu_build, tmp_path):
    copy = shutil.copytree(site.folder / "dist" / CPU / "latest", tmp_path / "copy")
    next(copy.glob("torch-*.whl")).write_bytes(b"cut off")
    damaged = site.run("verify", copy)
    assert damaged.code == 3 and "sha256" in damaged.err
    assert site.run("verify", tmp_path).code == 2
    write(copy, {"manifest.json": '{"format": 2}'})
    assert "Update torchsmith" in site.run("install", copy, "--python", sys.executable).err


def test_an_edit_is_built_under_its_own_version_and_a_failing_suite_fails(site, cpu_build, edit):
    plain = snapshot(site.folder / "dist" / CPU / "2.6.0+cpu")
    edit({"csrc/second.cpp": 'extern "C" int second() { return 3; }\n'})
    outcome = site.build(CPU)
    assert outcome.code == 1 and "test_both_packages_compute" in outcome.err
    assert (site.manifest(CPU)["version"], site.manifest(CPU)["verification"]["ok"]) == ("2.6.0+cpu.edited", False)
    assert snapshot(site.folder / "dist" / CPU / "2.6.0+cpu") == plain


def test_a_failure_shows_the_first_error_and_the_log(site, cpu_build, edit):
    edit({"csrc/dot.cpp": "int one = first_mistake;\n" + "int another = second_mistake;\n" * 30})
    outcome = site.build(CPU, "--until", "torch")
    assert outcome.code == 1 and "first_mistake" in outcome.err and "second_mistake" not in outcome.err
    assert "second_mistake" in Path(outcome.err.split("The log is ")[1].strip()).read_text()


def test_an_interrupted_build_leaves_nothing_running_and_resumes(site, cpu_build, edit, tmp_path):
    gate = tmp_path / "gate"
    wait = f'add_custom_target(slow ALL COMMAND sh -c "touch {gate}.waiting; test -e {gate} || sleep 987" DEPENDS torch_cpu VERBATIM)\n'
    edit({"CMakeLists.txt": (site.folder / "pytorch/CMakeLists.txt").read_text() + wait})
    env = {**os.environ, **site.env, "PYTHONPATH": str(PROJECT / "src")}
    command = [*COMMAND, "build", "--session", CPU, "--until", "torch"]
    for number, code in ((signal.SIGINT, 130), (signal.SIGKILL, -9)):
        gate.with_suffix(".waiting").unlink(missing_ok=True)
        with subprocess.Popen(command, cwd=site.folder, env=env, stderr=subprocess.DEVNULL) as build:
            while not gate.with_suffix(".waiting").exists():
                assert build.poll() is None
                time.sleep(0.1)
            build.send_signal(number)
        assert build.returncode == code
        time.sleep(1)
        assert not [path for path in Path("/proc").glob("[0-9]*/cmdline") if _command_line(path) == "sleep 987"]
    gate.touch()
    site.build(CPU, "--until", "torch").ok()
    work = site.work(f"{CPU}-2.6.0")
    assert "Building CXX" not in (work / "logs/torch.log").read_text()


def _command_line(path):
    try:
        return path.read_text().replace("\0", " ").strip()
    except OSError:
        return ""


def test_tag_and_patch_leave_the_checkout_alone(site, cpu_build):
    write(site.folder, {"extra.patch": "--- /dev/null\n+++ b/torch/extra.py\n@@ -0,0 +1 @@\n+PATCHED = True\n"})
    before = snapshot(site.folder / "pytorch")
    outcome = site.build(
        CPU, "--tag", "1.5.0", "--profile", "lean", "--patch", "extra.patch", "--until", "sources"
    ).ok()
    assert "PyTorch 1.5.0+cpu.extra" in outcome.err and snapshot(site.folder / "pytorch") == before
    work = site.work(f"{CPU}-1.5.0-extra.lean")
    assert (work / "pytorch/torch/extra.py").exists() and (work / "vision/version.txt").read_text() == "0.6.0a0\n"
    index = (work / "pytorch.json").read_bytes()
    site.build(CPU, "--tag", "1.5.0", "--profile", "lean", "--patch", "extra.patch", "--until", "sources").ok()
    assert (work / "pytorch.json").read_bytes() == index
    site.build(CPU, "--tag", "1.5.0", "--profile", "lean", "--until", "sources").ok()
    assert not (site.work(f"{CPU}-1.5.0-lean") / "pytorch/torch/extra.py").exists()


def test_an_automatic_set_is_left_out_where_its_submodule_is_missing(tmp_path, github):
    site = Site(tmp_path, github)
    about = 'format = 1\nwhy = "Mends it."\nautomatic = [{{ gcc = ">=5" }}]\n[[patches]]\nfile = "fix.patch"\ndirectory = "{}"\n'
    for name in ("outer", "absent"):
        fix = "--- /dev/null\n+++ b/mended.h\n@@ -0,0 +1 @@\n+#define MENDED\n"
        write(tmp_path / "patches" / name, {"patchset.toml": about.format(f"third_party/{name}"), "fix.patch": fix})
    try:
        site.build(CPU, "--until", "sources").ok()
        assert [path.parent.name for path in site.last_work().glob("pytorch/third_party/*/mended.h")] == ["outer"]
    finally:
        site.remove_builds()


def test_env_compiles_an_extension(site, cuda_build, tmp_path):
    exports = site.run("env", "--session", CUDA, *CUDA_FLAGS).ok().out
    write(tmp_path, {"mine.cu": "#include <cublas_v2.h>\n__global__ void kernel() {}\n"})
    script = f'{exports}\n"$CUDA_HOME/bin/nvcc" -ccbin "$CXX" -dlink mine.cu && python -c "import torch; print(torch.version.cuda)"'
    assert run(["sh", "-ec", script], tmp_path).ok().out == "13.0\n"


def test_env_takes_a_results_folder_and_nvcc_finds_its_gcc_untold(site, cuda_build, tmp_path):
    exports = site.run("env", f"dist/{CUDA}/latest").ok().out
    own = run(["sh", "-ec", f'{exports}\n"$CXX" -dumpfullversion; echo "$VIRTUAL_ENV"']).ok().out.split()
    write(tmp_path, {"which.cu": "__GNUC__ __GNUC_MINOR__\n"})
    script = f'{exports}\nnvcc -E which.cu | tail -n 1; python -c "import torchvision"'
    assert run(["sh", "-ec", script], tmp_path).ok().out.split() == own[0].split(".")[:2]
    assert not any(Path(own[1]).is_relative_to(work) for work in site.work_folders())


# Faults, provoked with the real tools. These are caught before anything is compiled.


def fails_early(site, *flags):
    outcome = site.build(CUDA, *CUDA_FLAGS, "--until", "torch", *flags)
    assert outcome.code in (1, 3) and "Traceback" not in outcome.err, outcome.err
    return outcome


def cudnn_of_the_toolchain(site):
    folders = json.loads((site.folder / "dist" / CUDA / "latest/local.json").read_text())["library_folders"]
    return next(Path(folder) for folder in folders if Path(folder, "libcudnn.so").exists())


def test_a_library_in_front_of_the_toolkits(site, cuda_build, tmp_path):
    run(
        ["gcc", "-shared", "-x", "c", os.devnull, "-Wl,-soname,libcublasLt.so.13", "-o", tmp_path / "libcublasLt.so.13"]
    ).ok()
    flag = f"LDFLAGS=-Wl,-rpath,{tmp_path} -Wl,--no-as-needed {tmp_path}/libcublasLt.so.13"
    outcome = fails_early(site, "--set", flag)
    assert f"libcublasLt.so.13 comes from {tmp_path}" in outcome.err and "] torch" not in outcome.err


def test_a_cudnn_header_that_is_not_the_librarys(site, cuda_build, tmp_path):
    real = cudnn_of_the_toolchain(site)
    (tmp_path / "lib").symlink_to(real)
    headers = {
        path.name: re.sub(r"define CUDNN_\w*MINOR ", r"\g<0>5", path.read_text())
        for path in real.parent.glob("include/cudnn*.h")
    }
    write(tmp_path / "include", headers)
    outcome = fails_early(site, "--cudnn-home", tmp_path)
    assert "The cudnn header is version" in outcome.err and "] torch" not in outcome.err


def test_a_gcc_that_nvcc_rejects(site, cuda_build, tmp_path):
    outcome = fails_early(site, "--set", "TORCH_NVCC_FLAGS=-U__GNUC__ -D__GNUC__=99 -w")
    assert "[host-gcc-too-new-for-nvcc]" in outcome.err and "] torch" not in outcome.err


def test_cuda_dropped_in_silence(site, cuda_build):
    outcome = fails_early(site, "--set", "CMAKE_DISABLE_FIND_PACKAGE_CUDAToolkit=1")
    assert "USE_CUDA on, and CMake turned it off" in outcome.err and "Nothing was compiled" in outcome.err


def test_a_toolkit_that_is_none(site, cuda_build, hostile):
    outcome = fails_early(site, "--cuda-home", hostile["CUDA_HOME"])
    assert outcome.code == 3 and "wrapper script" in outcome.err and "] sources" not in outcome.err


# These cannot be known ahead, and are explained.


@pytest.mark.parametrize(
    ("kind", "files"),
    [
        ("missing-cstdint-new-gcc", {"csrc/dot.cpp": "constexpr uint8_t slot = 1;\n"}),
        ("werror-new-compiler", {"csrc/dot.cpp": '#pragma GCC diagnostic error "-Wunused-variable"\nvoid f() { int a; }\n'}),
        ("python-headers-missing", {"csrc/dot.cpp": "#include <Python.h>\n"}),
        ("binutils-too-old", {"csrc/dot.cpp": 'asm("vfutureop %zmm0");\n'}),
        ("stale-cmake-cache", {"CMakeLists.txt": "target_link_libraries(torch_cpu PRIVATE /gone/libnvrtc.so)"}),
        ("submodules-out-of-sync", {"CMakeLists.txt": "set_property(TARGET fbgemm_generic PROPERTY A B)"}),
        ("cmake-too-old", {"CMakeLists.txt": "cmake_minimum_required(VERSION 9.9)"}),
        ("missing-python-build-dependency", {"setup.py": "import astunparse"}),
        ("out-of-memory", {"CMakeLists.txt": 'set_property(TARGET torch_cpu PROPERTY CXX_COMPILER_LAUNCHER sh -c "ulimit -v 150000 && exec \\"$@\\"" -)',
                           "csrc/dot.cpp": "#include <regex>\n#include <future>\nstd::regex big(\"a\");\n"}),
    ],
)  # fmt: skip
def test_a_failure_is_explained(site, cpu_build, edit, kind, files):
    edit({name: (site.folder / "pytorch" / name).read_text() + text + "\n" for name, text in files.items()})
    outcome = site.build(CPU, "--until", "torch", "--jobs", "2")
    assert outcome.code == 1 and outcome.err.split("\n\n[")[1].startswith(f"{kind}]"), outcome.err
    assert ("going on with --jobs 1" in outcome.err) == (kind == "out-of-memory")
