"""The variables that a step sees. Nothing from outside gets in unless it is listed here."""

import os
import re
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from pathlib import Path

from torchsmith.core import files, versions
from torchsmith.host import gpus
from torchsmith.plan.model import Plan
from torchsmith.plan.settings import ADDED_FLAGS
from torchsmith.toolchain.cuda_home import CudaHome

_ALLOWED = re.compile(
    r"HOME|USER|LOGNAME|LANG|LC_\w+|TZ|TMPDIR|CUDA_VISIBLE_DEVICES|CUDA_DEVICE_ORDER|SLURM_\w+|"
    r"(?i:(https?|ftp|all|no)_proxy)|SSL_CERT_(FILE|DIR)|(REQUESTS|CURL)_CA_BUNDLE|GIT_SSL_CAINFO"
)
SYSTEM_PATH = "/usr/bin:/bin"
# PyTorch's build puts paths into flags and scripts without quoting them.
# It also reads LDFLAGS as a regular expression, in which ++ is an error.
ODD_IN_A_PATH = re.compile(r"[^\w/.+@~-]|\+\+")
_SEARCHED = re.compile(r"\w*FLAGS|CPATH|C(PLUS)?_INCLUDE_PATH|LIBRARY_PATH")
_OWN_CUDNN = {"CUDNN_LIBRARY", "CUDNN_LIB_DIR", "USE_STATIC_CUDNN"}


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
    def for_pip(self) -> dict[str, str]:
        return pip_compilers(self.prefix, self.cc, self.cxx)

    @property
    def folders(self) -> list[Path]:
        cuda = self.cuda
        return [self.prefix, *(filter(None, (cuda.path, cuda.extras, *cuda.library_folders)) if cuda else ())]

    @property
    def library_folders(self) -> list[Path]:
        """CUDA's come first, so that nothing can stand in front of them."""
        return [*(self.cuda.library_folders if self.cuda else ()), self.prefix / "lib"]


def pip_compilers(prefix: Path, cc: Path, cxx: Path) -> dict[str, str]:
    programs = {"CC": cc, "CXX": cxx, **{name.upper(): path for name, path in binutils(prefix, cc).items()}}
    flags = {"CFLAGS": f"-I{prefix}/include", "LDFLAGS": f"-L{prefix}/lib"}
    return {name: str(path) for name, path in programs.items()} | flags


def binutils(prefix: Path, cc: Path) -> dict[str, Path]:
    """Those of a managed compiler that builds call by name. A machine without compilers has none of its own."""
    names = ("ar", "ld") if cc.is_relative_to(prefix) else ()
    return {name: cc.with_name(cc.name.removesuffix("gcc") + name) for name in names}


def for_python_headers(plan: Plan, toolchain: Toolchain) -> dict[str, str]:
    """Up to 3.8, Python.h includes the toolchain's crypt.h, and torch's extension builder gives nvcc no CXXFLAGS."""
    return {"CPLUS_INCLUDE_PATH": str(toolchain.prefix / "include")} if versions.key(plan.python) < (3, 9) else {}


def cmake_answers(plan: Plan, toolchain: Toolchain) -> dict[str, str]:
    """For searches that look in the machine's own folders first, or that early releases cannot turn off."""
    cuda, features = toolchain.cuda, plan.features
    answers = {"CMAKE_DISABLE_FIND_PACKAGE_MAGMA": "ON"} if cuda and not features["magma"] else {}
    if cuda and cuda.cudnn and features["cudnn"] and not plan.variant.variables.keys() & _OWN_CUDNN:
        answers["CUDNN_LIBRARY_PATH"] = str(cuda.cudnn.lib / "libcudnn.so")
    return answers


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
    # For oneDNN's assembly GNU ld would ask for an executable stack, which glibc 2.41 refuses. mold never does.
    link_flags.append("-fuse-ld=mold" if (prefix / "bin/ld.mold").exists() else "-Wl,-z,noexecstack")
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
        # FindCUDA reads CUDA_BIN_PATH alone of these, and recent releases no longer set it from CUDA_HOME.
        roots = ("CUDA_HOME", "CUDA_BIN_PATH", "CUDA_TOOLKIT_ROOT_DIR", "CUDAToolkit_ROOT")
        variables |= dict.fromkeys(roots, cuda.path)
        variables |= dict.fromkeys(("CUDACXX", "CUDA_NVCC_EXECUTABLE"), cuda.nvcc)
        variables |= {"CUDAHOSTCXX": toolchain.cxx, "TORCH_CUDA_ARCH_LIST": plan.variables["TORCH_CUDA_ARCH_LIST"]}
    return {name: str(value) for name, value in variables.items()}


