"""Rewrites the table of which releases have a Python module or name: `python scripts/refresh_python_names.py FOLDER`.

It reads only the Python files of the published wheels of torch, torchvision and torchaudio, and runs none of them.
FOLDER keeps what was read, for the next run.
"""

import re
import sys
import zipfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from refresh_owners import TABLE, Index, write_table  # It also puts src on the path.

from torchsmith.core import versions
from torchsmith.facts import catalog

# Of these, only the modules are listed: few packages import from them, and they hold most of the names.
PRIVATE = re.compile(
    r"torch\.(testing\._internal|_inductor\.\w+\.|_dynamo\.\w+\.|onnx\.(_internal\.\w+\.|symbolic_opset)|_vendor|_numpy"
    r"|_refs|_prims|_decomp|_meta_reg|ao\.\w+\.\w+\.|fx\.(passes|experimental)\.\w+\.|distributed\.\w+\.\w+\.\w+\.)"
)
DEFINED = re.compile(r"^(?:    )?(?:def|class) (\w+)(?:\((?!self\b|cls\b|\s+self\b)|[:\[])|^(\w+) *[:=]", re.M)
IMPORTED = re.compile(r"^ *from ([\w.]+) import (\([^)]*\)|(?:.*\\\n)*.*)", re.M)
EXPORTED = re.compile(r"^__all__ *\+?= *[\[(]([^\])]*)", re.M)
# torch/__init__.py copies these in a loop.
COPIED = {"torch": ["torch._C", "torch._C._VariableFunctions"]}


def read_modules(wheel: zipfile.ZipFile) -> dict[str, Any]:
    modules: dict[str, Any] = {}
    for member in sorted(wheel.infolist(), key=lambda member: member.header_offset):
        if not (found := re.fullmatch(r"(torch(?:vision|audio)?(?:/\w+)*?)(/__init__)?\.pyi?", member.filename)):
            continue
        name = found[1].replace("/", ".")
        module = modules.setdefault(name, {"names": [], "stars": []})
        text = "" if PRIVATE.match(name) else re.sub(r"#.*", "", wheel.read(member).decode(errors="replace"))
        module["names"] += [defined or assigned for defined, assigned in DEFINED.findall(text)]
        module["names"] += re.findall(r"""["'](\w+)["']""", " ".join(EXPORTED.findall(text)))
        for source, listed in IMPORTED.findall(text):
            if listed.strip() == "*":
                module["stars"].append(absolute(source, name if found[2] else name.rpartition(".")[0]))
            elif found[2] or name.count(".") < 2 or source.startswith(("typing", "collections")):
                module["names"] += re.findall(r"(\w+)\s*(?:[,)]|$)", listed)
    return modules


def absolute(source: str, package: str) -> str:
    rest = source.lstrip(".")
    if rest == source:
        return source
    return ".".join(filter(None, [package.rsplit(".", len(source) - len(rest) - 1)[0], rest]))


def names_in(module: str, modules: dict[str, Any], seen: frozenset[str] = frozenset()) -> set[str]:
    if module in seen or module not in modules:
        return set()
    sources = [*modules[module]["stars"], *COPIED.get(module, [])]
    copied = {name for source in sources for name in names_in(source, modules, seen | {module})}
    return {*modules[module]["names"], *(name for name in copied if not name.startswith("__"))}


def entries(modules: dict[str, Any]) -> Iterator[tuple[str, str]]:
    for module in modules:
        yield module, "-"
        yield from ((f"{module}.{name}", "-") for name in names_in(module, modules))


def releases(index: Index) -> Iterator[tuple[str, str, Iterator[tuple[str, str]]]]:
    for series in catalog.releases().series:
        major, minor = versions.key(series)[:2]
        vision, audio = (f"0.{minor + 1}", f"0.{minor}") if major == 1 else (f"0.{minor + 15}", series)
        for owner, version in (("torch", series), ("torchvision", vision), ("torchaudio", audio)):
            if modules := index.contents(owner, f"=={version}.*", is_needed=owner == "torch"):
                yield owner, version, entries(modules)


def main() -> None:
    if len(sys.argv) != 2:
        sys.exit(__doc__)
    folder = Path(sys.argv[1]) / "python"
    folder.mkdir(parents=True, exist_ok=True)
    write_table(TABLE.with_name("python-names.txt.xz"), releases(Index(folder, read_modules)))


if __name__ == "__main__":
    main()
