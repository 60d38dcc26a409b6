"""Toolkits other than CUDA 13.0: from runfiles, from a distribution, and from conda-forge."""

import hashlib
import io
import re
import sys
import tarfile
from dataclasses import replace
from pathlib import Path

import pytest

from support import debian_cuda
from support.planning import machine, request
from support.repositories import PROJECT, write
from support.running import KEPT_HOME, Site, run
from torchsmith.cache import parts
from torchsmith.cache.workspace import Workspace
from torchsmith.config.settings import Mirrors, Settings
from torchsmith.core import elf, files, locks, pip
from torchsmith.core.download import Remote
from torchsmith.core.errors import StepError
from torchsmith.core.process import Log
from torchsmith.core.versions import key
from torchsmith.facts import patchsets
from torchsmith.facts.catalog import Part
from torchsmith.host import toolkits
from torchsmith.plan.model import CudaPlan, Packages
from torchsmith.plan.planner import make_plan
from torchsmith.sources import overlay
from torchsmith.steps.order import curated_plans
from torchsmith.toolchain import conda, cuda_home, environment, provision, python

TORCH_1_9 = Part(
    "0164673908e6b291ace592d382eba3e258b3bad009b8078cad8f3b9e00d8f23e",
    {"torch/include": "include"},
    wheel="torch-1.9.0-cp37-cp37m-manylinux1_x86_64.whl",
)
PUBLISHED_1_5 = {
    "torch-1.5.0-cp37-cp37m-manylinux1_x86_64.whl": "865d4bec21542647e0822e8b753e05d67eee874974a3937273f710edd99a7516",
    "torchvision-0.6.0-cp37-cp37m-manylinux1_x86_64.whl": "6eb4e0d7dc61030447b98d412162f222a95d848b3b0e484a81282c057af6dd25",
}
VERSIONS = """#include <cstdio>
extern "C" int cublasGetProperty(int, int*), cudnnGetVersion(), cudnnGetCudartVersion();
int main() {
  int major, minor;
  cublasGetProperty(0, &major), cublasGetProperty(1, &minor);
  std::printf("cuBLAS %d.%d, cuDNN %d for CUDA %d\\n", major, minor, cudnnGetVersion() / 1000, cudnnGetCudartVersion());
}
"""
USES_CUB = """#include <thrust/sort.h>
#include <ATen/cuda/cub.cuh>
namespace at { namespace native {
void count(const int* in, int* out, int n) { CUB_WRAPPER(cub::DeviceReduce::Sum, in, out, n); }
}}
"""
USES_THRUST = """#include <thrust/device_ptr.h>
#include <thrust/unique.h>
long count(thrust::device_ptr<int> keys, thrust::device_ptr<int> values) {
  thrust::pair<decltype(keys), decltype(values)> ends = thrust::unique_by_key(keys, keys + 9, values);
  return thrust::distance(keys, ends.first);
}
"""


def runfile(contents):
    """A stand-in for NVIDIA's self-extracting installer, which fails if it is asked to install."""
    payload = io.BytesIO()
    with tarfile.open(fileobj=payload, mode="w:gz") as tar:
        for name, data in contents.items():
            info = tarfile.TarInfo(name)
            info.size, info.mode = len(data), 0o755
            tar.addfile(info, io.BytesIO(data))
    script = b'test "$1 $3" = "--noexec --target" && mkdir "$4" && tail -n +3 "$0" | tar -xzf - -C "$4"\nexit\n'
    return script + payload.getvalue()


def toolkit_files(version):
    names = [*(f"include/{name}" for name in toolkits.HEADERS), *(f"lib64/{name}" for name in toolkits.LIBRARIES)]
    return {
        **dict.fromkeys([*names, "bin/nvcc.profile"], b""),
        "bin/nvcc": f"#!/bin/sh\necho release {version}\n".encode(),
    }


def components(contents):
    return {
        f"builds/{'cublas' if 'cublas' in name else 'cuda-toolkit'}/{name}": data for name, data in contents.items()
    }


@pytest.mark.parametrize(
    ("version", "contents", "whole"),
    [
        ("10.2", components(toolkit_files("10.2")), True),
        ("9.2", {"run_files/cuda-linux.9.2.148.run": runfile(toolkit_files("9.2"))}, True),
        ("10.2", components(toolkit_files("10.1")), False),
    ],
    ids=["components", "nested", "another-version"],
)
def test_a_runfile_is_unpacked_without_its_driver(server, tmp_path, capsys, version, contents, whole):
    data = runfile({**contents, "builds/NVIDIA-Linux-x86_64-440.run": b"", "builds/cuda-samples/a.cu": b""})
    write(server.root, {"x/cuda.run": data})
    remote = Remote("https://nvidia.invalid/compute/cuda/x/cuda.run", hashlib.sha256(data).hexdigest())
    workspace = Workspace(tmp_path, tmp_path / "home", Settings(mirrors=Mirrors(nvidia=server.url)))
    arguments = (CudaPlan(version, "runfile", (), runfile=remote), "x86_64", workspace, Log(tmp_path / "log"))
    if whole:
        assert {path.name for path in cuda_home.provide(*arguments).path.iterdir()} == {
            ".complete",
            "bin",
            "include",
            "lib64",
        }
        assert "eula" in capsys.readouterr().err
    else:
        with pytest.raises(StepError, match=r"unpacked to CUDA 10\.1"):
            cuda_home.provide(*arguments)


