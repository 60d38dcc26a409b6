"""Drives CMake the way PyTorch's setup.py does."""

import os
import subprocess
import sys
from pathlib import Path

from setuptools import Distribution, setup

if not Path("third_party/outer/third_party/inner/inner.h").exists():
    sys.exit("Could not find third_party/outer/CMakeLists.txt\nDid you run 'git submodule update --init --recursive'?")

if not Path("build/CMakeCache.txt").exists():
    forwarded = [f"-D{k}={v}" for k, v in os.environ.items() if k.startswith(("USE_", "BUILD_", "CMAKE_"))]
    subprocess.check_call(["cmake", "-S.", "-Bbuild", f"-DCMAKE_INSTALL_PREFIX={Path('torch').resolve()}", *forwarded])
if "--cmake-only" in sys.argv:
    sys.exit(0)
subprocess.check_call(["cmake", "--build", "build", "--target", "install"])

Path("version.txt").touch()  # PyTorch's rewrites LICENSE as it was.
version = os.environ["PYTORCH_BUILD_VERSION"]
cuda = Path("build/cuda_version.txt").read_text() or None
Path("torch/version.py").write_text(f"__version__ = {version!r}\ncuda = {cuda!r}\n")


class Binary(Distribution):
    def has_ext_modules(self):
        return True


setup(name="torch", version=version, packages=["torch"], package_data={"torch": ["lib/*.so"]}, distclass=Binary)
