"""Like torchvision's setup.py, this imports the torch that it builds against."""

import os

import torch
from setuptools import Extension, setup

with_cuda = os.environ["FORCE_CUDA"] == "1"
operators = Extension(
    "torchvision._C",
    ["operators.cpp"],
    define_macros=[("WITH_CUDA", "1")] * with_cuda,
    include_dirs=[os.environ["CUDA_HOME"] + "/include"] if with_cuda else [],
    library_dirs=[str(torch.LIB)],
    libraries=["torch_cpu"] + ["cudart"] * with_cuda,
)
setup(
    name="torchvision",
    version=os.environ["BUILD_VERSION"],
    packages=["torchvision"],
    install_requires=[f"torch=={torch.__version__}", "numpy"],
    ext_modules=[operators, Extension("torchvision.image", ["image.cpp"], libraries=["png", "jpeg"])],
)
