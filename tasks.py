"""The invoke tasks: `scripts/invoke --list`."""

import runpy
from pathlib import Path

ROOT = Path(__file__).resolve().parent
runpy.run_path(str(ROOT / "scripts" / "bootstrap.py"))["enter_environment"]("invoke")

from torchsmith.cli.program import for_invoke  # noqa: E402

namespace = for_invoke(ROOT)
