"""The rules and the judgement. Samples are written here, in each tool's own format."""

import dataclasses
import io
import re
import shlex
import subprocess
import sys

import pytest

from support.repositories import write
from torchsmith.cli.program import namespace
from torchsmith.diagnose import events, explain, patterns, prose, rules

SITE = "/env/lib/python3.11/site-packages"


def diagnose(text):
    return explain.diagnose(io.BytesIO(text.encode()))


def verdicts(text):
    return [(finding.id, finding.confidence) for finding in diagnose(text).findings]


@pytest.mark.parametrize("rule", rules.all_rules(), ids=lambda rule: rule.id)
def test_every_rule_explains_its_example(rule):
    first = diagnose(rule.example).findings[0]
    assert first.id == rule.id
    assert first.confidence == "certain" or "`" in first.check


def test_every_rule_is_well_formed():
    facts = {field.name for field in dataclasses.fields(events.Event)} | {"place", "tool", "owner", "age", "library"}
    facts |= {"topic", "trouble", "raiser", "is_own", "is_in_checkout", "dotted", "lost", "callee", "pairing", "family"}
    facts |= {"cuda_error", "bundled", "method", "is_namesake", "impostor"}
    facts |= {"abi", "symbol", "building", *re.findall(r"\{(\w+):", " ".join(rules.general().configuration))}
    assert len({rule.id for rule in rules.all_rules()}) == len(rules.all_rules())
    for rule in rules.all_rules():
        sureness = {rule.confidence, *(sign.confidence or rule.confidence for sign in rule.on)}
        assert rule.check or (sureness == {"certain"} and not rule.hints), rule.id
        assert all(pattern.regex for text in rule.patterns for pattern in patterns.compile_pattern(text))
        for sign in rule.on:
            assert sign.others.keys() <= facts, rule.id
            assert all(re.compile(form.removeprefix("!")) for form in sign.others.values())


