"""Which of a release's checked groups still hold. No scan can prove two C++ files safe together.

A list of groups comes with the sums of the sources that it was checked on. A file that is not as it was then, or that
can include a header that is not, is compiled alone.
"""

import contextlib
import hashlib
import os
import re
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator
from pathlib import Path

from torchsmith.builders.unity.groups import Group, cut_evenly, parse_groups
from torchsmith.core import files
from torchsmith.core.errors import UsageError
from torchsmith.sources import mirror

_CODE = (".c", ".cc", ".cpp", ".cu", ".h", ".hpp", ".cuh", ".inc", ".inl", ".def", ".h.in")
# Any quoted file name counts, since a macro may hold it.
_FILE_NAME = re.compile(rb'[<"]([\w./+-]+\.[a-z]{1,3})[>"]')


def groups(
    checked: Path,
    tree: Path,
    touched: Collection[str],
    parts: int = 1,
    cut: Callable[[Group], list[Group]] = lambda group: [group],
) -> list[Group]:
    """`touched` is what git knows to be changed. It counts for the folders that the sums do not cover.

    `cut` sees each group whole, as it was timed. What is left of one that then loses a file is cut into `parts`.
    """
    if not checked.with_suffix(".sums").exists():
        raise UsageError(f"{checked} has no .sums beside it", "Make them with scripts/propose_groups.py.")
    listed = [part for whole in parse_groups(checked.read_text(encoding="utf-8-sig")) for part in cut(whole)]
    known = set(checked.with_suffix(".sums").read_text().split())
    changed = {name for name, digest in _sums(listed, tree, mirror.names(tree)).items() if digest not in known}
    changed.update(name for path in touched for name in ([path] if path.endswith(_CODE) else _code_under(tree, path)))
    unsafe = _includers(changed, tree) | {file for group in listed for file in group if file.startswith("third_party/")}
    rests = ((group, tuple(file for file in group if file not in unsafe)) for group in listed)
    return [part for group, rest in rests if rest for part in cut_evenly(rest, 1 if rest == group else parts)]


def write_sums(checked: Path, tree: Path, sources: Iterable[str]) -> None:
    listed = parse_groups(checked.read_text(encoding="utf-8-sig"))
    lines = ["# torchsmith sums of sources, format 1", *sorted(_sums(listed, tree, sources).values())]
    files.write_text(checked.with_suffix(".sums"), "\n".join(lines) + "\n")


def _sums(listed: list[Group], tree: Path, sources: Iterable[str]) -> dict[str, str]:
    """Of all code in the top folders that the groups come from. Submodules differ between mirrors, and stay out."""
    folders = {file.partition("/")[0] for group in listed for file in group} - {"third_party"}
    code = (name for name in sources if name.endswith(_CODE) and name.partition("/")[0] in folders)
    names = (name for name in code if os.path.isfile(tree / name))
    return {name: hashlib.sha256(os.fsencode(name) + (tree / name).read_bytes()).hexdigest()[:12] for name in names}


def _code_under(tree: Path, folder: str) -> Iterator[str]:
    with contextlib.suppress(FileNotFoundError, NotADirectoryError), os.scandir(f"{tree}/{folder}") as entries:
        for entry in entries:
            name = entry.name if folder == "." else f"{folder.rstrip('/')}/{entry.name}"
            if entry.is_dir(follow_symlinks=False):
                yield from _code_under(tree, name)
            elif name.endswith(_CODE) and entry.is_file():
                yield name


def _mentioned_files(tree: Path) -> dict[str, list[str]]:
    """By file. Reading all of PyTorch takes seconds, so what was read is kept beside the tree."""
    path = tree.with_name(f"{tree.name}-mentions.json")
    known, rows = files.read_json(path).get("files", {}), {}
    for name in _code_under(tree, "."):
        found = os.stat(f"{tree}/{name}")
        rows[name] = known.get(name, [None])
        if rows[name][0] != (stamp := [found.st_size, found.st_mtime_ns, found.st_ctime_ns]):
            mentioned = map(bytes.decode, _FILE_NAME.findall((tree / name).read_bytes()))
            rows[name] = [stamp, sorted({os.path.normpath(text).rpartition("../")[2] for text in mentioned})]
    read_anew = sum(row is not known.get(name) for name, row in rows.items())
    if read_anew > len(rows) // 100:  # A few are quicker read again than written.
        files.write_json(path, {"format": 1, "files": rows}, indent=None)
    return {name: tails for name, (_, tails) in rows.items()}


def _includers(changed: set[str], tree: Path) -> set[str]:
    """These files, and all that may include one. Search paths and #if are ignored, which errs towards more."""
    if not changed:
        return changed
    mentions: dict[str, dict[str, list[str]]] = defaultdict(lambda: defaultdict(list))
    namesakes = defaultdict(list)
    for name, tails in _mentioned_files(tree).items():
        namesakes[name.rpartition("/")[2]].append(name)
        for tail in tails:
            mentions[tail.rpartition("/")[2]][tail].append(name)

    def users_of(name: str) -> Iterator[str]:
        plain = os.path.basename(name).removesuffix(".in")
        is_template = name.endswith(".in") or "/templates/" in name
        for tail, users in mentions[plain].items():
            # A path that fits no file may reach this one through a link or a generated folder.
            fitting = [other for other in {name, *namesakes[plain]} if f"/{other}".endswith(f"/{tail}")]
            yield from users if is_template or name in fitting or not fitting else ()

    found, pending = set(changed), list(changed)
    while pending:
        new = set(users_of(pending.pop())) - found
        found |= new
        pending += new
    return found
