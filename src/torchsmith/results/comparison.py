"""Names what differs between two results folders."""

import tempfile
import zipfile
from collections.abc import Iterator, Mapping
from dataclasses import asdict, dataclass
from pathlib import Path

from torchsmith.config.options import shaping
from torchsmith.core import elf
from torchsmith.results.manifest import Results


@dataclass(frozen=True)
class Comparison:
    equal: tuple[str, ...]
    different: Mapping[str, tuple[str, ...]]  # each file, with how it differs
    causes: tuple[str, ...]  # what differed between the two builds


def compare(old: Results, new: Results) -> Comparison:
    before, after = ({**item.manifest.wheels, **item.manifest.archives} for item in (old, new))
    names = sorted(before | after)
    equal = tuple(name for name in names if before.get(name) == after.get(name))
    different = {name: tuple(_in_archive(old.folder / name, new.folder / name)) for name in names if name not in equal}
    return Comparison(equal, different, tuple(_causes(old, new)) if different else ())


def _in_archive(old: Path, new: Path) -> Iterator[str]:
    if not (old.exists() and new.exists()):
        yield f"only the {'original' if old.exists() else 'rebuild'} has it"
        return
    with zipfile.ZipFile(old) as first, zipfile.ZipFile(new) as second:
        before, after = (
            {entry.filename: (entry.CRC, entry.file_size, entry.external_attr) for entry in archive.infolist()}
            for archive in (first, second)
        )
        # RECORD holds the others' hashes.
        names = [name for name in sorted(before | after) if before.get(name) != after.get(name)]
        for name in [name for name in names if not name.endswith(".dist-info/RECORD")] or names:
            if name in before and name in after:
                yield name + _sections(name, first, second)
            else:
                yield f"{name}: only in the {'original' if name in before else 'rebuild'}"
        if not names:
            yield "the files are equal, and were packed differently"


def _sections(name: str, first: zipfile.ZipFile, second: zipfile.ZipFile) -> str:
    with tempfile.TemporaryDirectory() as scratch:
        paths = [Path(archive.extract(name, f"{scratch}/{index}")) for index, archive in enumerate((first, second))]
        if not all(map(elf.is_elf, paths)):
            return ""
        before, after = map(elf.section_sums, paths)
    changed = [section for section in before | after if before.get(section) != after.get(section)]
    return ": " + (", ".join(changed) or "only its headers")


def _causes(old: Results, new: Results) -> Iterator[str]:
    def facts(results: Results) -> dict[str, object]:
        manifest = results.manifest
        tools = asdict(manifest.toolchain)
        return {
            **tools.pop("locks"),
            **tools,
            **shaping(manifest.settings),
            "torchsmith": manifest.torchsmith and (manifest.torchsmith.commit or manifest.torchsmith.version),
            "combined files": manifest.unity,
            # Libraries are laid out around their search paths, and PyTorch records its compiler's flags.
            "the toolchain's path": results.hints.python and results.hints.python.removesuffix("/bin/python"),
        }

    before, after = facts(old), facts(new)
    for name in before | after:
        if before.get(name) != after.get(name):
            yield f"{name} was {before.get(name) or 'not there'}, and is {after.get(name) or 'not there'}"