@pytest.mark.parametrize(
    ("log", "kind", "named"),
    [
        ("host_config.h:119:2: error: #error -- unsupported GNU version! gcc versions later than 7 are not supported!", "host-gcc-too-new-for-nvcc", "build-cuda100-gcc7"),
        ("nvcc error   : 'cicc' died due to signal 9 (Kill signal)", "out-of-memory", "cicc"),
        ("ImportError: /e/lib/libcublas.so.11: symbol cublasLtGetStatusString version libcublasLt.so.11 not defined in file libcublasLt.so.11", "cuda-library-shadowed", "cublasLtGetStatusString"),
        ("ImportError: /x/libtorch_cuda.so: undefined symbol: ncclCommRegister", "nccl-mismatch", "NCCL have it from 2.19"),
        ("ld: warning: libcufft.so.10, needed by lib/libtorch_cuda.so, not found (try using -rpath)", "cuda-library-not-found", "libcufft.so.10"),
        ("a.cc:(.text+0x2): undefined reference to `__atomic_load_8'", "missing-link-library", "-latomic"),
        ("ld.lld: error: lib/libc10.so: undefined reference to dlopen [--no-allow-shlib-undefined]", "missing-link-library", "dlopen"),
        ("ops.cu:9:10: fatal error: cuda_helpers.h: No such file or directory", "header-not-found", "cuda_helpers.h"),
        ("[01ma.cpp:2:10:[m[K [01;31m[Kfatal error: [m[KTHC/THC.h: No such file", "torch-api-removed", "to 1.10"),
        ("CMake Error at a.cmake:3 (message):\n  Found two conflicting\n  CUDA installs", "cuda-toolkit-mismatch", "two toolkits"),
        ("WARNING: No module named 'mine_gpu'\nImportError: libcudart.so.12: cannot open shared object file", "cuda-runtime-library-missing", "libcudart"),
        # One cause in the words of GCC, clang and nvcc, and of ld, gold and lld.
        ("a.h:9:8: error: \u2018uint32_t\u2019 in namespace \u2018std\u2019 does not name a type", "missing-cstdint-new-gcc", "uint32_t"),
        ("a.h:9:8: error: no type named 'uint32_t' in namespace 'std'", "missing-cstdint-new-gcc", "uint32_t"),
        ('a.h(9): error: namespace "std" has no member "uint32_t"', "missing-cstdint-new-gcc", "uint32_t"),
        ("ops.cpp:2:10: fatal error: 'THC/THC.h' file not found", "torch-api-removed", "to 1.10"),
        ('ops.cu(2): catastrophic error: cannot open source file "THC/THC.h"', "torch-api-removed", "to 1.10"),
        ("ops.cpp:2:10: fatal error: THC/THC.h: Datei oder Verzeichnis nicht gefunden", "torch-api-removed", "to 1.10"),
        ("a.o:a.cc:function main: error: undefined reference to 'dlopen'", "missing-link-library", "dlopen"),
        ("ld.lld: error: undefined symbol: dlopen", "missing-link-library", "dlopen"),
        ("ld.lld: error: unable to find library -lcurand", "cuda-library-not-found", "curand"),
        ("Error: selected processor does not support `udot v0.4s' in ARM mode", "arm-specific", "udot"),
        ("build.sh: line 9: rsync: command not found", "build-tool-missing", "rsync"),
        ("/p/third_party/cpuinfo/a.c:3:7: error: implicit declaration of function 'syscall' [-Wimplicit-function-declaration]", "werror-new-compiler", "-Wno-error=implicit-function-declaration"),
        ("a.cc:(.text+0x2): Nicht definierter Verweis auf \u00bbdlopen\u00ab", "missing-link-library", "dlopen"),
        ("a.cc:(.text+0x2): \u5bf9\u2018dlopen\u2019\u672a\u5b9a\u4e49\u7684\u5f15\u7528", "missing-link-library", "dlopen"),
        ("c++: \u7f16\u8bd1\u5668\u5185\u90e8\u9519\u8bef\uff1a\u5df2\u6740\u6b7b (program cc1plus)", "out-of-memory", "cc1plus"),
        ("g++: \u9519\u8bef\uff1abuild/temp.x/a.o\uff1a\u6ca1\u6709\u90a3\u4e2a\u6587\u4ef6\u6216\u76ee\u5f55", "objects-not-compiled", "never compiled"),
        ("/usr/bin/ld: kann nicht finden -lcufft", "cuda-library-not-found", "cufft"),
        ('"a.cpp", line 3: error: identifier "uint32_t" is undefined', "missing-cstdint-new-gcc", "uint32_t"),
        ('ImportError: dlopen failed: library "libmine.so" not found', "shared-library-missing", "libmine.so"),
        ("ImportError: /lib64/libz.so.1: version `ZLIB_1.2.9' not found (required by a.so)", "shared-library-missing", "another version"),
        ("RuntimeError: Failed to import mine because of the following error:\ncannot import name 'a' from 'triton.runtime'", "requirement-unmet", "(a)"),
        # A name that looks like torch's own does not make a file one of torch's.
        ("ImportError: /envs/torch/lib/python3.9/site-packages/mine.so: undefined symbol: _ZN3c104cuda20getCurrentCUDAStreamEs", "extension-built-against-other-torch", "from 1.4"),
        (f"ImportError: {SITE}/mine/libtorch_mine.so: undefined symbol: _ZN3c104cuda20getCurrentCUDAStreamEs", "extension-built-against-other-torch", "from 1.4"),
        (f"ImportError: {SITE}/torch/lib/libtorch.so: undefined symbol: _ZN10onnx_torch4odderEv", "torch-installations-mixed", "another PyTorch"),
        # Near misses of other causes.
        ("ld: a.o: undefined reference to symbol 'pthread_create@@GLIBC_2.2.5'\nld: libpthread.so.0: error adding symbols: DSO missing from command line", "missing-link-library", "link command"),
        ("RuntimeError: /lib/libnvidia-ml.so.1: undefined symbol: nvmlDeviceGetNvLinkRemoteDeviceType", "driver-too-old", "driver"),
        ("nvcc fatal   : Value 'c++17' is not defined for option 'std'", "wrong-toolkit-found", "newer"),
        ("error: Your local changes to the following files would be overwritten by checkout:\nUnable to checkout '0123abcd' in submodule path 'third_party/onnx'", "submodules-out-of-sync", "submodule"),
        ('a.cu(4): error: identifier "__shfl_down" is undefined', "cuda-too-new-for-release", "__shfl_down"),
        ('a.cu(4): error: identifier "__shfl_down_sync" is undefined', "cuda-too-old-for-code", "__shfl_down_sync"),
        (f"{SITE}/torch/include/ATen/boxing.h:9:3: error: expected primary-expression before 'void'\n  if constexpr (std::is_same_v<void, A>)", "gcc-too-old", "-std"),
        ("RuntimeError: The current installed version of g++ (4.8.5) is less than the minimum required version by CUDA 11.3 (6.0.0).", "gcc-too-old", "older"),
        ("AttributeError: module 'pkgutil' has no attribute 'ImpImporter'", "setuptools-too-old", "ImpImporter"),
        ('  File "./tools/train.py", line 1\nModuleNotFoundError: No module named \'mine\'', "python-package-missing", "mine"),
        ('  File "/p/tools/setup_helpers/env.py", line 1\nModuleNotFoundError: No module named \'yaml\'', "missing-python-build-dependency", "yaml"),
        ("ImportError: cannot import name 'ForkingPickler' from 'torch.multiprocessing.reductions'", "torch-api-removed", "ForkingPickler"),
        ("ld.gold: warning: skipping incompatible /l/libtorch_cpu.so while searching for torch_cpu\nld.gold: error: cannot find -ltorch_cpu", "library-for-another-processor", "processor"),
        ("ld: skipping incompatible ../libs/libmine.a when searching for -lmine\nld: cannot find -lmine", "library-for-another-processor", "processor"),
        ("ERROR: Directory 'submodules/knn' is not installable. Neither 'setup.py' nor 'pyproject.toml' found.", "submodules-missing", "submodules/knn"),
        ("ninja: error: '/opt/rocm/lib/libamdhip64.so', needed by 'a.so', missing and no known rule to make it", "rocm-not-found", "ROCm"),
        ("ImportError: mine/_C.so: undefined symbol: _ZN2cv8fastFreeEPv", "missing-link-library", "link command"),
        ("RuntimeError: This needs torch>=2.1.0, but you have 1.11.0", "companion-newer-than-torch", "newer"),
        ("UnsatisfiableError: These are incompatible:\n  - a -> __glibc[version='>=2.17,<3.0.a0']", "requirement-unmet", "versions"),
        ("Call to `setuptools.build_meta.build_wheel` failed\nModuleNotFoundError: No module named 'torch'", "pip-build-isolation", "environment"),
        ('CMake Error at a.cmake:5 (find_package):\n  By not providing "FindCUDAToolkit.cmake" in CMAKE_MODULE_PATH', "cmake-too-old", "CMake"),
        ("a.h:9:1: error: invalid static_cast from type 'const torch::OrderedDict<A, B>' to type 'torch::OrderedDict<A, B>&'", "nvcc-miscompiles-header", "nvcc"),
        # PyTorch's own CMake files.
        ("CMake Error at cmake/Dependencies.cmake:9 (message):\n  Cannot find sleef", "cmake-package-not-found", "sleef"),
        ("CMake Error at cmake/Dependencies.cmake:9 (message):\n  pocketfft directory not found, expected\n  /p/third_party/pocketfft/", "submodules-missing", "pocketfft"),
        ("CMake Error at /p/CMakeTmp/CMakeLists.txt:9 (add_executable):\n  CUDA_STANDARD is set to invalid value '17'", "cmake-too-old", "CMake"),
        # A traceback that was cut off before its message.
        (f'  File "{SITE}/torch/utils/cpp_extension.py", line 9, in _join_cuda_home', "nvcc-not-found", "nvcc"),
        # Python 3 names the first part that is missing, and Python 2 all the rest.
        ("ModuleNotFoundError: No module named 'mine.layers'", "python-package-missing", "incomplete copy"),
        (f"  File \"{SITE}/other/net.py\", line 2, in <module>\nModuleNotFoundError: No module named 'mine.layers'", "requirement-unmet", "mine.layers"),
        ("  File \"/src/mine/net.py\", line 2, in <module>\nModuleNotFoundError: No module named 'mine.warp'", "extension-not-built", "mine.warp"),
        (f"  File \"{SITE}/mine/__init__.py\", line 2, in <module>\nModuleNotFoundError: No module named 'mine.helpers'", "file-not-found", "mine.helpers"),
        ("ImportError: Ray is not available", "python-package-missing", "Ray"),
        ("CMake Error at a.cmake:3 (message):\n  Cannot find libnvrtc.so", "cuda-library-not-found", "libnvrtc"),
        ("CMake Error at a.cmake:3 (add_library):\n  Cannot find source file:\n\n    /src/third-party/b/b.c", "submodules-missing", "third-party/b"),
        ("ops/a.cpp:5:31: error: expected primary-expression before '>' token\n   f(a.data_ptr<T>());", "companion-newer-than-torch", "data_ptr"),
        ("OSError: could not load library \"/a/libmine.so\"\nlibcufft.so.10: cannot open shared object file", "cuda-runtime-library-missing", "libcufft"),
        ("ModuleNotFoundError: No module named 'timm.layers'", "requirement-unmet", "timm.layers"),
        ("ImportError: No module named mine.layers", "python-package-missing", "mine.layers"),
        # Other tools' and projects' wordings.
        ("Could not find /p/lib/gloo/CMakeLists.txt\nDid you run 'git submodule update --init'?", "submodules-missing", "empty"),
        ("ImportError: /a/mine.so: undefined symbol: _ZTISt11range_error", "missing-link-library", "range_error"),
        ("ImportError: /a/mine.so: undefined symbol: _ZSt28__throw_bad_array_new_lengthv", "libstdcxx-older-than-compiler", "older"),
        ("ImportError: cannot import name 'nvcc' from 'mine.tools' (unknown location)", "package-is-an-empty-folder", "mine.tools"),
        ("ld: warning: libnvidia-fatbinaryloader.so.410.48, needed by /usr/lib/libcuda.so, not found", "driver-library-missing", "fatbinaryloader"),
        ("THCudaCheck FAIL file=THC/THCGeneral.cpp line=405 error=11 : invalid argument", "no-kernel-image", "architecture"),
        ("Successfully installed UNKNOWN-0.0.0\nModuleNotFoundError: No module named 'mine'", "setuptools-too-old", "newer"),
        ("Found conflicts! Looking for incompatible packages.", "requirement-unmet", "versions"),
        ("ModuleNotFoundError: No module named 'torchaudio'", "python-package-missing", "torchaudio"),
        ("ImportError: cannot import name '_overlaps'", "extension-not-built", "_overlaps"),
        ("a.py:3: UserWarning: The CUDA kernel is not available", "extension-not-built", "compiled part"),
        ("terminate called after throwing an instance of 'c10::Error'\n  what():  nvcc could not be found", "nvcc-not-found", "nvcc"),
        ("nvcc error   : '\"$CICC_PATH/cicc\"' died due to signal 9 (Kill signal)", "out-of-memory", "cicc"),
        ("[ 81.4] Out of memory: Killed process 77 (cc1plus) total-vm:4000000kB", "out-of-memory", "cc1plus"),
        ("pkg_resources.ContextualVersionConflict: (a 1.0, Requirement.parse('a>=2'), {'b'})", "requirement-unmet", "versions"),
        ("bash: ./build.sh: Permission denied", "permission-denied", "run"),
        ("非法指令 (核心已转储)", "illegal-instruction", "processor"),
        ("ModuleNotFoundError: No module named 'mine.ops'; 'mine' is not a package", "python-module-shadowed", "mine"),
        ("ERROR: Could not find a version that satisfies the requirement requirements.txt", "install-command-wrong", "mistyped"),
        ("error: option --editable not recognized", "setuptools-too-new", "removed"),
        ("ERROR: Package 'a' requires a different Python: 3.10.4 not in '<3.13,>=3.11'", "python-too-old", "later"),
        ("ld: cannot find -lnvToolsExt", "nvtoolsext-removed", "NVTX"),
        ('CMake Error at CMakeLists.txt:9 (target_link_options):\n  Unknown CMake command "target_link_options".', "cmake-too-old", "older"),
        ("This environment is externally managed", "system-python-protected", "package manager"),
        ("lto1: internal compiler error: original not compressed with zstd", "lto-versions-mixed", "intermediate"),
        ("fatal: No url found for submodule path 'third_party/a' in .gitmodules", "submodules-out-of-sync", "submodule"),
        ("OSError: /a/libmine.so: undefined symbol: __isoc23_strtol", "glibc-too-old", "glibc"),
        ("a.c:3:23: fatal error: stdatomic.h: No such file or directory", "gcc-too-old", "older"),
        ("OSError: no toolkit in /opt/cuda-11.8:/opt/cuda", "cuda-home-is-a-list", "colon"),
        ("ImportError: libnvcuvid.so.1: 无法打开共享对象文件", "driver-library-missing", "libnvcuvid"),
        ("ld: cannot find -lpython3.9", "libpython-missing", "libpython"),
        ("a.cpp:3:1: error: 'NPY_IN_ARRAY' was not declared in this scope", "numpy-too-new", "NPY_IN_ARRAY"),
        ("a.cpp:3:1: error: '__NR_pidfd_getfd' was not declared in this scope", "kernel-headers-too-old", "pidfd"),
        ("/usr/include/python3.10/pyconfig.h:9:12: fatal error: aarch64-linux-gnu/python3.10/pyconfig.h: No such file", "python-headers-missing", "headers"),
        ("cc1plus: fatal error: thirdparty/other/a.cpp: No such file or directory", "submodules-missing", "thirdparty/other"),
        ("error: unknown file type '.pyx' (from 'nms.pyx')", "missing-python-build-dependency", "module"),
        ("FATAL: kernel `k` is for sm80-sm100, but was built for sm50", "no-kernel-image", "sm50"),
        ("ImportError: libmine.so.2: cannot open shared obj", "shared-library-missing", "libmine"),
        ("ModuleNotFoundError: No module named 'tinycudann'", "python-package-missing", "tinycudann"),
        ('CMake Error at a.cmake:7 (message):\n  Compiling the CUDA compiler identification source file failed.\n\n  Compiler: /usr/bin/nvcc', "wrong-toolkit-found", "default place"),
        ('ops/a.cu(6): error: no suitable user-defined conversion from "const at::TensorBase" to "const at::Tensor" exists', "companion-newer-than-torch", "newer"),
        ("git@a.test: Permission denied (publickey).\nfatal: clone of 'git@a.test:b' into submodule path 'c' failed", "ssh-key-missing", "SSH"),
        ("AttributeError: 'build_ext' object has no attribute 'cython_sources'", "cython-too-new", "cython<3"),
        ("ModuleNotFoundError: No module named'mine._C'", "extension-not-built", "mine._C"),
        ("ImportError: torch-mine is not installed", "python-package-missing", "not installed"),
        ("error: The read operation timed out", "network-unreachable", "download"),
        ("/bin/sh: 1: cd: can't cd to /p/third_party/nccl/nccl", "submodules-missing", "third_party/nccl"),
        ("TypeError: 'no_grad' object is not callable", "companion-newer-than-torch", "no_grad"),
        # The same name, judged by the release.
        ("torch.__version__  = 1.7.1\nops.cpp:5:23: error: expected constructor, destructor, or type conversion before '(' token\n    5 | TORCH_LIBRARY_FRAGMENT(mine, m) {", "companion-newer-than-torch", "from 1.8"),
        (f"ImportError: {SITE}/mine.so: undefined symbol: _ZN3c104cuda20getCurrentCUDAStreamEs", "extension-built-against-other-torch", "from 1.4 to 1.7"),
        (f"ImportError: {SITE}/mine.cpython-311-x86_64-linux-gnu.so: undefined symbol: _ZN3c104cuda20getCurrentCUDAStreamEa", "extension-underlinked", "c10_cuda"),
        ('a.cu(3): error: identifier "cusparseSpMM_preprocess_v9" is undefined', "cuda-too-new-for-release", "cusparseSpMM_preprocess_v9"),
        # The same message, judged by whose file it is in.
        ("/src/pytorch/aten/src/ATen/Foo.cpp:1:1: error: 'AT_CHECK' was not declared in this scope", "stale-build-files", "AT_CHECK"),
        (f'CMake Error at {SITE}/torch/share/cmake/Caffe2/public/mkl.cmake:8 (target_link_libraries):\n  Cannot specify link libraries for target "caffe2::mkl" which is not built\n  by this project.', "torch-cmake-included-twice", "mkl.cmake"),
        ('CMake Error at cmake/Dependencies.cmake:8 (target_link_libraries):\n  Cannot specify link libraries for target "fbgemm" which is not built\n  by this project.', "submodules-out-of-sync", "submodule"),
        ("Building wheel torch-2.4.0\nCould not find any of CMakeLists.txt, LICENSE in /p/third_party/gloo\nDid you run 'git submodule update --init --recursive'?", "submodules-missing", "gloo"),
    ],
)  # fmt: skip
def test_a_rule_knows_the_kind_and_names_what_the_log_names(log, kind, named):
    finding = diagnose(log).findings[0]
    assert finding.id == kind and named in finding.cause + finding.fix