@pytest.mark.slow
def test_the_cub_clash_of_1_9_with_debians_nvcc_11_8(tmp_path):
    workspace = Workspace(PROJECT, KEPT_HOME, Settings())
    kept = KEPT_HOME / "headers-1.9"
    with locks.made_once(kept) as needed:
        if needed:
            parts.place([TORCH_1_9], kept, workspace)

    found = toolkits.examine(debian_cuda.toolkit())
    assert (found.kind, found.version, found.system) == ("complete", "11.8", found.root.parents[1])
    plan = CudaPlan("11.8", "machine", (), toolkit=found)
    nvcc = cuda_home.provide(plan, "x86_64", replace(workspace, home=tmp_path), Log(tmp_path / "log")).nvcc
    gcc = conda.install(Packages("test", "x86_64", "2.17", ("gxx_impl_linux-64=8", "sysroot_linux-64=2.17")), workspace)
    write(tmp_path, {"uses_cub.cu": USES_CUB})
    tree = tmp_path / "aten/src"
    write(tree, {"ATen/cuda/cub.cuh": (kept / "include/ATen/cuda/cub.cuh").read_text()})
    command = [
        nvcc,
        "-ccbin",
        gcc / "bin/x86_64-conda-linux-gnu-g++",
        "-std=c++14",
        "--expt-relaxed-constexpr",
        "-c",
        "uses_cub.cu",
    ]

    clash = run([*command, f"-I{kept}/include"], tmp_path)
    diagnosis = run(
        [sys.executable, "-m", "torchsmith", "diagnose", "-", "--json"], tmp_path, stdin=clash.err + clash.out
    )
    assert clash.code != 0 and diagnosis.json["findings"][0]["id"] == "cub-thrust-namespace"

    patch_set = patchsets.load(PROJECT / "patches/cub-namespace")
    (tmp_path / "patched").mkdir()
    overlay.try_on_copies(tmp_path, overlay.changes_of(patch_set, "1.9.0", workspace.downloads), tmp_path / "patched")
    flags = [patch_set.about.variables["TORCH_NVCC_FLAGS"], "-Ipatched/aten/src", f"-I{kept}/include"]
    run([*command, *flags], tmp_path).ok()
    assert b"at_cuda_detail" in (tmp_path / "uses_cub.o").read_bytes()


@pytest.mark.slow
def test_thrust_of_cuda_13_2_gets_the_headers_that_the_sparse_kernels_leave_out(tmp_path):
    specs = ("cuda-version=13.2", "cuda-nvcc-impl", "cuda-cccl", "cuda-cudart-dev")
    toolkit = conda.install(Packages("test", "x86_64", "2.28", specs), Workspace(PROJECT, KEPT_HOME, Settings()))
    write(tmp_path, {"sparse.cu": USES_THRUST})
    command = [toolkit / "bin/nvcc", "-std=c++17", "-ptx", "sparse.cu"]
    assert 'has no member "pair"' in run(command, tmp_path).err
    plan = make_plan(request("build-cuda132-gcc13", "2.9.1"), machine("H100"))
    run([*command, *plan.variables["TORCH_NVCC_FLAGS"].split()], tmp_path).ok()


@pytest.mark.slow
@pytest.mark.parametrize(
    ("session", "version"),
    [("build-cuda118-gcc11", "11.8"), ("build-cuda124-gcc12", "12.4"), ("build-cuda128-gcc12", "12.8")],
)
def test_the_miniature_builds_with_each_real_nvcc(tmp_path, github, hostile, session, version):
    site = Site(tmp_path, github)
    where = ("--cuda-home", debian_cuda.toolkit()) if version == "11.8" else ()
    site.build(session, "--profile", "lean", "--arch", "7.0;9.0", *where, **hostile).ok()
    manifest = site.manifest(session)
    assert (manifest["toolchain"]["cuda"], manifest["verification"]["passed"]) == (version, 2)
    assert f"libcublas.so.{version[:2]}" in manifest["cuda_libraries"] and manifest["architectures"] == ["7.0", "9.0"]
    site.remove_builds()


@pytest.mark.slow
def test_the_miniature_builds_with_the_toolkit_of_a_conda_environment(tmp_path, github):
    session, site = "build-cuda130-gcc12", Site(tmp_path, github)
    packages = make_plan(request(session, "2.6.0", profile="lean", fetch_cuda=True), machine("H100")).cuda.packages
    theirs = conda.install(replace(packages, label="users-own"), Workspace(PROJECT, KEPT_HOME, Settings()))
    write(theirs, dict.fromkeys(("lib/libopenblas.so", "include/png.h", "bin/mpicc"), "would break the build"))
    before = sorted(theirs.rglob("*"))
    flags = ("--profile", "lean", "--arch", "9.0", "--cuda-home", theirs)
    site.build(session, *flags).ok()
    assert {"libcublas.so.13", "libcudnn.so.9"} <= set(site.manifest(session)["cuda_libraries"])
    write(tmp_path, {"mine.cu": "#include <cublas_v2.h>\n__global__ void kernel() {}\n"})
    exports = site.run("env", "--session", session, *flags).ok().out
    run(["sh", "-ec", f'{exports}\n"$CUDA_HOME/bin/nvcc" -ccbin "$CXX" -dlink mine.cu'], tmp_path).ok()
    assert str(theirs) not in exports and sorted(theirs.rglob("*")) == before
    site.remove_builds()


