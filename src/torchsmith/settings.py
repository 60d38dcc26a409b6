"""torchsmith.toml, and the mirrors that this machine is already set up to use."""

import os
import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path

from torchsmith import tables
from torchsmith.errors import RefusedError
from torchsmith.options import Options

FILE_NAME = "torchsmith.toml"


@dataclass(frozen=True)
class Mirrors:
    pytorch: str = "https://github.com/pytorch/pytorch.git"
    vision: str = "https://github.com/pytorch/vision.git"
    conda: str | None = None
    debian: str | None = None
    nvidia: str | None = None

    def conda_channel(self) -> str:
        """The URL of conda-forge, or its bare name where rattler's default will do."""
        alias = os.environ.get("CONDA_CHANNEL_ALIAS") or _condarc_alias()
        return (self.conda or (f"{alias.rstrip('/')}/conda-forge" if alias else "conda-forge")).rstrip("/")

    def debian_archive(self, apt: Path = Path("/etc/apt")) -> str:
        if mirror := self.debian or _apt_mirror(apt):
            return mirror.rstrip("/")
        raise RefusedError(
            "the archive recipe needs a Debian mirror, and this machine's apt sources name none",
            f'Add `debian = "URL"` (the folder that holds pool/) under [mirrors] in {FILE_NAME}.',
        )


@dataclass(frozen=True)
class OwnSession(Options):
    base: str = ""


@dataclass(frozen=True)
class Verify:
    suite: str | None = None


@dataclass(frozen=True)
class Settings:
    defaults: Options = field(default_factory=Options)
    mirrors: Mirrors = field(default_factory=Mirrors)
    sessions: Mapping[str, OwnSession] = field(default_factory=dict)
    verify: Verify = field(default_factory=Verify)


def load(folder: Path) -> Settings:
    path = folder / FILE_NAME
    return tables.load(Settings, path) if path.exists() else Settings()


def _readable(*paths: Path) -> str:
    return "\n".join(p.read_text(errors="replace") for p in paths if p.is_file() and os.access(p, os.R_OK))


def _condarc_alias() -> str | None:
    text = _readable(
        Path(os.environ.get("CONDARC", "")),
        Path.home() / ".condarc",
        Path.home() / ".mambarc",
        Path("/etc/conda/.condarc"),
    )
    found = re.search(r"""^channel_alias:\s*["']?([^\s"']+)""", text, re.M)
    return found[1] if found else None


def _apt_mirror(apt: Path) -> str | None:
    lists = [
        apt / "sources.list",
        *sorted(apt.glob("sources.list.d/*.sources")),
        *sorted(apt.glob("sources.list.d/*.list")),
    ]
    lists.sort(key=lambda path: path.stem not in ("sources", "debian"))
    found = re.search(r"^\s*(?:deb(?:-src)?|URIs:)\s.*?(https?://\S+/debian)/?(?:\s|$)", _readable(*lists), re.M)
    return found[1] if found else None
