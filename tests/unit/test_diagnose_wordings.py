"""The rules alone, on the standard messages of Python, pip, make, git and the compilers."""

import io
import json

import pytest

from torchsmith.diagnose import explain

TORCH_HEADER = "/env/lib/python3.11/site-packages/torch/include/torch/csrc/utils/pybind.h"
WORDINGS = {
    "extension-built-against-other-torch": [
        "ImportError: /env/site-packages/mine/_C.so: undefined symbol: \n_ZN6caffe28TypeMeta21_typeMetaDataInstanceIdEEPKNS_6detail12TypeMetaDataEv",
    ],
    "companion-newer-than-torch": [
        "AttributeError: 'Tensor' object has no attribute 'tile'",
        "TypeError: __init__() got an unexpected keyword argument 'persistent_workers'",
        "TypeError: roi_align() takes from 3 to 5 positional arguments but 6 were given",
        "ImportError: cannot import name 'InterpolationMode' from 'torchvision.transforms'",
        "RuntimeError: Unknown builtin op: aten::silu.",
        "AttributeError: '_OpNamespace' 'aten' object has no attribute 'sym_size'",
        "src/a.cpp:3:9: error: too many arguments to function 'at::Tensor at::round(const at::Tensor&)'",
    ],
    "torch-api-removed": [
        "    y = torch.fft(x, 2)\nTypeError: 'module' object is not callable",
        "train.py: error: unrecognized arguments: --local-rank=0",
        'src/a.cpp:3:9: error: macro "AT_ASSERT" passed 2 arguments, but takes just 1',
    ],
    "python-too-old": [
        "TypeError: dataclass() got an unexpected keyword argument 'slots'",
        "AttributeError: module 'argparse' has no attribute 'BooleanOptionalAction'",
        "NameError: global name 'FileNotFoundError' is not defined",
        "AttributeError: 'str' object has no attribute 'removeprefix'",
    ],
    "python-too-new": [
        "AttributeError: 'dict' object has no attribute 'has_key'",
        'src/a.cpp:9:5: error: macro "__Pyx_PyCode_New" requires 16 arguments, but only 15 given',
        "ERROR: Ignored the following versions that require a different python version: 1.0 Requires-Python >=3.7,<3.10",
    ],
    "python-package-missing": [
        "  File \"/src/ui/extensions/mine/scripts/a.py\", line 4, in <module>\nModuleNotFoundError: No module named 'insightface'",
        "The 'mine' distribution was not found and is required by the application",
        "  File \"/src/a.py\", line 1, in <module>\nModuleNotFoundError: No module named 'torchvision'",
        "ImportError: 'mine' must be installed to use this.",
        "ImportError: mine has not been installed.",
        '  File "/src/mine/tools/render/draw.py", line 2, in <module>\nModuleNotFoundError: No module named \'other\'',
    ],
    "requirement-unmet": [
        "error: sympy 1.14.0 is installed but sympy==1.13.1 is required by {'torch'}",
        "AttributeError: module 'importlib_metadata' has no attribute 'EntryPoints'",
        "The conflict is caused by:",
        "AttributeError: type object 'mine.core.Pose' has no attribute 'identity'",
        "ERROR: mine 1.0 requires torch==1.3.1, which is not installed.",
        "ERROR: Double requirement given: numpy (already in numpy==1.19, name='numpy')",
        "ModuleNotFoundError: No module named 'spconv.pytorch'",
    ],
    "extension-not-built": [
        "ModuleNotFoundError: No module named 'mine._CXX'",
        "NameError: name '_mine' is not defined",
        *(f"ModuleNotFoundError: No module named '{name}'" for name in ("spconv.core_cc", "utils.cython_nms")),
    ],
    "setuptools-too-new": ["error: invalid command 'test'", "ModuleNotFoundError: No module named 'pip.req'"],
    "install-command-wrong": [
        "    pip install mine\n        ^\nSyntaxError: invalid syntax",
        "./build.sh: 30: source: not found",
        "error: invalid value 'rocm9' for '--torch-backend <TORCH_BACKEND>'",
        "make: *** No rule to make target 'install'.  Stop.",
        "usage: setup.py [global_opts] cmd1 [cmd1_opts] [cmd2 [cmd2_opts] ...]",
        "ERROR: Can not perform a '--user' install. User site-packages are not visible in this virtualenv.",
    ],
    "file-not-found": [
        "make[2]: *** No rule to make target '/src/other/build/libother.a', needed by 'libmine.so'.  Stop.",
        "FileNotFoundError: [Errno 2] No such file or directory: 'LICENSE'",
        "bash: ./make.sh: No such file or directory",
        "sh: 1: ./make.sh: not found",
    ],
    "submodules-missing": [
        *(f"src/a.cpp:1:10: fatal error: {folder}/b/b.h: No such file or directory" for folder in ("extern", "../Third-Party", "deps")),
        *(f"ERROR: Invalid requirement: '{folder}/knn'" for folder in ("submodules", "3rdparty")),
    ],
    "header-not-found": [f"{TORCH_HEADER}:7:10: fatal error: pybind11/pybind11.h: No such file or directory"],
    "network-unreachable": [
        "Temporary failure resolving 'a.test'",
        "OSError: [Errno 101] Network is unreachable",
        "fatal: unable to access 'https://a.test/b.git/': Empty reply from server",
    ],
    "download-refused": ["fatal: Remote branch v9 not found in upstream origin"],
    "build-tool-missing": [
        "env: 'make': No such file or directory",
        "build.sh: line 3: /usr/local/bin/patchelf: No such file or directory",
        "ERROR: Cannot find command 'git' - do you have 'git' installed and in your PATH?", "tar (child): xz: Cannot exec: No such file or directory",
    ],
    "ninja-too-old": [
        "CMake Error:\n  Ninja 1.10 or higher is required.",
        "ninja: error: build.ninja:9: multiple outputs aren't (yet?) supported by depslog",
    ],
    "shared-library-missing": [
        "ImportError: /env/lib/python3.11/lib-dynload/_sqlite3.cpython-311-x86_64-linux-gnu.so: undefined symbol: sqlite3_deserialize",
        "ImportError: /lib/libother.so.0: undefined symbol: ffi_call, version LIBFFI_BASE_7.0",
        "OSError: cannot load library 'libsndfile.so'",
    ],
    "cuda-too-old-for-code": ["ptxas a.ptx, line 9; error   : Unknown modifier '.m16n8k16'"],
    "package-is-an-empty-folder": ["ValueError: mine.__spec__ is None"],
    "python-module-shadowed": [
        "ImportError: cannot import name 'NormalDist' from 'statistics' (/src/mine/statistics.py)",
        "  File \"/env/lib/python3.11/site-packages/pathlib.py\", line 10, in <module>\nImportError: cannot import name 'Sequence' from 'collections'",
        '  File "/src/timm.py", line 2, in <module>\nAttributeError: module \'timm\' has no attribute \'create\'',
    ],
    "no-published-wheel": [
        "Could not solve for environment specs\n└─ torchaudio does not exist (perhaps a typo or a missing channel).",
        "No solution found when resolving dependencies:\nhint: we only found wheels for `torch` (v2.0.1) with these tags",
    ],
    "driver-library-missing": ["eglInitialize() failed"],
    "gpu-too-old-for-code": ["src/a.hip:4:17: error: instruction not supported on this GPU"],
    "cuda-too-new-for-release": ['src/a.cu(4): error: identifier "float_as_int" is undefined'],
    "torchvision-built-against-other-torch": ["Failed to load image Python extension: undefined symbol: _ZN3c106detail4goneEv"],
    None: [
        "pycuda._driver.MemoryError: cuMemAlloc failed: out of memory",
        '  File "demo.py", line 2, in <module>\nAttributeError: \'collections.OrderedDict\' object has no attribute \'eval\'',
        '  File "demo.py", line 2, in <module>\nTypeError: forward() takes 2 positional arguments but 3 were given',
        "[W] CUDA lazy loading is not enabled",
    ],
    "another-package-of-that-name": [
        "AttributeError: module 'ffmpeg' has no attribute 'input'",
        "Exception: You tried to install \"pytorch\". The package named for PyTorch is \"torch\"",
    ],
    "cmake-package-not-found": [
        "CMake Error at a.cmake:1 (message):\n  Could NOT find ZLIB (missing: ZLIB_LIBRARY)\nmake: *** No targets specified and no makefile found.  Stop.",
    ],
    "torch-cmake-not-found": [
        "Add the installation prefix of \"Torch\" to CMAKE_PREFIX_PATH or set",
    ],
    "wheel-for-another-platform": [
        "OSError: libc.musl-x86_64.so.1: cannot open shared object file: No such file or directory",
    ],
}  # fmt: skip


