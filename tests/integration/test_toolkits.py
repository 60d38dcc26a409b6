"""Toolkits before CUDA 12, which do not come from conda-forge."""

import hashlib
import io
import re
import subprocess
import sys
import tarfile
from dataclasses import replace

import pytest

from support.repositories import PROJECT, write
from support.running import KEPT_HOME, run
from torchsmith import elf, files, parts, pip
from torchsmith.build.request import curated_plans
from torchsmith.download import Remote
from torchsmith.errors import StepError
from torchsmith.facts import patchsets
from torchsmith.facts.catalog import Part
from torchsmith.host import toolkits
from torchsmith.plan.model import CudaPlan, Packages
from torchsmith.process import Log
from torchsmith.settings import Mirrors, Settings
from torchsmith.sources import overlay
from torchsmith.toolchain import conda, cuda_home, environment, provision, python
from torchsmith.versions import key
from torchsmith.workspace import Workspace

NVCC_11_8 = {
    "non-free/n/nvidia-cuda-toolkit/nvidia-cuda-toolkit_11.8.89~11.8.0-5~deb12u1_amd64.deb": "d1156026e704fe0368b6295db06224ed00a727966fb13454f34e3f3102db0457",
    "non-free/n/nvidia-cuda-toolkit/nvidia-cuda-dev_11.8.89~11.8.0-5~deb12u1_amd64.deb": "dc63bf2fb94aaaf903e9bad0c35f631266077d016b34329ec7af456bd7fed5ec",
    "main/c/cub/libcub-dev_1.17.2-2_all.deb": "4a45bb1201d1cb96606574a3175d7bbed8a18f502e5ec679a0684835b74239a0",
    "main/libc/libcudacxx/libcu++-dev_1.8.1-2_all.deb": "76b27664a8b8c67b660c23056fe838080a8c6bf8725154805676f12d672b31c0",
    "main/libt/libthrust/libthrust-dev_1.17.2-2_all.deb": "6dfec6791b9e7de6fa556555c9295ccab79efbf02793f78330c818cd84c260ff",
}
TORCH_1_9 = Part(
    "0164673908e6b291ace592d382eba3e258b3bad009b8078cad8f3b9e00d8f23e",
    {"torch/include": "include"},
    wheel="torch-1.9.0-cp37-cp37m-manylinux1_x86_64.whl",
)
PUBLISHED_1_5 = {
    "torch-1.5.0-cp37-cp37m-manylinux1_x86_64.whl": "865d4bec21542647e0822e8b753e05d67eee874974a3937273f710edd99a7516",
    "torchvision-0.6.0-cp37-cp37m-manylinux1_x86_64.whl": "6eb4e0d7dc61030447b98d412162f222a95d848b3b0e484a81282c057af6dd25",
}
USES_CUB = """#include <thrust/sort.h>
#include <ATen/cuda/cub.cuh>
namespace at { namespace native {
void count(const int* in, int* out, int n) { CUB_WRAPPER(cub::DeviceReduce::Sum, in, out, n); }
}}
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
    kept = KEPT_HOME / "cub-clash"
    with files.made_once(kept) as needed:
        if needed:
            pool = f"{workspace.settings.mirrors.debian_archive()}/pool/"
            for package in workspace.downloads.fetch_all([Remote(pool + name, sha) for name, sha in NVCC_11_8.items()]):
                unpack_up_to_the_static_libraries(package, kept)
            parts.place([TORCH_1_9], kept, workspace)

    # The packages expect to lie at the root of the file system.
    profile = (kept / "etc/nvcc.profile").read_text().replace("/usr/", f"{kept}/usr/")
    files.write_text(kept / "usr/lib/nvidia-cuda-toolkit/bin/nvcc.profile", profile)
    found = toolkits.examine(kept / "usr/lib/nvidia-cuda-toolkit")
    assert (found.version, found.system) == ("11.8", kept / "usr")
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


def unpack_up_to_the_static_libraries(package, destination):
    """They come last, and are gigabytes that no test needs."""
    with subprocess.Popen(
        ["dpkg-deb", "--fsys-tarfile", package], stdout=subprocess.PIPE, stderr=subprocess.DEVNULL
    ) as tool:
        with tarfile.open(fileobj=tool.stdout, mode="r|") as tar:
            for member in tar:
                if member.name.endswith("_static.a"):
                    break
                tar.extract(member, destination, filter="tar")
        tool.kill()


@pytest.mark.slow
def test_the_toolchain_of_1_5_and_the_suite_on_its_published_wheels(tmp_path):
    workspace, log = Workspace(PROJECT, KEPT_HOME, Settings()), Log(tmp_path / "log")
    plan = next(plan for plan in curated_plans() if plan.session == "build-cuda102-gcc8")
    toolchain = provision.provide(
        replace(plan, cuda=replace(plan.cuda, toolkit=toolkits.Toolkit(tmp_path, "complete"))), tmp_path, workspace, log
    )
    assert toolchain.cuda.cudnn.version.startswith("7.")
    assert not [*toolchain.cuda.extras.rglob("libcudart*"), *toolchain.prefix.rglob("libcudart*")]

    env = environment.inherited() | environment.compilers(plan, toolchain)
    probe = f"$CXX $CXXFLAGS -fopenmp -I{toolchain.prefix}/include/python3.7m {PROJECT}/src/torchsmith/build/probes/host.cpp"
    log.run(["sh", "-ec", f"{probe} -o host $LDFLAGS -lopenblas -lpng -ljpeg; ./host"], env=env, cwd=tmp_path)
    assert run([toolchain.cxx, "-dumpversion"]).out.startswith("8.")
    assert key(elf.newest_version([elf.linkage(tmp_path / "host")], "GLIBC")) <= (2, 17)

    wheels = [pip.fetch_wheel(workspace.downloads, name, sha256) for name, sha256 in PUBLISHED_1_5.items()]
    python.install_offline(toolchain.python, ["--no-deps", *wheels], env, log)
    suite = run(
        [toolchain.python, "-I", "-m", "pytest", "-p", "no:cacheprovider", PROJECT / "tests/gpu"],
        tmp_path,
        {"TORCHSMITH_DEVICES": "cpu"},
    )
    assert int(re.search(r"(\d+) passed", suite.ok().out)[1]) > 40
