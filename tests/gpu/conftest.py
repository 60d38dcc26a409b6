"""The suite's rules. It runs on any torch from 1.4, with Python from 3.7.

TORCHSMITH_MANIFEST names the build's manifest.json. Without it, torch itself says what it was built with.
TORCHSMITH_DEVICES is "cpu" for the CPU half alone. A CUDA build otherwise has to prove itself on a GPU.
"""

import json
import os
import re
from pathlib import Path

import pytest
import torch

MANIFEST_PATH = os.environ.get("TORCHSMITH_MANIFEST")
MANIFEST = json.loads(Path(MANIFEST_PATH).read_text()) if MANIFEST_PATH else None
RELEASE = tuple(int(number) for number in re.findall(r"\d+", torch.__version__)[:2])


def _features():
    if MANIFEST:
        found = dict(MANIFEST["features"])
        found["lms"] = any("lms" in p["name"] or "large_model_support" in p["name"] for p in MANIFEST["patches"])
        mkl = MANIFEST["settings"].get("BLAS") == "MKL"
    else:
        found = {
            "cuda": torch.version.cuda is not None,
            "cudnn": torch.backends.cudnn.is_available(),
            "magma": "Magma" in torch.__config__.show(),
            "lms": hasattr(torch.cuda, "set_enabled_lms"),
        }
        mkl = torch.backends.mkl.is_available()
    found["cpu_fft"] = mkl or RELEASE >= (1, 10)
    found["cuda_linalg"] = found["magma"] or RELEASE >= (1, 12)
    found["image_decoding"] = RELEASE >= (1, 7)
    found["jiterator"] = RELEASE >= (1, 12)
    found["manifest"] = MANIFEST is not None
    return found


FEATURES = _features()
WITH_GPU = "cuda" in os.environ.get("TORCHSMITH_DEVICES", "cuda" if FEATURES["cuda"] else "cpu")


def pytest_collection_modifyitems(config, items):
    left_out = [item for item in items if item.get_closest_marker("gpu") and not WITH_GPU]
    config.hook.pytest_deselected(items=left_out)
    # Nothing else means anything until the torch under test is known to be the right one.
    items[:] = sorted((item for item in items if item not in left_out), key=lambda item: "identity" not in item.nodeid)


def pytest_runtest_setup(item):
    for marker in item.iter_markers("needs"):
        if not FEATURES[marker.args[0]]:
            item.skipped_by_plan = True
            pytest.skip(f"the build lacks {marker.args[0]} by plan")


@pytest.hookimpl(hookwrapper=True)
def pytest_runtest_makereport(item):
    report = (yield).get_result()
    if not getattr(item, "skipped_by_plan", False):
        _fail_if_skipped(report)


@pytest.hookimpl(hookwrapper=True)
def pytest_make_collect_report():
    _fail_if_skipped((yield).get_result())


def _fail_if_skipped(report):
    if report.skipped:
        report.outcome = "failed"
        report.longrepr = f"Only a feature that the plan leaves out may be skipped: {report.longrepr}"
        vars(report).pop("wasxfail", None)


@pytest.fixture(autouse=True)
def _repeatable():
    torch.manual_seed(0)
    # TF32 rounds to ten bits, which would hide real errors behind a wide tolerance.
    if RELEASE >= (1, 7):
        torch.backends.cudnn.allow_tf32 = False
        torch.backends.cuda.matmul.allow_tf32 = False


@pytest.fixture(params=["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
def device(request):
    return request.param


@pytest.fixture
def manifest():
    return MANIFEST


@pytest.fixture
def manifest_folder():
    return Path(MANIFEST_PATH).parent


@pytest.fixture
def features():
    return FEATURES
