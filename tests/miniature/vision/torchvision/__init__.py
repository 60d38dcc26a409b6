import ctypes
from pathlib import Path

import torch  # noqa: F401

operators, image = (ctypes.CDLL(str(next(Path(__file__).parent.glob(f"{name}*.so")))) for name in ("_C", "image"))
