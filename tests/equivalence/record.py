"""Writes down what the torch of this Python exports, registers and computes, for compare.py."""

import argparse
import json
import re
import subprocess
import sys
import tempfile
from collections import defaultdict
from pathlib import Path
from xml.etree import ElementTree

import torch

# Of test_jit.py, the classes for the compiler, the tracer, saving and loading, and the graph passes.
JIT_CLASSES = (
    *("TestJit", "TestFrontend", "TestTracer", "TestList", "TestDict", "TestClassType"),
    *("TestSaveLoad", "TestPeephole", "TestFreezing", "TestAliasAnalysis", "TestRemoveMutation"),
)
UPSTREAM_TESTS = (
    *("test_torch.py", "test_nn.py", "test_autograd.py"),
    *(f"test_jit.py::{name}" for name in JIT_CLASSES),
)


def symbols():
    """By library and name, nm's letter for each symbol."""
    package, found = Path(torch.__file__).parent, {}
    for pattern in ("_C*.so", "lib/libtorch*.so", "lib/libc10*.so", "lib/libshm.so"):
        for library in package.glob(pattern):
            listing = subprocess.check_output(["nm", "--dynamic", "--defined-only", library], text=True)
            found.update({f"{library.name} {name}": kind for _, kind, name in map(str.split, listing.splitlines())})
    return found


def schemas():
    """TorchScript tries overloads in order, so the order counts."""
    names = {schema.name for schema in torch._C._jit_get_all_schemas()}
    return {name: list(map(str, torch._C._jit_get_schemas_for_operator(name))) for name in names}


def kernels():
    """For each operator, its dispatch keys and the source line that registers each."""
    found = defaultdict(list)
    for name in torch._C._dispatch_get_all_op_names():
        for key, place in re.findall(r"^(\S+): .*?registered at (\S+)", torch._C._dispatch_dump(name), re.M):
            found[name].append(f"{key} {Path(place).name}")
    return found


def outcomes(folder, pytest_arguments):
    with tempfile.TemporaryDirectory() as scratch:
        report = Path(scratch, "junit.xml")
        command = [sys.executable, "-m", "pytest", "-q", "--tb=short", "-p", "no:cacheprovider", f"--junitxml={report}"]
        code = subprocess.call([*command, *pytest_arguments, *UPSTREAM_TESTS], cwd=folder)
        if code > 1 or not report.exists():
            sys.exit(f"pytest ended with {code} before it had run the tests")
        cases = ElementTree.parse(report).iter("testcase")
        return {f"{case.get('classname')}.{case.get('name')}": outcome(case) for case in cases}


def outcome(case):
    kinds = {child.tag for child in case}
    return "failed" if kinds & {"failure", "error"} else "skipped" if "skipped" in kinds else "passed"


def main():
    parser = argparse.ArgumentParser(description=__doc__, epilog="Other arguments go to pytest.")
    parser.add_argument("output", type=Path)
    parser.add_argument("--tests", type=Path, help="PyTorch's test folder; without it, no upstream test is run")
    asked, others = parser.parse_known_args()
    record = {"format": 1, "symbols": symbols(), "schemas": schemas(), "kernels": kernels()}
    record["tests"] = outcomes(asked.tests, others) if asked.tests else {}
    asked.output.write_text(json.dumps(record, indent=1, sort_keys=True))


if __name__ == "__main__":
    main()
