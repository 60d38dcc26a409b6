"""A session's own copy of a source tree. PyTorch's build writes into its sources, so it never runs in pytorch/."""

import filecmp
import os
import shutil
import tempfile
from collections.abc import Sequence
from pathlib import Path
from stat import S_ISDIR

from torchsmith import files
from torchsmith.sources import overlay
from torchsmith.sources.git import Repo
from torchsmith.sources.patchfile import Change


def update(source: Repo, mirror: Path, changes: Sequence[Change] = ()) -> str:
    """Copies what changed, edits included, with the patches on top. Returns a fingerprint of the result.

    A file is only written when its content differs, and then gets the present time, which is all that ninja reads.
    """
    index_path = mirror.with_name(f"{mirror.name}.json")
    known: dict[str, list[object]] = files.read_json(index_path).get("files", {}) if mirror.exists() else {}
    _identify(source, mirror)
    with tempfile.TemporaryDirectory() as scratch:
        overlay.try_on_copies(source.path, changes, Path(scratch))
        origins = dict.fromkeys(source.working_files(), str(source.path))
        origins.update({name: scratch for change in changes for name in change.paths})
        present = {name: stat for name, folder in origins.items() if (stat := _stat(f"{folder}/{name}"))}
        for name in known.keys() - present.keys():
            if not (mirror / name).is_dir() or (mirror / name).is_symlink():
                files.remove(mirror / name)
        if present.keys() - known.keys():
            # Noted ahead of the copy, so that a killed run leaves no file that a later one would not remove.
            files.write_json(index_path, {"format": 1, "files": {name: known.get(name, []) for name in present}})
        index: dict[str, list[object]] = {}
        for name, stat in present.items():
            signature = [stat.st_mode, stat.st_size, stat.st_mtime_ns, stat.st_ctime_ns]
            entry, copy = known.get(name, []), _stat(f"{mirror}/{name}")
            same_source, same_copy = entry[:4] == signature, bool(entry and copy and copy.st_mtime_ns == entry[-1])
            if not (same_source and same_copy):
                _copy(Path(origins[name], name), mirror / name)
                now = (mirror / name).lstat().st_mtime_ns
                # A build may rewrite a file as it was, as PyTorch's does with LICENSE. That is no change.
                only_touched = same_source and copy is not None and copy.st_mtime_ns == now
                unchanged = only_touched or (same_copy and now == entry[-1])
                entry = [*signature, entry[4] if unchanged else now, now]
            index[name] = entry
    if index != known:
        files.write_json(index_path, {"format": 1, "files": index})
    return files.fingerprint({name: (entry[0], entry[4]) for name, entry in index.items()}, source.commit_of())


def _stat(path: str) -> os.stat_result | None:
    try:
        found = os.lstat(path)
    except (FileNotFoundError, NotADirectoryError):
        return None
    return None if S_ISDIR(found.st_mode) else found


def _copy(source: Path, copy: Path) -> None:
    if source.is_symlink():
        if not (copy.is_symlink() and copy.readlink() == source.readlink()):
            files.remove(copy)
            files.symlink(copy, source.readlink())
        return
    if copy.is_symlink() or not copy.is_file() or not _same_content(source, copy):
        files.remove(copy)
        copy.parent.mkdir(parents=True, exist_ok=True)
        shutil.copyfile(source, copy)
    shutil.copymode(source, copy)


def _same_content(one: Path, other: Path) -> bool:
    filecmp.clear_cache()
    return filecmp.cmp(one, other, shallow=False)


def _identify(source: Repo, mirror: Path) -> None:
    """Makes the mirror a repository at the source's commit, which PyTorch records as torch.version.git_version."""
    Repo(mirror).create()
    files.write_text(mirror / ".git/objects/info/alternates", f"{source.git_dir / 'objects'}\n")
    files.write_text(mirror / ".git/HEAD", f"{source.commit_of()}\n")
