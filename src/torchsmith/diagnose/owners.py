"""Who owns a header, a name, a symbol or a library, and which releases have it.

The tables are written by scripts/refresh_owners.py and scripts/refresh_python_names.py. Under `[OWNER] VERSIONS…`,
each line is `ENTRY LIBRARY FIRST LAST`.
"""

import functools
import lzma
import re
from collections.abc import Sequence
from dataclasses import dataclass, replace

from torchsmith.core.versions import key
from torchsmith.diagnose import rules, symbols

_SECTION = re.compile(r"^\[(\w+)\] (.*)", re.M)
_COMPILED, _PYTHON = "owners.txt.xz", "python-names.txt.xz"
_FIRST_WITH_STUBS = "1.7"


@dataclass(frozen=True)
class Span:
    owner: str
    library: str
    first: str
    last: str
    read: tuple[str, ...]  # the owner's releases that the table was made from
    is_exact: bool = True  # or only a function of that name, with other arguments

    def age(self, releases: Sequence[str]) -> str:
        """As seen from one of these releases: present, removed, added, or changed where it is not clear which."""
        oldest, newest = self.first == self.read[0], self.last == self.read[-1]
        early = [not oldest and key(release)[:2] < key(self.first) for release in releases or self.read]
        late = [not newest and key(release)[:2] > key(self.last) for release in releases or self.read]
        if not self.is_exact or (any(early) and any(late)):
            return "changed"
        return "added" if any(early) else "removed" if any(late) else "present"

    def __str__(self) -> str:
        owner = "PyTorch" if self.owner == "torch" else self.owner
        what = "it" if self.is_exact else "a function of that name, with other arguments,"
        if self.first == self.last:
            return f"Of the published wheels of {owner}, those of {self.first} have {what.rstrip(',')}."
        return f"The published wheels of {owner} have {what} from {self.first} to {self.last}."


@functools.cache
def _sections(file: str = _COMPILED) -> list[tuple[str, tuple[str, ...], str]]:
    _, *parts = _SECTION.split(lzma.decompress((rules.FOLDER / file).read_bytes()).decode())
    return [(parts[at], tuple(parts[at + 1].split()), parts[at + 2]) for at in range(0, len(parts), 3)]


@functools.cache
def span_of(entry: str, file: str = _COMPILED) -> Span | None:
    """For a header, an identifier or a symbol, exactly as given."""
    for owner, read, table in _sections(file):
        if entry and " " not in entry and (at := table.find(f"\n{entry} ")) >= 0:
            _, library, first, last = table[at + 1 : table.index("\n", at + 1)].split()
            return Span(owner, library.strip("-"), first, last, read)
    return None


def span_of_python_name(name: str) -> Span | None:
    """For a module of torch, torchvision or torchaudio, or a name in one, with all its dots."""
    span = span_of(name, _PYTHON) if name.startswith("torch") else None
    if span and span.owner == "torch" and key(span.first) <= key(_FIRST_WITH_STUBS):
        # Earlier wheels do not list what their compiled part defines, so a name may be older than it seems.
        is_compiled = name.rpartition(".")[0] in ("torch", "torch._C")
        return replace(span, first=span.read[0]) if is_compiled or span.last != span.read[-1] else span
    return span


@functools.cache
def span_of_symbol(symbol: str) -> Span | None:
    name = symbols.qualified_name(symbol)
    if (exact := span_of(symbol)) or "::" not in name:
        return exact
    owner, read, table = _sections()[0]
    found = re.findall(rf"{re.escape(symbols.mangled_name(name))}\D\w* (\S+) (\S+) (\S+)", table)
    if not found:
        return None
    first, last = min((row[1] for row in found), key=key), max((row[2] for row in found), key=key)
    # A linker's spelling cannot be compared by its arguments.
    return Span(owner, found[-1][0], first, last, read, is_exact=not symbol.startswith("_Z"))


def abi_of_result(symbol: str) -> str:
    """The old ABI leaves no mark on a function that only returns a string, but the new one's twin has a tag."""
    name = symbols.mangled_name(symbols.qualified_name(symbol))
    return "0" if name in symbol and span_of(symbol.replace(name, f"{name}B5cxx11", 1)) else ""


def family_of(name: str, among: str) -> str:
    """`among` is names, headers, libraries or modules."""
    families = rules.general().families.items()
    return next((owner for owner, item in families if (form := getattr(item, among)) and re.match(form, name)), "")
