"""Where things are: the user's folder, the shared cache, and the data that ships with torchsmith."""

import os
from dataclasses import dataclass
from pathlib import Path

import platformdirs

from torchsmith import settings
from torchsmith.download import Downloads

_PACKAGE = Path(__file__).resolve().parent
# An installed wheel carries patches/, requirements/ and tests/gpu inside the package.
SHIPPED = _PACKAGE / "bundled" if (_PACKAGE / "bundled").is_dir() else _PACKAGE.parents[1]


@dataclass(frozen=True)
class Workspace:
    root: Path
    home: Path
    settings: settings.Settings
    offline: bool = False

    @classmethod
    def at(cls, root: Path) -> "Workspace":
        home = os.environ.get("TORCHSMITH_HOME") or platformdirs.user_cache_dir("torchsmith")
        found = settings.load(root)
        return cls(root.resolve(), Path(home).expanduser().resolve(), found, found.defaults.offline)

    @property
    def downloads(self) -> Downloads:
        return Downloads(self.home / "downloads", self.offline)

    @property
    def toolchains(self) -> Path:
        return self.home / "toolchains"

    @property
    def dist(self) -> Path:
        return self.root / "dist"

    @property
    def patch_folders(self) -> list[Path]:
        return list(dict.fromkeys([SHIPPED / "patches", self.root / "patches"]))

    @property
    def suite(self) -> Path:
        own = self.settings.verify.suite
        return self.root / own if own else SHIPPED / "tests" / "gpu"