def judge(text):
    return explain.apply_rules(io.BytesIO(f"{text}\n".encode()))


@pytest.mark.parametrize(("cause", "text"), [(cause, text) for cause, texts in WORDINGS.items() for text in texts])
def test_a_standard_message_has_its_cause(cause, text):
    assert next((finding.id for finding in judge(text).findings), None) == cause


def test_a_download_that_pip_tried_again_is_a_cause_only_if_it_never_succeeded():
    retry = "WARNING: Retrying (Retry(total=4)) after connection broken by 'ReadTimeoutError()': /simple/a/\n"
    assert judge(retry + "Successfully installed a-1").findings == []
    assert judge("Successfully installed b-1\n" + retry).findings[0].id == "network-unreachable"


@pytest.mark.parametrize(
    "passing",
    [
        "warning: spurious network error (2 tries remaining): failed to connect to a.test: Connection timed out",
        "The authenticity of host 'a.test' can't be established.",
        'WARNING: Target "mine" requests linking to directory "/opt/lib".',
    ],
)
@pytest.mark.parametrize("ending", ["Successfully installed a-1", "[100%] Built target mine"])
def test_a_sentence_that_only_suggests_a_cause_means_nothing_if_the_build_succeeded(passing, ending):
    log = "step\n" * 400 + passing
    assert judge(log).findings and judge(f"{log}\n{ending}").findings == []


