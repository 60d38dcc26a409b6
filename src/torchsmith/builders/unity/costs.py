"""How long a compile step is expected to take. Only the proportions matter."""

import math
import re
from collections.abc import Mapping, Sequence, Sized
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from torchsmith.core import versions
from torchsmith.facts import catalog

_INCLUDED_SOURCE = re.compile(r'^#include "([^"]+\.(?:cpp|cc|cu))"', re.M)
_MOST_CODE = 1_000_000  # A larger file is a table.
_UNEVENNESS = 1.3
# (where, seconds for the headers, for each 10 kB of code, for each file). The first that matches counts.
# A few lines of a .cu file make a kernel for every type, so its size tells little.
_RATES = [
    (re.compile(pattern), (headers, code, kernels))
    for pattern, headers, code, kernels in (
        (r"/flash_attn/.*_sm80\.cu$", 10, 3, 150),
        (r"\.cu$", 10, 3, 24),
        (r"\.[cS]$", 0.3, 0.1, 0),
        (r"/mkl-dnn/.*_autogen", 4, 0.4, 0),
        (r"/mkl-dnn/", 4, 1.7, 0),
        (r"/third_party/|/c10/", 2, 0.6, 0),
        (r"/native/(quantized/cpu/kernels|cpu)/", 12, 5, 0),
        (r"/build/|/generated/", 20, 0.5, 0),
        (r"python|/init\.cpp$|_init\.cpp$", 20, 2.5, 0),
        (r"", 12, 1.5, 0),
    )
]


@dataclass(frozen=True)
class Costs:
    measured: Mapping[str, float]

    @classmethod
    def of(cls, release: str) -> "Costs":
        path = catalog.DATA / "costs" / f"{versions.series(release)}.txt"
        return cls(parse(path.read_text()) if path.exists() else {})

    def seconds(self, step: str, source: Path, tree: Path) -> float:
        return self.measured[step] if step in self.measured else estimate(_members(source), tree)

    def parts_for(self, step: str) -> int:
        """Into how many a group must be cut, for each to be quicker than the slowest file. Its files are unequal."""
        ratio = self.measured.get(step, 0) / self._slowest_files.get(".cu.o" in step, math.inf)
        return math.ceil(ratio * _UNEVENNESS) if ratio > 1 else 1

    @cached_property
    def _slowest_files(self) -> dict[bool, float]:
        """By whether nvcc compiles it: a CPU build has no such file, and a CUDA build is to cut its C++ alike."""
        files = sorted((seconds, step) for step, seconds in self.measured.items() if step.endswith(".o"))
        return {step.endswith(".cu.o"): seconds for seconds, step in files}


def step_name(output: str, members: Sized) -> str:
    """A group writes its first file's object, so its size tells its time from that of the file alone."""
    return f"{output} of {len(members)} files" if len(members) > 1 else output


def estimate(sources: Sequence[Path], tree: Path) -> float:
    """For one compiler run over these files."""
    members = [
        (f"/{path.relative_to(tree)}" if path.is_relative_to(tree) else str(path), _size(path)) for path in sources
    ]
    rates = [next(found for where, found in _RATES if where.search(name)) for name, _ in members]
    code = sum(rate * min(size, _MOST_CODE) / 10_000 for (_, rate, _), (_, size) in zip(rates, members, strict=True))
    return max(headers for headers, _, _ in rates) + code + sum(kernels for _, _, kernels in rates)


def _members(source: Path) -> list[Path]:
    """A combined file, or one of PyTorch's own forwarders, stands for the files that it includes."""
    names = _INCLUDED_SOURCE.findall(source.read_text(errors="replace")) if 0 < _size(source) < 20_000 else []
    return [(source.parent / name).resolve() for name in names] or [source.resolve()]


def _size(path: Path) -> int:
    return path.stat().st_size if path.is_file() else 0


def parse(text: str) -> dict[str, float]:
    rows = (line.split(maxsplit=1) for line in text.splitlines() if line.strip() and not line.startswith("#"))
    return {step: float(seconds) for seconds, step in rows}


def format_costs(seconds: Mapping[str, float]) -> str:
    return "# torchsmith step costs, format 1\n" + "".join(f"{seconds[name]:.1f} {name}\n" for name in sorted(seconds))