def runfile_with_the_libraries_of_10_2(workspace, served):
    """NVIDIA's own libraries, as conda-forge passes them on. No nvcc 10.2 and none of its headers are to be had."""
    source = conda.install(Packages("test", "x86_64", "2.17", ("cudatoolkit=10.2",)), workspace) / "lib"
    contents = {name: data for name, data in toolkit_files("10.2").items() if not name.startswith("lib64/")}
    for name in (*toolkits.LIBRARIES, "libcublasLt.so"):
        contents |= {f"lib64/{path.name}": path for path in source.glob(f"{name}*")}
    with served.open("wb") as file:
        file.write(b'mkdir "$4" && tail -n +3 "$0" | tar -xf - -C "$4"\nexit\n')
        with tarfile.open(fileobj=file, mode="w|", bufsize=1 << 20) as tar:
            for name, data in components(contents).items():
                if isinstance(data, Path):
                    tar.add(data, name)
                else:
                    info = tarfile.TarInfo(name)
                    info.size, info.mode = len(data), 0o755
                    tar.addfile(info, io.BytesIO(data))
    return Remote(f"https://nvidia.invalid/compute/cuda/{served.name}", files.sha256(served))


@pytest.fixture
def toolchain_of_1_5(tmp_path, server):
    workspace = Workspace(PROJECT, KEPT_HOME, Settings(mirrors=Mirrors(nvidia=server.url)))
    plan = next(plan for plan in curated_plans() if plan.session == "build-cuda102-gcc8")
    assert plan.cuda.provider == "runfile"
    stand_in = runfile_with_the_libraries_of_10_2(workspace, server.root / plan.cuda.runfile.name)
    plan = replace(plan, cuda=replace(plan.cuda, runfile=stand_in))
    toolchain = provision.provide(plan, tmp_path / "venv", workspace, Log(tmp_path / "log"))
    yield plan, toolchain
    files.remove(toolchain.cuda.path)
    files.remove(workspace.downloads.path(stand_in.name, stand_in.sha256).parent)


@pytest.mark.slow
def test_the_toolchain_of_1_5_and_the_suite_on_its_published_wheels(tmp_path, toolchain_of_1_5):
    (plan, toolchain), workspace, log = (
        toolchain_of_1_5,
        Workspace(PROJECT, KEPT_HOME, Settings()),
        Log(tmp_path / "log"),
    )
    for name in ("libcudart.so*", "libcublas.so*"):
        copies = {
            path.resolve()
            for root in (toolchain.cuda.path, toolchain.cuda.extras, toolchain.prefix)
            for path in root.rglob(name)
        }
        assert [path.parent for path in copies] == [toolchain.cuda.path / "lib64"]

    env = environment.inherited() | environment.compilers(plan, toolchain)
    write(tmp_path, {"versions.cpp": VERSIONS})
    probe = f"$CXX $CXXFLAGS -fopenmp -I{toolchain.prefix}/include/python3.7m {PROJECT}/src/torchsmith/steps/probes/host.cpp"
    blas = " ".join(environment.blas_libraries(plan))
    log.run(["sh", "-ec", f"{probe} -o host $LDFLAGS {blas} -lpng -ljpeg; ./host"], env=env, cwd=tmp_path)
    log.run(
        ["sh", "-ec", "$CXX $CXXFLAGS versions.cpp -o versions $LDFLAGS -lcudart -lcublas -lcudnn"],
        env=env,
        cwd=tmp_path,
    )
    assert run([tmp_path / "versions"]).ok().out == "cuBLAS 10.2, cuDNN 7 for CUDA 10020\n"
    assert run([toolchain.cxx, "-dumpversion"]).out.startswith("8.")
    assert run([toolchain.python, "--version"]).out.startswith("Python 3.7.")
    assert key(elf.newest_version([elf.linkage(tmp_path / name) for name in ("host", "versions")], "GLIBC")) <= (2, 17)

    wheels = [pip.fetch_wheel(workspace.downloads, name, sha256) for name, sha256 in PUBLISHED_1_5.items()]
    python.install_offline(toolchain.python, ["--no-deps", *wheels], env, log)
    suite = run(
        [toolchain.python, "-I", "-m", "pytest", "-p", "no:cacheprovider", PROJECT / "tests/gpu"],
        tmp_path,
        {"TORCHSMITH_DEVICES": "cpu"},
    )
    assert int(re.search(r"(\d+) passed", suite.ok().out)[1]) > 40
