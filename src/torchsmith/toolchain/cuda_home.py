"""One complete CUDA_HOME, whichever provider the plan chose."""

import re
import tempfile
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from torchsmith.cache.workspace import Workspace
from torchsmith.core import archives, console, files, locks
from torchsmith.core.download import Remote
from torchsmith.core.errors import StepError
from torchsmith.core.process import Log
from torchsmith.facts import catalog
from torchsmith.host import libraries, toolkits
from torchsmith.host.libraries import Library
from torchsmith.plan.model import CudaPlan
from torchsmith.toolchain import conda

# What is CUDA's in a folder that it shares with the system, such as /usr/include.
_CUDA_HEADER = re.compile(
    r"cuda(?!\w*nn).*|cu(blas|fft|file|rand|solver|sparse|pti|Complex).*|cub|crt|thrust|cccl|nv|nv(?!me)\w+\.h|nvtx3|"
    r"(builtin_types|channel_descriptor|common_functions|library_types|mma|fatbinary\w*|generated_\w+_meta)\.h|"
    r"(device|driver|host|math|sm_\d+|surface|texture|vector)_\w+\.(h|hpp)|cooperative_groups(\.h)?"
)
_TOOLS = ("bin2c", "cudafe++", "cuobjdump", "fatbinary", "nvdisasm", "nvlink", "ptxas")
_STATIC_LIBRARY = re.compile(r"lib(cuda\w+|culibos|cu\w+_static\w*)\.a|stubs")
_NOT_THE_TOOLKIT = re.compile(r"nsight|sample|demo|doc|nvvp|driver|nvidia[-_]fs|integration|gdb", re.I)


@dataclass(frozen=True)
class CudaHome:
    path: Path
    nvcc: Path
    cudnn: Library | None
    nccl: Library | None
    extras: Path | None  # the conda-forge prefix, which may hold cuDNN, NCCL and MAGMA

    @property
    def library_folders(self) -> list[Path]:
        folders = [*libraries.library_folders(self.path), self.path / "extras/CUPTI/lib64"]
        folders += [library.lib for library in (self.cudnn, self.nccl) if library]
        return libraries.existing(folders + ([self.extras / "lib"] if self.extras else []))


def provide(plan: CudaPlan, machine: str, workspace: Workspace, log: Log) -> CudaHome:
    target = f"targets/{libraries.target_name(machine)}"
    extras = None
    if plan.packages:
        finish = _completer(target) if plan.provider == "conda-forge" else _name_licence
        extras = conda.install(plan.packages, workspace, finish)
    if plan.toolkit and _is_conda_environment(plan.toolkit.root):
        home = _gather(plan.toolkit, plan.toolkit.root, plan.toolkit.root / target, workspace)
    elif plan.toolkit and plan.toolkit.system:
        home = _gather(plan.toolkit, plan.toolkit.system, plan.toolkit.root, workspace)
    elif plan.toolkit:
        home = plan.toolkit.root
    elif plan.runfile:
        home = _from_runfile(plan.runfile, plan.version, workspace, log)
    else:
        assert extras
        home = extras / target
        _link_tools(home)
    return CudaHome(
        path=home,
        nvcc=(extras if extras and plan.provider == "conda-forge" else home) / "bin" / "nvcc",
        cudnn=_apart("cudnn", plan.cudnn, workspace) or (libraries.find("cudnn", extras) if extras else None),
        nccl=_apart("nccl", plan.nccl, workspace) or (libraries.find("nccl", extras) if extras else None),
        extras=extras,
    )


def _is_conda_environment(prefix: Path) -> bool:
    return (prefix / "conda-meta").is_dir()


def _apart(name: str, library: Library | None, workspace: Workspace) -> Library | None:
    """Links one out of the system's folders or a conda environment's, whose other libraries would come before ours."""
    if library is None:
        return None
    if library.include != toolkits.SYSTEM / "include" and not _is_conda_environment(library.include.parent):
        return library
    links = {f"include/{path.name}": path for path in library.include.glob(f"{name}*")}
    links |= {f"lib/{path.name}": path for path in library.lib.glob(f"lib{name}*")}
    home = workspace.toolchains / f"{name}-linked-{files.fingerprint(links, library.version)[:12]}"
    with locks.made_once(home) as needed:
        for link, path in links.items() if needed else ():
            files.symlink(home / link, path)
    return Library(home / "include", home / "lib", library.version)


def _name_licence(folder: Path) -> None:
    console.say(f"  {folder.name} is NVIDIA's software, and using it accepts {catalog.cuda().licence}")


def _completer(target: str) -> Callable[[Path], None]:
    def complete(prefix: Path) -> None:
        files.symlink(prefix / target / "lib64", "lib")  # Extensions link against it.
        for library in (prefix / target / "lib").glob("libcupti.so.??"):  # A wheel holds no links.
            files.symlink(library.with_name("libcupti.so"), library.name)
        _name_licence(prefix)

    return complete


