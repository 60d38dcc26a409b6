import ctypes
from pathlib import Path

from torch import version

__version__ = version.__version__
LIB = Path(__file__).parent / "lib"
ctypes.CDLL(str(LIB / "libtorch_global_deps.so"), ctypes.RTLD_GLOBAL)
cpu = ctypes.CDLL(str(LIB / "libtorch_cpu.so"))
cuda = ctypes.CDLL(str(LIB / "libtorch_cuda.so")) if version.cuda else None
