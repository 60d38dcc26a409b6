"""Builds and tests PyTorch and torchvision wheels from source, without root."""

__version__ = "0.1.0"