@pytest.mark.parametrize(
    ("files", "script", "kind"),
    [
        ({"a.cpp": "void f() { AT_CHECK(1); }"}, "g++ -fdiagnostics-color=always -c a.cpp", "torch-api-removed"),
        ({"a.cpp": "#include <cusparse_v9.h>"}, "g++ -c a.cpp", "cuda-library-not-found"),
        ({"a.cpp": "#include <optional>\nstd::optional<int> a;"}, "g++ -std=c++14 -c a.cpp", "gcc-too-old"),
        ({"a.c": "int main() {}"}, "gcc a.c -lnot_installed", "library-not-found"),
        (
            {"a.cpp": "#include <string>\nnamespace c10 { void f(const std::string&) {} }", "b.cpp": '#include <string>\nnamespace c10 { void f(const std::string&); }\nint main() { c10::f(""); }'},
            "g++ -D_GLIBCXX_USE_CXX11_ABI=0 -c a.cpp && g++ b.cpp a.o",
            "cxx11-abi-mismatch",
        ),
        ({"a.cpp": "void kernel(int); void f() { kernel(1); }"}, "g++ -shared -fPIC a.cpp -o a.so && $PYTHON -c 'import a'", "extension-lacks-own-code"),
        ({"CMakeLists.txt": "cmake_minimum_required(VERSION 3.10)\nproject(a NONE)\nfind_package(Torch REQUIRED NO_DEFAULT_PATH)"}, "cmake .", "torch-cmake-not-found"),
        ({"make.sh": "\r\ntrue\r\n"}, "bash make.sh", "windows-line-ends"),
        ({"mine/left.txt": ""}, "$PYTHON -c 'from mine import a'", "package-is-an-empty-folder"),
        ({"a.c": "int f;"}, "gcc -shared a.c -o a.so && $PYTHON -c 'import a'", "extension-misnamed"),
        ({"setup.py": "import a_helper"}, "$PYTHON setup.py", "missing-python-build-dependency"),
    ],
)  # fmt: skip
def test_what_real_tools_print(tmp_path, files, script, kind):
    write(tmp_path, files)
    command = ["sh", "-c", f"PYTHON={shlex.quote(sys.executable)}; {script}"]
    printed = subprocess.run(command, cwd=tmp_path, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True)
    assert diagnose(printed.stdout).findings[0].id == kind, printed.stdout