def test_an_error_that_was_only_warned_of_is_not_the_first():
    warning = "WARNING 01-02 03:04:05 [ops.py:20] Failed to import: ModuleNotFoundError(\"No module named 'mine._C'\")"
    judged = judge(f"{warning}\nModuleNotFoundError: No module named 'other'")
    assert (judged.first_error.name, judged.findings[0].id) == ("other", "python-package-missing")
    assert judge(warning).first_error.name == "mine._C"


FAILURES = [
    ["FAILED: a.o", "/bin/sh: 1: /usr/local/cuda/bin/nvcc: not found"],
    ["FAILED: a.o", "ops/a.cpp:2:10: fatal error: THC/THC.h: No such file or directory"],
    [
        "Traceback (most recent call last):",
        '  File "/src/mine/setup.py", line 3, in <module>',
        "    import yaml",
        "ModuleNotFoundError: No module named 'yaml'",
    ],
    [
        "ops/a.cpp:2:10: fatal error: THC/THC.h: No such file or directory",
        "compilation terminated.",
        "make[2]: *** [Makefile:9: a.o] Error 1",
        "error: command '/usr/bin/gcc' failed with exit code 1",
    ],
]


def as_json(lines):
    return json.dumps({"log": "\n".join(["start", *lines, ""])})


@pytest.mark.parametrize(
    ("lines", "join"), [*((lines, as_json) for lines in FAILURES), *((lines, " ".join) for lines in FAILURES[2:])]
)
def test_lines_that_were_run_together_are_read_as_they_were_printed(lines, join):
    apart, together = judge("\n".join(lines)), judge("step\n" * 500 + join(lines))
    (expected, *_), (found, *_) = apart.findings, together.findings
    assert (found.id, found.cause, found.confidence) == (expected.id, expected.cause, expected.confidence)
    assert (together.first_error.line, together.first_error.frames) == (501, apart.first_error.frames)
