"""Kineto's traces, and C++ stacks. Both fail with only a warning, as when no CUPTI suits the driver."""

import json
import os
import subprocess
import sys

import pytest
import torch

STACK_INSIDE_AN_OPERATOR = """
import torch
from torch._C._profiler import gather_traceback, symbolize_tracebacks
from torch.utils._python_dispatch import TorchDispatchMode

class Watching(TorchDispatchMode):
    def __torch_dispatch__(self, operator, types, args=(), kwargs=None):
        print(symbolize_tracebacks([gather_traceback(cpp=True)]))
        return operator(*args, **kwargs)

with Watching():
    torch.rand(1)
"""


@pytest.mark.needs("traces")
def test_trace_holds_the_work(device, tmp_path):
    matrix = torch.randn(256, 256).to(device)
    kinds = torch.profiler.ProfilerActivity
    with torch.profiler.profile(activities=[kinds.CPU, kinds.CUDA] if device == "cuda" else [kinds.CPU]) as profile:
        (matrix @ matrix).sum().item()
    profile.export_chrome_trace(str(tmp_path / "trace.json"))
    events = json.loads((tmp_path / "trace.json").read_text())["traceEvents"]
    assert any(event.get("name") == "aten::mm" for event in events)
    assert any(event.get("cat", "").lower() == "kernel" for event in events) == (device == "cuda")


@pytest.mark.needs("cpp_frames")
def test_a_stack_holds_cpp_frames():
    """Memory snapshots get theirs from torch's own unwinder, which depends on how the libraries are laid out."""
    env = {**os.environ, "TORCH_SYMBOLIZE_MODE": "dladdr"}  # The default needs addr2line.
    frames = subprocess.check_output([sys.executable, "-Ic", STACK_INSIDE_AN_OPERATOR], env=env, text=True)
    assert "at::_ops::rand" in frames, "If an earlier torchsmith packed these wheels, run their session again."
