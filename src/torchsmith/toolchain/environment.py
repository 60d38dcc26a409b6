"""The variables that a step sees. Nothing from outside gets in unless it is listed here."""

import os
import re
from dataclasses import dataclass
from pathlib import Path

from torchsmith.host import gpus
from torchsmith.plan.model import Plan
from torchsmith.toolchain.cuda_home import CudaHome

_ALLOWED = re.compile(
    r"HOME|USER|LOGNAME|LANG|LC_\w+|TZ|TMPDIR|CUDA_VISIBLE_DEVICES|CUDA_DEVICE_ORDER|SLURM_\w+|"
    r"(?i:(https?|ftp|all|no)_proxy)|SSL_CERT_(FILE|DIR)|(REQUESTS|CURL)_CA_BUNDLE|GIT_SSL_CAINFO"
)
SYSTEM_PATH = "/usr/bin:/bin"
# PyTorch's build puts paths into flags and scripts without quoting them.
ODD_IN_A_PATH = re.compile(r"[^\w/.+@~-]")
_FLAGS = ("CFLAGS", "CXXFLAGS", "LDFLAGS")


@dataclass(frozen=True)
class Toolchain:
    prefix: Path
    cc: Path
    cxx: Path
    cuda: CudaHome | None
    venv: Path
    wheels: Path
    locks: tuple[Path, ...]

    @property
    def python(self) -> Path:
        return self.venv / "bin" / "python"

    @property
    def library_folders(self) -> list[Path]:
        """CUDA's come first, so that nothing can stand in front of them."""
        return [*(self.cuda.library_folders if self.cuda else ()), self.prefix / "lib"]


def inherited() -> dict[str, str]:
    variables = {name: value for name, value in os.environ.items() if _ALLOWED.fullmatch(name)}
    if driver := gpus.driver_folders():
        variables["LD_LIBRARY_PATH"] = ":".join(map(str, driver))
    return {**variables, "PATH": SYSTEM_PATH, "PYTHONNOUSERSITE": "1", "PYTHONUNBUFFERED": "1"}


def compilers(plan: Plan, toolchain: Toolchain) -> dict[str, str]:
    """What it takes to compile anything with this toolchain, a user's own extension included."""
    prefix, cuda = toolchain.prefix, toolchain.cuda
    folders = [toolchain.venv / "bin", prefix / "bin", *([cuda.nvcc.parent] if cuda else [])]
    link_flags = [f"-L{path} -Wl,-rpath,{path} -Wl,-rpath-link,{path}" for path in toolchain.library_folders]
    if (prefix / "bin/ld.mold").exists():
        link_flags.append("-fuse-ld=mold")
    variables: dict[str, object] = {
        "PATH": ":".join([*map(str, folders), SYSTEM_PATH]),
        "VIRTUAL_ENV": toolchain.venv,
        "CC": toolchain.cc,
        "CXX": toolchain.cxx,
        "CFLAGS": f"-isystem {prefix}/include",
        "CXXFLAGS": f"-isystem {prefix}/include",
        "LDFLAGS": " ".join(link_flags),
        # conda's Python would link extensions with its own old linker, from compiler_compat/.
        "LDSHARED": f"{toolchain.cc} -shared",
        "LDCXXSHARED": f"{toolchain.cxx} -shared",
        "CMAKE_PREFIX_PATH": prefix,
    }
    if cuda:
        variables |= dict.fromkeys(("CUDA_HOME", "CUDA_TOOLKIT_ROOT_DIR", "CUDAToolkit_ROOT"), cuda.path)
        variables |= dict.fromkeys(("CUDACXX", "CUDA_NVCC_EXECUTABLE"), cuda.nvcc)
        variables |= {"CUDAHOSTCXX": toolchain.cxx, "TORCH_CUDA_ARCH_LIST": plan.variables["TORCH_CUDA_ARCH_LIST"]}
    return {name: str(value) for name, value in variables.items()}


def blas_libraries(plan: Plan) -> list[str]:
    if not plan.features.get("mkl"):
        return ["-lopenblas"]
    return ["-lmkl_intel_lp64", "-lmkl_gnu_thread", "-lmkl_core", "-ldl"]


def for_build(plan: Plan, toolchain: Toolchain) -> dict[str, str]:
    """All that decides what a build produces."""
    variables: dict[str, object] = {"CMAKE_GENERATOR": "Ninja"}
    variables["INTEL_MKL_DIR" if plan.features.get("mkl") else "OpenBLAS_HOME"] = toolchain.prefix
    variables |= {f"CMAKE_{language}_COMPILER_LAUNCHER": "ccache" for language in ("C", "CXX", "CUDA")}
    cuda, features = toolchain.cuda, plan.features
    if cuda and cuda.cudnn and features["cudnn"]:
        variables |= {"CUDNN_INCLUDE_DIR": cuda.cudnn.include, "CUDNN_LIBRARY": cuda.cudnn.lib}
    if cuda and cuda.nccl and features["nccl"]:
        variables |= {"NCCL_INCLUDE_DIR": cuda.nccl.include, "NCCL_LIB_DIR": cuda.nccl.lib}
    if cuda and features["magma"]:
        variables["MAGMA_HOME"] = cuda.extras
    ours = compilers(plan, toolchain) | {name: str(value) for name, value in variables.items()}
    # Flags from --set or a patch set join ours, where any other variable replaces ours.
    joined = {name: f"{plan.variables[name]} {ours[name]}" for name in _FLAGS if name in plan.variables}
    return ours | dict(plan.variables) | joined


def for_ccache(home: Path, work: Path) -> dict[str, str]:
    # Paths under the session's folder are hashed as relative ones, so all sessions and checkouts share results.
    return {
        "CCACHE_DIR": str(home / "ccache"),
        "CCACHE_BASEDIR": str(work),
        "CCACHE_NOHASHDIR": "1",
        "CCACHE_COMPILERCHECK": "content",
        "CCACHE_MAXSIZE": "25G",
    }
