"""Makes a wheel independent of the toolchain that built it.

The toolchain's libraries are copied in. NVIDIA's stay outside, and are looked for in torch/lib/cuda, a folder of
links that `invoke install` makes, and then in NVIDIA's wheels.
Search paths are written as DT_RPATH, which wins over LD_LIBRARY_PATH.
"""

import os
import re
import shutil
import sys
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

from torchsmith.core import archives, elf, files, process
from torchsmith.core.errors import StepError
from torchsmith.core.process import Log
from torchsmith.facts.projects import TORCH
from torchsmith.host import libraries
from torchsmith.results import cmake_files, nvidia_wheels

REVISION = 2  # Raising it has finished builds packed again.
_EARLIEST_ZIP_DATE = "315532800"
_TORCH_LIBRARIES = "torch/lib"
CUDA_LINKS = "torch/lib/cuda"
# Under each library's name, a link to its whole folder: it may look beside itself for the rest.
SITE_LINKS = "torch/lib/site"
# A process must hold one copy of these, so they keep their names. The others get names that nothing else uses.
_ONE_PER_PROCESS = re.compile(r"lib(stdc\+\+|gcc_s|gomp)\.so\.\d+")
# Opened by name at run time, where no NEEDED entry shows them.
_OPENED_BY_CUDNN = re.compile(r"libcudnn_\w+\.so\.\d+")
# nvcc names its temporary files for its process, which no two builds share.
_NVCC_PROCESS = re.compile(rb"tmpxft_[0-9a-f]{8}")