@pytest.mark.parametrize(
    ("log", "expected", "named"),
    [
        # The table of Python names tells which way the versions differ.
        ("AttributeError: module 'torch.library' has no attribute 'register_fake'", ("companion-newer-than-torch", "likely"), "from 2.4"),
        ("AttributeError: module 'torch' has no attribute 'irfft'", ("torch-api-removed", "likely"), "to 1.7"),
        ("AttributeError: module 'torch.jit' has no attribute 'script'", ("torch-api-removed", "likely"), "to 2.15"),
        ("ModuleNotFoundError: No module named 'torchvision.models.utils'", ("torch-api-removed", "likely"), "torchvision"),
        ("    from torch._six import inf\nImportError: cannot import name inf", ("torch-api-removed", "likely"), "inf"),
        ("AttributeError: module 'torch' has no attribute '__version__'", ("package-is-an-empty-folder", "possible"), "folder"),
        (f'  File "{SITE}/torch/nn/a.py", line 1\nImportError: cannot import name \'b\' from \'torch.nn.c\'', ("torch-installations-mixed", "possible"), "another PyTorch"),
        ("TypeError: meshgrid() got an unexpected keyword argument 'indexing'", ("companion-newer-than-torch", "possible"), "indexing"),
        # Checks that no rule has the wording of.
        ("RuntimeError: Sorry, the kernels need a GPU of compute capability 8.0 or higher", ("gpu-too-old-for-code", "likely"), "GPU"),
        ("RuntimeError: Your CUDA toolkit is too old for mine", ("wrong-toolkit-found", "likely"), "newer"),
        ("OSError: We were unable to locate hipcc", ("rocm-not-found", "likely"), "ROCm"),
        ("CMake Error at a.cmake:1 (message):\n  g++ must be at least 9", ("gcc-too-old", "likely"), "older"),
        # A CMake target has an owner, as a library has.
        ('CMake Error at a.cmake:1 (add_library):\n  Target "a" links to target "roc::rocblas" but the target was\n  not found.', ("rocm-not-found", "likely"), "roc::rocblas"),
        ('CMake Error at a.cmake:1 (add_library):\n  Target "a" links to target "Boost::boost" but the target was\n  not found.', ("cmake-package-not-found", "possible"), "Boost::boost"),
        # The planner knows which torchvision goes with a release.
        ("PyTorch version: 2.1.0\nBuilding wheel torchvision-0.19.0\ntorchvision/csrc/a.cpp:1:1: error: odd", ("companion-newer-than-torch", "likely"), "goes with torchvision 0.16"),
        ("PyTorch version: 2.1.0\nBuilding wheel torchvision-0.9.0\ntorchvision/csrc/a.cpp:1:1: error: odd", ("torch-api-removed", "likely"), "this is 0.9.0"),
        ("PyTorch version: 2.1.0\nBuilding wheel torchvision-0.16.1\ntorchvision/csrc/a.cpp:1:1: error: odd", ("companion-newer-than-torch", "possible"), "newer"),
        # A function that only returns a string shows its ABI by the tag that its twin has.
        ("PyTorch version: 2.0.0\nImportError: a.so: undefined symbol: _ZNK5torch8autograd4Node4nameEv", ("extension-built-against-other-torch", "likely"), "ABI"),
        (f"{SITE}/torch/include/c10/util/Exception.h:3:3: error: expected ';' before 'do'\n  do {{\nops.cpp:9:3: note: in expansion of macro 'AT_CHECK'", ("torch-api-removed", "possible"), "AT_CHECK"),
        # Messages as people pass them on.
        ("AT_CHECK was not declared in this scope", ("torch-api-removed", "likely"), "AT_CHECK"),
        ("got an unexpected keyword argument 'width'", ("requirement-unmet", "possible"), "version"),
        ("Failed to import FastOps module", ("extension-not-built", "possible"), "FastOps"),
        # musl's loader has words of its own.
        (f"OSError: Error relocating {SITE}/torch/lib/libc10.so: backtrace: symbol not found", ("wheel-for-another-platform", "likely"), "musl"),
        ("ImportError: cannot import name 'draw' from 'utils' (/src/other/utils.py)", ("python-module-shadowed", "possible"), "utils"),
        # A crash has no name, and the failed object beside it tells whose it was.
        ("make[2]: *** [a.cu.o] Error 139\nSegmentation fault (core dumped)", ("compiler-crash", "likely"), "compiler"),
        ("no space left on device", ("disk-full", "possible"), "full"),
        # A file of the project has the name of one of Python's own, and no newer Python would help.
        ("ImportError: cannot import name 'ceil' from partially initialized module 'math' (most likely due to a circular import) (/src/a/math.py)", ("python-module-shadowed", "likely"), "math"),
        ("ImportError: cannot import name 'lcm' from 'math' (/e/lib/python3.8/lib-dynload/math.so)", ("python-too-old", "likely"), "later"),
        # An old setuptools cannot read the name in pyproject.toml.
        ("Requested unknown from git+https://a.test/b has inconsistent name: filename has 'b', but metadata has 'unknown'", ("setuptools-too-old", "likely"), "newer"),
        ("Requested c from git+https://a.test/b has inconsistent name: filename has 'b', but metadata has 'c'", ("install-command-wrong", "likely"), "mistyped"),
        ("AttributeError: module 'setuptools.errors' has no attribute 'LinkError'", ("setuptools-too-old", "likely"), "newer"),
        ("ERROR: Package 'a' requires a different Python: 3.7.1 not in '>=3.8'", ("python-too-old", "likely"), "later"),
        ("ERROR: Package 'a' requires a different Python: 3.12.1 not in '<3.12,>=3.8'", ("python-too-new", "possible"), "changed"),
        ('ops/a.cu(9): error: no suitable constructor exists to convert from "c10::ScalarType" to "at::Type"', ("companion-newer-than-torch", "likely"), "newer"),
        ("RuntimeError: CUDA call failed: unknown error", ("nvidia-uvm-unknown-error", "possible"), "nvidia_uvm"),
        ("clang++: error: invalid linker name in argument '-fuse-ld=mold'", ("build-tool-missing", "likely"), "mold"),
        ("make: *** No targets specified and no makefile found.  Stop.", ("file-not-found", "possible"), "makefile"),
        ("The following packages are incompatible\n├─ a 1.0 would require", ("requirement-unmet", "likely"), "versions"),
    ],
)  # fmt: skip
def test_the_first_finding_and_how_sure_it_is(log, expected, named):
    finding = diagnose(log).findings[0]
    assert (finding.id, finding.confidence) == expected and named in finding.cause and "`" in finding.check


