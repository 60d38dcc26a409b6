"""The suite's rules. It runs on any torch from 1.4, with Python from 3.7.

TORCHSMITH_MANIFEST names the build's manifest.json. Without it, torch itself says what it was built with.
TORCHSMITH_DEVICES is "cpu" for the CPU half alone. A CUDA build otherwise has to prove itself on a GPU.
TORCHSMITH_CXX and TORCHSMITH_CUDA_HOME name what compiles an extension. Without them, the machine's do where they suit.
"""

import json
import os
import platform
import re
import sysconfig
from pathlib import Path

import pytest
import torch
import torch.backends.mkldnn  # 1.4 does not import it by itself.
from extensions import find_cmake, find_cxx, find_nvcc

pytest_plugins = ["time_limit"]

MANIFEST_PATH = os.environ.get("TORCHSMITH_MANIFEST")
MANIFEST = json.loads(Path(MANIFEST_PATH).read_text()) if MANIFEST_PATH else None
RELEASE = tuple(int(number) for number in re.findall(r"\d+", torch.__version__)[:2])
# Releases and profiles that do not know one of these leave it out of the manifest.
OPTIONAL = ["fbgemm", "flash_attention", "kineto", "mem_eff_attention", "nccl", "nnpack", "pytorch_qnnpack", "xnnpack"]
COMPANIONS = ["libtorch", "torchaudio", "torchsort", "triton"]


def _planned():
    if MANIFEST:
        found = {**dict.fromkeys(OPTIONAL, False), **MANIFEST["features"]}
        found["lms"] = any("lms" in p["name"] or "large_model_support" in p["name"] for p in MANIFEST["patches"])
        found["mkl"] = MANIFEST["settings"].get("BLAS") == "MKL"
        return found
    settings, has_cuda = torch.__config__.show(), torch.version.cuda is not None
    return {
        **{name: bool(re.search(f"USE_{name.upper()}( |=ON|=1)", settings)) for name in OPTIONAL},
        **dict.fromkeys(("flash_attention", "mem_eff_attention"), has_cuda),
        "cuda": has_cuda,
        "cudnn": torch.backends.cudnn.is_available(),
        "distributed": torch.distributed.is_available(),
        "lms": hasattr(torch.cuda, "set_enabled_lms"),
        "magma": "Magma" in settings,
        "mpi": torch.distributed.is_available() and torch.distributed.is_mpi_available(),
        "mkl": torch.backends.mkl.is_available(),
        "mkldnn": torch.backends.mkldnn.is_available(),
    }


def _features():
    found = _planned()
    found["cpu_fft"] = found["mkl"] or RELEASE >= (1, 10)
    found["cuda_linalg"] = found["magma"] or RELEASE >= (1, 12)
    found["complex_dot"] = RELEASE >= (1, 7)
    found["image_decoding"] = RELEASE >= (1, 7)
    found["jiterator"] = RELEASE >= (1, 12)
    found["attention"] = RELEASE >= (2, 0)
    found["cpu_flash_attention"] = RELEASE >= (2, 3)
    found["cudnn_attention"] = found["cudnn"] and RELEASE >= (2, 5) and torch.backends.cudnn.version() >= 90000
    found["onednn_quantized"] = found["mkldnn"] and RELEASE >= (1, 13)
    found["prepacked_operators"] = found["xnnpack"] and (1, 6) <= RELEASE < (2, 12)
    found["traces"] = found["kineto"] and RELEASE >= (1, 9)
    found["cpp_frames"] = RELEASE >= (2, 6) and platform.machine() == "x86_64"
    companions = [item["name"] for item in (MANIFEST or {}).get("companions", ())]
    found.update({name: name in companions for name in COMPANIONS})
    locks = MANIFEST["toolchain"]["locks"] if MANIFEST else ()
    found["blas_on_openmp"] = found["mkl"] or any(name.startswith("openblas-") for name in locks)
    found["manifest"] = MANIFEST is not None
    return found


FEATURES = _features()
WITH_GPU = "cuda" in os.environ.get("TORCHSMITH_DEVICES", "cuda" if FEATURES["cuda"] else "cpu")
CAPABILITY = torch.cuda.get_device_capability() if WITH_GPU and torch.cuda.is_available() else (0, 0)
CXX = find_cxx(MANIFEST)
MACHINE = {
    "AVX2": "avx2" in Path("/proc/cpuinfo").read_text(),
    "a GPU that the fused attention kernels know": CAPABILITY <= (9, 0) or RELEASE >= (2, 7),
    "an Ampere or later GPU": CAPABILITY >= (8, 0),
    "CMake": find_cmake(CXX) is not None,
    "Python's headers": Path(sysconfig.get_path("include"), "Python.h").exists(),
    "the build's GCC": CXX is not None,
    "the build's nvcc": find_nvcc() is not None,
}


def pytest_collection_modifyitems(config, items):
    left_out = [item for item in items if item.get_closest_marker("gpu") and not WITH_GPU]
    config.hook.pytest_deselected(items=left_out)
    # Nothing else means anything until the torch under test is known to be the right one.
    items[:] = sorted((item for item in items if item not in left_out), key=lambda item: "identity" not in item.nodeid)


def pytest_runtest_setup(item):
    for marker in item.iter_markers("needs"):
        if not FEATURES[marker.args[0]]:
            item.may_be_skipped = True
            pytest.skip(f"the build lacks {marker.args[0]} by plan")
    for marker in item.iter_markers("machine_has"):
        if not MACHINE[marker.args[0]]:
            item.may_be_skipped = True
            pytest.skip(f"the machine lacks {marker.args[0]}")


@pytest.hookimpl(hookwrapper=True)
def pytest_runtest_makereport(item):
    report = (yield).get_result()
    if not getattr(item, "may_be_skipped", False):
        _fail_if_skipped(report)


@pytest.hookimpl(hookwrapper=True)
def pytest_make_collect_report():
    _fail_if_skipped((yield).get_result())


def _fail_if_skipped(report):
    if report.skipped:
        report.outcome = "failed"
        report.longrepr = f"Only what the plan leaves out or the machine lacks may be skipped: {report.longrepr}"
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


@pytest.fixture
def release():
    return RELEASE


@pytest.fixture
def cxx():
    return CXX