def blas_libraries(plan: Plan) -> list[str]:
    if not plan.features.get("mkl"):
        return ["-lopenblas"]
    return ["-lmkl_intel_lp64", "-lmkl_gnu_thread", "-lmkl_core", "-ldl"]


def for_build(plan: Plan, toolchain: Toolchain) -> dict[str, str]:
    """All that decides what a build produces."""
    # Left to itself, pkg-config offers the machine's libraries, and CMake prefers its MPI to the one that we name.
    variables: dict[str, object] = {"CMAKE_GENERATOR": "Ninja", "PKG_CONFIG_LIBDIR": toolchain.prefix / "lib/pkgconfig"}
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
    if plan.site.folders:
        # The system's own folders would put its glibc in front of the toolchain's, and the loader knows them anyway.
        folders = [path for path in plan.site.folders if not (path / "libc.so.6").exists()]
        # A site's libraries need the machine's glibc, which may be later than the one that is linked against.
        flags = [*(f"-L{path} -Wl,-rpath,{path}" for path in folders), "-Wl,--allow-shlib-undefined"]
        ours["LDFLAGS"] = " ".join([ours["LDFLAGS"], *flags])
    planned = filled(plan.variables, plan, toolchain)
    # Flags from --set or a patch set join ours, where any other variable replaces ours.
    joined = {name: f"{planned[name]} {ours[name]}" for name in ADDED_FLAGS if name in planned and name in ours}
    return ours | planned | joined


def filled(variables: Mapping[str, str], plan: Plan, toolchain: Toolchain) -> dict[str, str]:
    """Data files name the toolchain's paths as {prefix}, {site_packages} and {cxx}. Other braces are text."""
    site_packages = toolchain.venv / f"lib/python{plan.python}/site-packages"
    paths = {"{prefix}": toolchain.prefix, "{site_packages}": site_packages, "{cxx}": toolchain.cxx}
    pattern = re.compile("|".join(map(re.escape, paths)))
    return {name: pattern.sub(lambda found: str(paths[found[0]]), text) for name, text in variables.items()}


def identity(plan: Plan, toolchain: Toolchain) -> object:
    """The variables, and the identity of each tool and each of the user's files that may be replaced in place."""
    cuda = toolchain.cuda
    tools = [toolchain.cxx, *([cuda.nvcc] if cuda else [])]
    settings = {name: value for name, value in for_build(plan, toolchain).items() if name != "PYTORCH_BUILD_VERSION"}
    searched = " ".join(text for name, text in plan.variant.variables.items() if _SEARCHED.fullmatch(name))
    named = [Path(name) for name in re.findall(r"(?:^|[\s\"',:=@]|-[a-zA-Z]+)(/[^\s\"',:]+)", searched)]
    own_files = files.stamps(file for path in named for file in (path.rglob("*") if path.is_dir() else [path]))
    return settings, list(map(files.sha256, tools)), plan.host_compiler, cuda, toolchain.wheels, plan.cmake, own_files


def without_programs(names: Collection[str], folder: Path) -> str:
    """Fills a folder that stands for the system's programs, less these."""
    files.fresh_folder(folder)
    programs = {path.name: path for system in SYSTEM_PATH.split(":") for path in Path(system).glob("*")}
    for name in programs.keys() - names:
        (folder / name).symlink_to(programs[name])
    return str(folder)


def for_ccache(home: Path, work: Path) -> dict[str, str]:
    # Paths under the session's folder are hashed as relative ones, so all sessions and checkouts share results.
    return {
        "CCACHE_DIR": str(home / "ccache"),
        "CCACHE_BASEDIR": str(work),
        "CCACHE_NOHASHDIR": "1",
        "CCACHE_COMPILERCHECK": "content",
        "CCACHE_MAXSIZE": "25G",
        # They change no object. Only the full profile has them, which would share nothing with the lean one.
        "CCACHE_IGNOREOPTIONS": "-Wno-error=uninitialized -Wno-error=maybe-uninitialized",
    }