@pytest.mark.parametrize(
    ("log", "cause"),
    [
        ('CMake Error in CMakeLists.txt:\n  Target "a" requires the language dialect "CXX17" (with compiler extensions)', "cmake-too-old"),
        ("make: /old/env/bin/cmake: Command not found", "cmake-too-old"),
        ("nvcc error   : 'fatbinary' died with status 0x01", "compiler-crash"),
        ("ptxas fatal   : Value 'sm_30' is not defined for option 'gpu-name'", "unsupported-gpu-architecture"),
        ("cc1plus: error: a.hxx.gch: created by a different GCC executable [-Werror=invalid-pch]", "werror-new-compiler"),
        ("Installed CUDA version 12.4 does not match the version torch was compiled with 12.1 but since the APIs are compatible, accepting this combination", "torchvision-cuda-version-mismatch"),
        ('a.h:19:2: error: #error "Caffe2 requires Eigen to be at least 3.3.0."', "companion-newer-than-torch"),
    ],
)  # fmt: skip
def test_a_wording_that_other_causes_give_too_is_no_proof(log, cause):
    assert dict(verdicts(log)).get(cause, "possible") == "possible"


def test_bare_words_count_in_a_message_and_not_in_a_log():
    words = "nvcc could not be located\n"
    assert verdicts(words) == [("nvcc-not-found", "likely")]
    assert verdicts("copying a.py\n" * 9 + words) == verdicts("-- " + words) == []