def _link_tools(home: Path) -> None:
    """Extensions call CUDA_HOME's own nvcc, which looks for its parts beside the name that it was called by.

    This runs every time, for the toolchains that an earlier torchsmith installed with fewer links.
    """
    for name in ("nvcc.profile", "crt", *_TOOLS):
        if not (link := home / "bin" / name).exists() and (home.parents[1] / "bin" / name).exists():
            files.symlink(link, f"../../../bin/{name}")


def _gather(toolkit: toolkits.Toolkit, shared: Path, own: Path, workspace: Workspace) -> Path:
    """Links a toolkit into one folder: all under `own`, and of the prefix that it shares, only what is CUDA's."""
    links = {f"bin/{name}": shared / "bin" / name for name in _TOOLS if (shared / "bin" / name).exists()}
    for folder in libraries.include_folders(shared):
        links |= {f"include/{path.name}": path for path in folder.iterdir() if _CUDA_HEADER.fullmatch(path.name)}
    for folder in libraries.library_folders(shared):
        wanted = (path for path in folder.iterdir() if _is_toolkit_library(path.name))
        links |= {f"lib64/{path.name}": path for path in wanted}
    whole = {"include": libraries.include_folders(own), "lib64": libraries.library_folders(own), "bin": [own / "bin"]}
    for name, folders in whole.items():
        links |= {f"{name}/{path.name}": path for folder in folders for path in folder.glob("*")}
    named = ("bin/nvcc", "bin/nvcc.profile", "bin/crt", "nvvm", "libdevice", "extras")
    links |= {name: toolkit.root / name for name in named if (toolkit.root / name).exists()}
    if "libdevice" in links and "nvvm" not in links:  # CMake knows it by NVIDIA's own name alone.
        links["nvvm/libdevice"] = links.pop("libdevice")
    # Debian keeps a gcc and g++ of its choosing here; the session has its own.
    links = {name: path for name, path in links.items() if name not in ("bin/gcc", "bin/g++")}
    profile = links.pop("bin/nvcc.profile").read_text()

    label = f"cuda{(toolkit.version or '').replace('.', '')}-linked"
    home = workspace.toolchains / f"{label}-{files.fingerprint(links)[:12]}"
    with locks.made_once(home) as needed:
        if needed:
            for name, path in links.items():
                files.symlink(home / name, path)
            # The system's folders are in no path of a managed GCC, and must stay out.
            profile = re.sub(r"^(INCLUDES|LIBRARIES)\b.*", "", profile, flags=re.M)
            own_paths = (
                "PATH += $(_HERE_):\n"
                'INCLUDES += "-I$(_HERE_)/../include"\n'
                'LIBRARIES =+ "-L$(_HERE_)/../lib64/stubs" "-L$(_HERE_)/../lib64"\n'
            )
            files.write_text(home / "bin/nvcc.profile", f"{profile}\n{own_paths}")
    return home


def _is_toolkit_library(name: str) -> bool:
    separate = name.startswith(("libcudnn", "libnccl", "libmagma"))
    return not separate and bool(libraries.CUDA_LIBRARY.fullmatch(name) or _STATIC_LIBRARY.fullmatch(name))


def runfile_home(runfile: Remote, version: str, workspace: Workspace) -> Path:
    return workspace.toolchains / f"cuda{version.replace('.', '')}-{runfile.sha256[:12]}"


def mirrored(runfile: Remote, workspace: Workspace) -> Remote:
    mirror = workspace.settings.mirrors.nvidia
    return (
        Remote(f"{mirror.rstrip('/')}/{runfile.url.split('/compute/cuda/')[1]}", runfile.sha256) if mirror else runfile
    )


def _from_runfile(runfile: Remote, version: str, workspace: Workspace, log: Log) -> Path:
    """Unpacks NVIDIA's installer without running it: it would write to /tmp and /usr, and offer a driver."""
    home = runfile_home(runfile, version, workspace)
    with locks.made_once(home) as needed:
        if not needed:
            return home
        way_out = f"Pass a whole CUDA {version} with --cuda-home, or name a mirror as `nvidia` under [mirrors]."
        installer = workspace.downloads.fetch(mirrored(runfile, workspace), way_out)
        _name_licence(home)
        with tempfile.TemporaryDirectory(dir=home.parent) as scratch:

            def unpack(archive: Path, name: str) -> Path:
                command: list[str | Path] = ["sh", archive, "--noexec", "--nox11", "--target", Path(scratch, name)]
                log.run(command, env={"PATH": "/usr/bin:/bin", "LANG": "C", "TMPDIR": scratch})
                return Path(scratch, name)

            top = unpack(installer, "outer")
            # Up to 10.0 the toolkit is a second installer; later it is one folder for each component.
            components = [unpack(inner, "inner") for inner in top.glob("run_files/cuda-linux*.run")]
            components += [
                path for path in top.glob("builds/*/") if path.is_dir() and not _NOT_THE_TOOLKIT.search(path.name)
            ]
            for component in sorted(components, key=lambda path: (not (path / "bin/nvcc").exists(), path)):
                archives.merge(component, home)
        found = toolkits.examine(home)
        if found.kind != "complete" or found.version != version:
            raise StepError(f"{installer.name} unpacked to {found}", way_out)
    return home