@dataclass
class Repairer:
    """Leaves each wheel unpacked under `site`."""

    site: Path
    search: Sequence[Path]
    patchelf: Path
    log: Log
    cuda: str | None
    outside: Sequence[Path]  # a site's folders
    external: set[str] = field(default_factory=set)
    bundled: set[str] = field(default_factory=set)
    cuda_libraries: dict[str, nvidia_wheels.Holder | None] = field(default_factory=dict)
    linkages: list[elf.Linkage] = field(default_factory=list)
    _torch: dict[str, Path] = field(default_factory=dict)

    @property
    def cuda_requirements(self) -> tuple[str, ...]:
        """None at all, unless wheels hold every library."""
        holders = list(filter(None, self.cuda_libraries.values()))
        is_whole = len(holders) == len(self.cuda_libraries)
        return tuple(sorted({holder.requirement for holder in holders})) if is_whole else ()

    def root_of(self, name: str) -> Path:
        return self.site / name

    def repair(self, name: str, wheel: Path, destination: Path) -> Path:
        """torch must come first. The others use what it holds, but nothing of each other's: each can be left out."""
        root = files.fresh_folder(self.root_of(name))
        archives.unpack(wheel, root)
        for aside in list(root.glob("*.data/p*lib")):  # Both land in site-packages, where search paths are reckoned.
            shutil.copytree(aside, root, dirs_exist_ok=True)
            files.remove(aside)
        pending = [path for path in sorted(root.rglob("*")) if elf.is_elf(path)]
        for stub in (path for path in pending if elf.DRIVER_LIBRARY.fullmatch(path.name)):
            raise StepError(f"{wheel.name} holds {stub.name}, which must come from the driver")
        # Each library that can be had, by the name that it is asked for, with its place in site-packages.
        held = self._torch | {path.name: path.relative_to(root) for path in pending}
        own_folder = root / (_TORCH_LIBRARIES if name == TORCH else f"{name.replace('-', '_')}.libs")
        while pending:
            pending += self._fix(pending.pop(), root, own_folder, held)
        if name == TORCH:
            self._torch = held
            self._preload_cuda(root)
            cmake_files.mend(root)
        # torch's unwinder knows only the segments listed before that table. patchelf sorts them by address, and
        # mold puts the table ahead of the code, which would leave memory snapshots and errors without C++ frames.
        for path in filter(elf.is_elf, root.rglob("*")):
            elf.list_unwind_table_last(path)
        return pack(root, destination)

    def _fix(self, path: Path, root: Path, own_folder: Path, held: dict[str, Path]) -> list[Path]:
        """Returns the libraries that it copied in, which need the same treatment."""
        elf.rename_symbols(path, _NVCC_PROCESS, b"tmpxft_00000000")
        linkage = elf.linkage(path)
        self.linkages.append(linkage)
        copied, renames, homes = [], [], {own_folder, root / _TORCH_LIBRARIES, root / CUDA_LINKS}
        for needed in linkage.needed:
            name = os.path.basename(needed)
            if libraries.CUDA_LIBRARY.fullmatch(name):
                self._note_cuda(name)
            elif name in held or elf.is_provided(name):
                pass
            elif libraries.holder(name, self.outside) and not libraries.holder(name, self.search):
                self.external.add(name)
                homes.add(root / SITE_LINKS / name)
            else:
                copied.append(self._bundle(name, own_folder, path))
                held[name] = copied[-1].relative_to(root)
            if name in held:
                homes.add(root / held[name].parent)
            if (final := held[name].name if name in held else name) != needed:
                renames += ["--replace-needed", needed, final]
        if renames:
            self.log.run([self.patchelf, *renames, path])
        if linkage.needed:
            folders = [folder for folder in linkage.search_path if folder.startswith("$ORIGIN")]
            folders += [f"$ORIGIN/{os.path.relpath(home, path.parent)}".removesuffix("/.") for home in sorted(homes)]
            self.log.run([self.patchelf, "--force-rpath", "--set-rpath", ":".join(dict.fromkeys(folders)), path])
        return copied

    def _bundle(self, name: str, folder: Path, user: Path) -> Path:
        source = libraries.holder(name, self.search)
        if source is None:
            raise StepError(
                f"{user.name} links {name}, which is not part of the toolchain, so the wheel would not travel",
                "Turn its feature off with --set USE_...=0, or name its folder with --external-lib.",
            )
        stem, _, rest = name.partition(".so")
        unique = name if _ONE_PER_PROCESS.fullmatch(name) else f"{stem}-{files.sha256(source / name)[:8]}.so{rest}"
        folder.mkdir(exist_ok=True)
        copy = Path(shutil.copyfile(source / name, folder / unique))
        if unique != name:
            self.log.run([self.patchelf, "--set-soname", unique, copy])
        self.bundled.add(name)
        return copy

    def _note_cuda(self, name: str) -> None:
        if name in self.cuda_libraries:
            return
        folder = libraries.holder(name, self.search)
        if folder is None:
            raise StepError(f"the wheel links {name}, which is not in the planned CUDA toolkit")
        self.cuda_libraries[name] = nvidia_wheels.holder_of(folder / name, self.cuda or "0")
        further = list(elf.linkage(folder / name).needed)
        if name.startswith("libcudnn.so"):
            further += [path.name for path in folder.iterdir() if _OPENED_BY_CUDNN.fullmatch(path.name)]
        for other in filter(libraries.CUDA_LIBRARY.fullmatch, further):
            self._note_cuda(other)

    def _preload_cuda(self, root: Path) -> None:
        """NVIDIA's libraries look for each other in LD_LIBRARY_PATH first. Loaded up front, ours win."""
        if not self.cuda_libraries:
            return
        first_loaded = next(root.glob("torch/lib/libtorch_global_deps.so"), None) or next(root.glob("torch/_C*.so"))
        linkage = elf.linkage(first_loaded)
        # conda-forge's NCCL would otherwise bring in the machine's libstdc++, which may be too old for it.
        runtime = {name for name in self.bundled if name.startswith("libstdc++")}
        missing = sorted({*self.cuda_libraries, *runtime} - set(linkage.needed))
        if missing:
            self.log.run([self.patchelf, *(word for name in missing for word in ("--add-needed", name)), first_loaded])
        wheels = sorted({root / holder.folder for holder in self.cuda_libraries.values() if holder})
        folders = [*linkage.search_path, *(f"$ORIGIN/{os.path.relpath(path, first_loaded.parent)}" for path in wheels)]
        self.log.run([self.patchelf, "--force-rpath", "--set-rpath", ":".join(folders), first_loaded])


def pack(root: Path, destination: Path) -> Path:
    """Equal files give equal bytes, whenever and under whatever umask they were written."""
    for path in root.rglob("*"):
        path.chmod(0o755 if path.stat().st_mode & 0o100 else 0o644)
    packed = files.fresh_folder(root.with_name(".packed"))
    command: list[str | Path] = [sys.executable, "-m", "wheel", "pack", "--dest-dir", packed, root]
    process.capture(command, env={**os.environ, "SOURCE_DATE_EPOCH": _EARLIEST_ZIP_DATE})
    return Path(shutil.move(next(packed.iterdir()), destination))