def test_the_closing_words_of_a_failed_log_are_a_candidate_and_earlier_ones_are_not():
    words, steps, end = "nvcc could not be located\n", "copying a.py\n" * 200, "make: *** [all] Error 2\n"
    (finding,) = diagnose(steps + words + end).findings
    assert (finding.id, finding.confidence, finding.evidence[0].line) == ("nvcc-not-found", "possible", 201)
    assert verdicts(words + steps + end) == []


def test_a_later_error_of_another_kind_is_doubted_unless_the_first_is_vague():
    later = "ERROR: No matching distribution found for mine==1\n"
    found = verdicts("ImportError: libc10.so: cannot open shared object file\n" + later)
    assert found == [("torch-library-not-found", "likely"), ("no-published-wheel", "possible")]
    assert verdicts("ModuleNotFoundError: No module named 'mine'\n" + later)[0] == ("no-published-wheel", "likely")


def test_a_cuda_library_that_make_misses_may_have_moved_or_never_have_been_there():
    found = verdicts("make: *** No rule to make target '/usr/lib64/libcufft_static.a', needed by 'a'.")
    assert sorted(found) == [("cuda-library-not-found", "possible"), ("stale-cmake-cache", "possible")]


def test_the_wrong_abi_loses_only_symbols_that_take_a_string():
    lost = "a.cc:(.text+0x2): undefined reference to `c10::{}'\n".format
    strings = lost("a(std::string const&)") + lost("b(std::string)")
    assert verdicts(strings)[0] == ("cxx11-abi-mismatch", "likely")
    assert verdicts(strings + lost("c()") + lost("d(int)") + lost("e()"))[0] == ("missing-link-library", "possible")


