"""Rewrites the table of CUDA's errors: `python scripts/refresh_cuda_errors.py PATH/TO/libcudart.so`."""

import ctypes
import sys
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parents[1] / "src"))

from torchsmith.diagnose import cuda_errors


def main() -> None:
    if len(sys.argv) != 2:
        sys.exit(__doc__)
    runtime, version = ctypes.CDLL(sys.argv[1]), ctypes.c_int()
    runtime.cudaGetErrorName.restype = runtime.cudaGetErrorString.restype = ctypes.c_char_p
    runtime.cudaRuntimeGetVersion(ctypes.byref(version))
    lines = [f"# format 1. From NVIDIA's CUDA runtime {version.value // 1000}.{version.value % 1000 // 10}\n"]
    for number in range(1, 1000):
        name, words = runtime.cudaGetErrorName(number).decode(), runtime.cudaGetErrorString(number).decode()
        if name.startswith("cudaError"):
            lines.append(f"{number}\t{name.removeprefix('cudaError')}\t{words.rstrip('. ')}\n")
    cuda_errors.TABLE.write_text("".join(lines))


if __name__ == "__main__":
    main()
