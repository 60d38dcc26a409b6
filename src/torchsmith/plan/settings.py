"""Checks the variables that --set gives, and lays them over the planned ones."""

import difflib
import re
from collections.abc import Collection, Iterable, Mapping

from torchsmith.core.errors import UsageError
from torchsmith.core.versions import matches
from torchsmith.facts import catalog
from torchsmith.plan.model import Axis, Notes, Request, is_on

_SET_BY_OPTIONS = {
    **dict.fromkeys(("USE_CUDA", "CC", "CXX", "CUDAHOSTCXX"), "the session's name"),
    **dict.fromkeys(("PYTORCH_BUILD_VERSION", "PYTORCH_BUILD_NUMBER"), "the release and its patches"),
    "TORCH_CUDA_ARCH_LIST": "--arch",
    "MAX_JOBS": "--jobs",
    "CUDA_HOME": "--cuda-home",
}
# CMake takes much more for true than PyTorch's Python code does.
_OFF_IN_CMAKE = ("", "0", "OFF", "FALSE", "NO", "N", "IGNORE", "NOTFOUND")
ADDED_FLAGS = ("CFLAGS", "CXXFLAGS", "LDFLAGS", "TORCH_NVCC_FLAGS", "NVCC_FLAGS")
_HOST_COMPILER = re.compile(r"(^|\s)(-ccbin|--compiler-bindir)\b")


def layered(layers: Iterable[Mapping[str, str]]) -> dict[str, str]:
    """A later value replaces an earlier one. Flags add up instead, as a build may not work without the earlier."""
    variables: dict[str, str] = {}
    for layer in layers:
        for name, value in layer.items():
            variables[name] = f"{variables[name]} {value}" if name in ADDED_FLAGS and name in variables else value
    return variables


def for_project(own: Mapping[str, str], given: Mapping[str, str]) -> dict[str, str]:
    """What --set makes of a project's own variables."""
    variables = layered([own, {name: given[name] for name in own if name in given}])
    if _HOST_COMPILER.search(given.get("NVCC_FLAGS", "")):  # nvcc 10 refuses a second one.
        variables["NVCC_FLAGS"] = given["NVCC_FLAGS"]
    return variables


def check(given: Mapping[str, str], planned: Collection[str], notes: Notes) -> None:
    facts = catalog.variables()
    for name, value in given.items():
        if name in _SET_BY_OPTIONS:
            raise UsageError(f"--set cannot change {name}", f"It follows from {_SET_BY_OPTIONS[name]}.")
        if name in facts.unsupported and value.strip().upper() not in _OFF_IN_CMAKE:
            notes.refuse(
                "backend-unsupported",
                f"--set {name}={value} asks for {facts.unsupported[name]}, which torchsmith does not support.",
                "Leave it out. torchsmith builds for Linux, on the CPU or with CUDA.",
                Axis.NONE,
            )
        elif name not in facts.known and name not in facts.unsupported and name not in planned:
            # A variable of any other form may be meant for a compiler or a patch, so only a near miss is mentioned.
            is_option = name.upper().startswith(("USE_", "BUILD_"))
            close = difflib.get_close_matches(name.upper(), {*facts.known, *planned}, 1, 0.6 if is_option else 0.8)
            if is_option or (close and len(close[0]) == len(name)):
                guess = f" Did you mean {close[0]}?" if close else ""
                notes.warnings.append(f"--set {name}: PyTorch has no such option that torchsmith knows of.{guess}")


def check_together(variables: Mapping[str, str], request: Request, notes: Notes) -> None:
    """pytorch/pytorch#54325, and #159461 for the end of it. A patch or an edit may have mended it."""
    sources = request.sources
    lacks_transport = is_on(variables["USE_DISTRIBUTED"]) and not is_on(variables.get("USE_TENSORPIPE", "1"))
    if lacks_transport and matches(sources.release, ">=1.9,<2.9"):
        notes.refuse(
            "distributed-needs-tensorpipe",
            f"PyTorch {sources.release} does not import if it has USE_DISTRIBUTED without USE_TENSORPIPE.",
            "Leave USE_TENSORPIPE on, or add --set USE_DISTRIBUTED=0.",
            Axis.RELEASE,
            only_warn=bool(request.wanted_sets or sources.applied or sources.label),
        )
