"""What a shared library or program asks of the dynamic loader, and what it offers."""

import re
import zlib
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from torchsmith.core import versions

GLIBC_LIBRARY = re.compile(r"(lib(c|m|mvec|dl|rt|pthread|util|resolv|anl)\.so|ld-linux[\w-]*\.so|ld64\.so)\.\d+")
# These belong to the driver. A toolkit's stubs of them are for linking only.
DRIVER_LIBRARY = re.compile(r"lib(cuda|nvidia-[\w-]+|nvcuvid)\.so.*")


@dataclass(frozen=True)
class Linkage:
    needed: tuple[str, ...]
    search_path: tuple[str, ...]
    needed_versions: frozenset[str]


def is_provided(name: str) -> bool:
    """Whether every machine that can run a build has this library."""
    return bool(GLIBC_LIBRARY.fullmatch(name) or DRIVER_LIBRARY.fullmatch(name))


def is_elf(path: Path) -> bool:
    if path.is_symlink() or not path.is_file():
        return False
    with path.open("rb") as file:
        return file.read(4) == b"\x7fELF"


def linkage(path: Path) -> Linkage:
    tags: list[Any] = []
    needed_versions: set[str] = set()
    with path.open("rb") as stream:
        file = _open(stream)
        for section in file.iter_sections("SHT_DYNAMIC"):
            tags += section.iter_tags()
        for section in file.iter_sections("SHT_GNU_verneed"):
            needed_versions.update(entry.name for _, entries in section.iter_versions() for entry in entries)

    def values(name: str) -> list[str]:
        return [getattr(tag, name) for tag in tags if tag.entry.d_tag == f"DT_{name.upper()}"]

    folders = ":".join(values("runpath") or values("rpath")).split(":")
    return Linkage(
        needed=tuple(values("needed")),
        search_path=tuple(folder for folder in folders if folder),
        needed_versions=frozenset(needed_versions),
    )


def rename_symbols(path: Path, pattern: re.Pattern[bytes], replacement: bytes) -> None:
    """In the table that only debuggers read. The replacement is as long as every match."""
    with path.open("r+b") as stream:
        if table := _open(stream).get_section_by_name(".strtab"):
            renamed, count = pattern.subn(replacement, table.data())
            if count:
                stream.seek(table["sh_offset"])
                stream.write(renamed)


def list_unwind_table_last(path: Path) -> None:
    """Among the program headers, whose order the loader does not mind."""
    with path.open("r+b") as stream:
        file = _open(stream)
        is_table = [segment["p_type"] == "PT_GNU_EH_FRAME" for segment in file.iter_segments()]
        stream.seek(file["e_phoff"])
        headers = [(last, stream.read(file["e_phentsize"])) for last in is_table]
        stream.seek(file["e_phoff"])
        stream.writelines(header for _, header in sorted(headers, key=lambda entry: entry[0]))


def section_sums(path: Path) -> dict[str, int]:
    with path.open("rb") as stream:
        sections = (section for section in _open(stream).iter_sections() if section["sh_type"] != "SHT_NOBITS")
        return {section.name: zlib.crc32(section.data()) for section in sections}


def newest_version(linkages: Iterable[Linkage], family: str) -> str | None:
    """The highest symbol version needed from a family such as GLIBC or GLIBCXX."""
    names = {name for item in linkages for name in item.needed_versions}
    found = [name.removeprefix(family + "_") for name in names if re.fullmatch(rf"{family}_[\d.]+", name)]
    return max(found, key=versions.key, default=None)


def _open(stream: Any) -> Any:
    from elftools.elf.elffile import ELFFile

    return ELFFile(stream)
