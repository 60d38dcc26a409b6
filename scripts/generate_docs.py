"""`nox -s docs`: writes the pages that follow from data. With --check, only says which are out of date."""

import json
import sys
from collections.abc import Iterable, Sequence
from pathlib import Path

import tomli

ROOT = Path(__file__).resolve().parents[1]
sys.path.insert(0, str(ROOT / "src"))

from troubleshooting_page import troubleshooting

from torchsmith.config.options import Options
from torchsmith.facts import catalog
from torchsmith.plan import alternatives
from torchsmith.plan import session as sessions

EVIDENCE = ROOT / "docs" / "evidence"
ROUTES = {"git": "git", "recipe": "archive recipe", "archive": "source archive"}
NOTICE = "<!-- Written by `nox -s docs` from {}. Edit those, not this page. -->"


def table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> str:
    lines = [header, ["---"] * len(header), *rows]
    return "\n".join("| " + " | ".join(map(str, cells)) + " |" for cells in lines)


def proof(file: str, note: str) -> list[object]:
    manifest = json.loads((EVIDENCE / file).read_text())
    checked, toolchain, sources = manifest["verification"], manifest["toolchain"], manifest["sources"]["pytorch"]
    if not checked["ok"]:
        sys.exit(f"docs/evidence/{file} is of a build whose tests failed")
    level = "**run on a GPU**" if manifest["gpu_verified"] else "**built**"
    place = f"{checked['gpu']} (driver {checked['driver']})" if manifest["gpu_verified"] else "the CPU"
    facts = [
        f"GCC {toolchain['gcc']}, Python {toolchain['python']}, {manifest['settings']['BLAS']}",
        *([f"cuDNN {toolchain['cudnn']}, for {';'.join(manifest['architectures'])}"] if toolchain["cuda"] else []),
        f"needs glibc {manifest['glibc']}",
        f"{checked['passed']} tests passed on {place}, {checked['skipped']} skipped",
    ]
    route = f"{ROUTES[sources['origin']]}, {manifest['profile']}"
    evidence = f"[manifest](evidence/{file}): {'; '.join(facts)}. {note}"
    return [f"`{manifest['session']}`", sources["ref"], route, level, evidence.strip()]


def sessions_table() -> str:
    notes = tomli.loads((EVIDENCE / "builds.toml").read_text())
    toolchains = tomli.loads((EVIDENCE / "toolchains.toml").read_text())
    rows = [proof(path.name, notes.get(path.stem, "")) for path in sorted(EVIDENCE.glob("*.json"))]
    built = {str(row[0]) for row in rows}
    for name in dict.fromkeys([*toolchains, *catalog.configurations()]):
        tag = alternatives.default_tag(sessions.standard(name, Options()))
        if name in toolchains:
            rows.append([f"`{name}`", tag, "", "toolchain only", toolchains[name]])
        elif f"`{name}`" not in built:
            rows.append([f"`{name}`", tag, "", "planned", "its locks solve"])
    return table(["session", "release", "route, profile", "proven", "evidence"], rows)


def support() -> str:
    releases = (
        [
            name,
            f"{s.python_min} to {s.python_max}",
            f"{s.gcc_min}+",
            f"{s.cuda_min} to {s.cuda_max or 'newest'}",
            ", ".join(s.cuda_official),
        ]
        for name, s in catalog.releases().series.items()
    )
    toolkits = (
        [name, f"{t.gcc_min} to {t.gcc_max}", t.driver_min, f"{t.arch_min} to {t.arch_max}", ", ".join(t.machines)]
        for name, t in catalog.cuda().toolkits.items()
    )
    return f"""# What is supported, and how far it is proven

{NOTICE.format("src/torchsmith/facts/data and docs/evidence")}

- **Run on a GPU**: real PyTorch and torchvision were built, and the GPU suite passed on a GPU.
- **Built**: they were built, and the suite's CPU half passed.
- **Toolchain only**: the toolchain installs and compiles, and no real PyTorch was built with it.
- **Planned**: the planner accepts it, from the facts below. Nothing was built.

{sessions_table()}

Every other combination is planned at most. That includes FBGEMM and NNPACK in 2.6, every other release, the
`pyproject.toml` front end of 2.14, POWER, ARM, and NVIDIA's real runfiles. `invoke patches` says which patch sets are
untried. [Other distributions](distributions.md) sets our rules against the fixes that others needed.

The suite that ends a build has also been run on published wheels. All of it passes with 2.11 on an H200, and its CPU
half with 1.4, 1.5, 1.7, 1.9, 1.11, 2.4, 2.9, 2.12, 2.14 and 2.16.

## PyTorch releases

Patch sets raise two of the CUDA limits: `cub-namespace` for 1.9, and `cuda13` for 2.6.

The releases after {catalog.releases().newest} are known by their published wheels alone. They are built as
that one is, with a warning, and only when you name them.

{table(["PyTorch", "Python", "GCC", "CUDA", "upstream built with"], releases)}

## CUDA toolkits

{table(["CUDA", "GCC", "oldest driver", "GPU architectures", "processors"], toolkits)}
"""


def main() -> None:
    for name, text in {"support.md": support(), "troubleshooting.md": troubleshooting(NOTICE)}.items():
        page = ROOT / "docs" / name
        if "--check" not in sys.argv:
            page.write_text(text, encoding="utf-8")
        elif page.read_text(encoding="utf-8") != text:
            sys.exit(f"docs/{name} is out of date: run `nox -s docs`")


if __name__ == "__main__":
    main()