def test_an_import_that_a_package_falls_back_from_is_not_its_failure():
    caught = "ImportError: cannot import name '_C' from 'mine'\n\nDuring handling of the above exception, another\n"
    assert verdicts(caught)[0] == ("extension-not-built", "likely")
    assert verdicts(caught + "a.cpp:1:10: fatal error: Python.h: No such file") == [
        ("python-headers-missing", "likely")
    ]


def test_a_warning_beside_another_error_is_only_a_candidate():
    warning = "a.py:1: UserWarning: Failed to initialize NumPy: _ARRAY_API not found\n"
    assert verdicts(warning) == [("numpy2-abi", "likely")]
    found = verdicts(warning + "OSError: CUDA_HOME environment variable is not set")
    assert found == [("nvcc-not-found", "likely"), ("numpy2-abi", "possible")]


@pytest.mark.parametrize(
    ("message", "expected"),
    [
        ("PyTorch is fine, but this driver is too old", {"topic": "driver", "trouble": "old"}),
        ("This torch extension was not compiled with CUDA", {"topic": "cuda", "trouble": "unbuilt"}),
        ("We need CUDA 11.0 or higher, but found 10.2", {"topic": "cuda", "trouble": "old"}),
        ("We need CUDA 11.0 or higher, but found 13.0", {"topic": "cuda", "trouble": "new"}),
        ("/usr/local/cuda/a.txt not found. Is CUDA fun?", {}),
    ],
)
def test_a_trouble_belongs_to_the_nearest_topic_of_its_sentence(message, expected):
    assert prose.read(message) == expected


def test_the_root_cause_comes_before_what_followed_from_it():
    log = 'CMakeCUDACompilerId.cu" failed.\n#error -- unsupported GNU version! gcc versions later than 10 are not\n'
    assert verdicts(log) == [("host-gcc-too-new-for-nvcc", "certain"), ("compiler-broken", "possible")]


def test_where_the_log_cannot_tell_each_candidate_has_its_check():
    found = diagnose(f"ImportError: {SITE}/torch/lib/libtorch_python.so: undefined symbol: _ZN5torch6secret3fooEv")
    assert [(item.id, item.confidence) for item in found.findings] == [
        ("torch-installations-mixed", "possible"),
        ("symbol-not-exported", "possible"),
    ]
    assert "`ldd " in found.findings[0].check and "`nm " in found.findings[1].check


@pytest.mark.parametrize("file", ["../aten/src/ATen/cpu/vec/vec256.h", "../third_party/gloo/gloo/math.h", "ops/knn.h"])
def test_an_extension_is_blamed_only_for_its_own_files(file):
    found = dict(verdicts(f"{file}:253:16: error: invalid conversion from 'int (*)()' to 'int' [-fpermissive]"))
    assert ("code-does-not-compile" in found) == (file == "ops/knn.h")


def test_an_error_that_may_only_follow_from_the_first_is_doubted():
    later = "a.h:9:8: error: 'uint8_t' does not name a type\n"
    assert verdicts(later) == [("missing-cstdint-new-gcc", "likely")]
    assert verdicts("a.h:1:1: error: stray '@' in program\n" + later) == [("missing-cstdint-new-gcc", "possible")]


def test_a_warning_is_no_cause_of_another_error():
    warning = "  Not compiling with CUDA.  Suppress this warning with -DUSE_CUDA=OFF.\n"
    assert verdicts(warning) == [("cuda-not-found-cpu-only", "possible")]
    assert verdicts(warning + "a.cpp:1:1: error: odd\n") == []
    assert verdicts("UserWarning: Failed to initialize NumPy: No module named 'numpy'") == []


def test_an_error_of_an_inner_cmake_counts_only_if_the_outer_one_stops():
    inner = "CMake Error at CMakeLists.txt:1 (CMAKE_MINIMUM_REQUIRED):\n  Compatibility with CMake < 3.5 has been removed from CMake.\n\n-- Configuring incomplete, errors occurred!\n"
    outer = "CMake Error at cmake/public/cuda.cmake:7 (message):\n  PyTorch requires CUDA 12.0 or above.\n-- Configuring incomplete, errors occurred!\n"
    assert verdicts(inner) == [("cmake4-policy-minimum", "certain")]
    assert verdicts(inner + "-- Configuring done (9.1s)\n") == []
    assert verdicts(inner + outer) == [("wrong-toolkit-found", "likely")]
    assert verdicts(outer.replace("-- Conf", "-- Configuring done\n-- Conf")) == [("wrong-toolkit-found", "likely")]


def test_errors_of_combined_files_that_were_tried_again_do_not_count():
    start = "$ cd /w/build && ninja -j2 -k0 install\n"
    combined = "FAILED: a.o\n" + "".join(f"a.cpp:{n}:1: error: 'uint8_t' does not name a type\n" for n in range(200))
    assert diagnose(start + combined + start + "[1/1] Linking\n").first_error == ()
    found = diagnose(start + combined + "FAILED: b.o\nb.cpp:1:10: fatal error: Python.h: No such file\nFAILED: c.o\n")
    assert [item.id for item in found.findings] == ["python-headers-missing"] and found.first_error[0].line == 204


BANNER = "Building wheel torch-{}\n-- The CXX compiler identification is GNU {}.2.0\n-- Caffe2: CUDA detected: {}\n"
ODD = "/src/pytorch/aten/src/ATen/native/cuda/Odd.cu(7): error: something new\n"


def test_a_clash_of_versions_is_a_finding_with_a_session_that_works(torchsmith):
    finding = diagnose(BANNER.format("1.8.1", 9, "11.8") + ODD).findings[0]
    assert (finding.id, finding.confidence) == ("cuda-too-new-for-release", "likely")
    session, tag = re.search(r"`nox -s (\S+) -- --tag (\S+)`", finding.fix).groups()
    assert tag == "v1.8.1"
    torchsmith("plan", "--driver", "610", "--session", session, "--tag", tag).ok()


@pytest.mark.parametrize(
    ("log", "expected"),
    [
        (BANNER.format("1.8.1", 9, "11.1") + ODD, []),
        (BANNER.format("1.8.1", 9, "11.8"), []),
        (BANNER.format("2.6.0", 12, "13.0") + ODD, [("cuda-too-new-for-release", "likely")]),
        (BANNER.format("2.6.0+cu130", 12, "13.0") + ODD, []),
        ("/usr/local/cuda-10.2/bin/nvcc -c a.cu\n" + ODD, []),
        ("/usr/local/cuda-11.8/bin/nvcc -I/usr/include/c++/13/ -c a.cu\n" + ODD, [("host-gcc-too-new-for-nvcc", "likely")]),
        ("/usr/local/cuda-11.8/bin/nvcc -c a.cu\n/usr/include/c++/13/tuple(9): error: odd\n", [("host-gcc-too-new-for-nvcc", "certain")]),
    ],
)  # fmt: skip
def test_only_versions_that_the_log_gives_can_clash_and_only_in_a_failure(log, expected):
    assert [verdict for verdict in verdicts(log) if verdict[0] != "commit-does-not-build"] == expected


def test_without_a_cause_the_stage_the_component_and_the_configuration_are_told(torchsmith, tmp_path):
    log = "  error: subprocess-exited-with-error\n  fatal: not a git repository (or any of the parent directories): .git\n"
    log += BANNER.format("2.1.0", 11, "11.8") + "CMake Error: build/temp.linux-aarch64-3.9\n-- Configuring done\n"
    log += "FAILED: a.o\n  /src/tools/b.cpp:7:1: error: odd\n  b.cpp:9:1: error: odder\nninja: build stopped\n"
    write(tmp_path, {"a.log": log})
    answer = torchsmith("diagnose", tmp_path / "a.log", "--json").ok().json
    assert answer == {
        "findings": [],
        "first_error": [{"line": 9, "text": "/src/tools/b.cpp:7:1: error: odd"}],
        "failure": {"stage": "compile", "component": "torch"},
        "configuration": {"building": "torch", "cuda": "11.8", "gcc": "11", "machine": "aarch64", "torch": "2.1.0"},
    }
    printed = torchsmith("diagnose", tmp_path / "a.log").ok().out
    assert "It failed while compiling torch. The log shows PyTorch 2.1.0, CUDA 11.8, GCC 11, aarch64." in printed
    assert diagnose("/p/third_party/fbgemm/src/A.cc:1:1: error: odd").failure.component == "fbgemm"


def test_a_name_from_the_log_cannot_become_a_command():
    (finding,) = diagnose("ImportError: lib$(reboot);x.so: cannot open shared object file").findings
    assert shlex.split(finding.check.split("`")[1])[4] == "lib$(reboot);x.so" and "'lib$(" in finding.check


@pytest.mark.parametrize(
    "values", [{}, {"cuda": "10.2", "torch": "1.5.0"}, {"cuda": "11.6", "torch": "1.8.2"}, {"cuda": "9.0"}]
)
def test_every_command_in_a_fix_works(torchsmith, values):
    text = " ".join(explain.fill(f"{rule.cause} {rule.fix} {rule.check}", values) for rule in rules.all_rules())
    assert not re.search(r"(?<!\$)\{", text)
    assert set(re.findall(r"`invoke ([a-z-]+)", text)) <= set(namespace.task_names)
    for command in set(re.findall(r"`nox -s ([^`]*)`", text)):
        words = [word for word in shlex.split(command) if word != "--"]
        # The example architecture is the user's to replace.
        torchsmith("plan", "--driver", "610", "--session", *[word.replace("8.0", "7.0") for word in words]).ok()


def test_every_check_is_valid_shell():
    commands = [explain.fill(rule.check, {}).split("`")[1] for rule in rules.all_rules() if rule.check]
    assert subprocess.run(["bash", "-n"], input="\n".join(commands), text=True).returncode == 0


def test_a_sentence_that_opens_with_the_build_has_a_capital():
    assert re.fullmatch(r"The session .* does\. The session .* does, as the session .*",
                        explain.fill("{build} does. {build} does, as {build} did", {}))  # fmt: skip
