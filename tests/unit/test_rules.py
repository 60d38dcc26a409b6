"""The rules of build.toml and the shipped patch sets: each fault that they answer, at the edges of its range."""

import subprocess
from dataclasses import replace

import pytest
from packaging.requirements import Requirement

from support.planning import SETS, problems, request
from torchsmith.builders import cmake_summary
from torchsmith.core.download import Downloads
from torchsmith.facts import catalog
from torchsmith.host.machine import PLAIN_MACHINE
from torchsmith.plan.planner import make_plan
from torchsmith.plan.settings import for_project
from torchsmith.sources import overlay

RELEASES = list(catalog.releases().tags)
# The options that are on by default and look for a library outside the tree, with the first release that has each.
SEARCHING_OPTIONS = {
    **dict.fromkeys(("USE_CUDA", "USE_CUDNN", "USE_MAGMA", "USE_MPI", "USE_NCCL", "USE_NUMA"), "1.4.0"),
    **dict.fromkeys(("USE_NUMPY", "USE_OPENMP", "USE_ROCM"), "1.4.0"),
    "USE_KINETO": "1.8.0",
    "USE_CUSPARSELT": "2.1.0",
    "USE_XPU": "2.3.0",
    "USE_CUDSS": "2.5.0",
    "USE_CUFILE": "2.5.0",
    "USE_NVSHMEM": "2.8.0",
}


def plan(release, name="build-cpu-gcc12", machine="x86_64", **variant):
    return make_plan(request(name, release, **variant), replace(PLAIN_MACHINE, machine=machine))


def sets(*arguments, **options):
    return {item.name for item in plan(*arguments, **options).patch_sets}


def admits(requirements, name, version):
    return all(version in item.specifier for item in map(Requirement, requirements) if item.name == name)


def touches(change, path):
    return "/" + path.removeprefix(change.directory).lstrip("/") in change.diff


def patched(name, release, before, folder):
    """The folder that holds these files once the set is applied to them."""
    for path, text in before.items():
        (folder / "tree" / path).parent.mkdir(parents=True, exist_ok=True)
        (folder / "tree" / path).write_text(text)
    changes = overlay.changes_of(SETS[name], release, Downloads(folder / "downloads", True))
    changes = [change for change in changes if not before or any(touches(change, path) for path in before)]
    (folder / "patched").mkdir()
    assert overlay.try_on_copies(folder / "tree", changes, folder / "patched")
    return folder / "patched"


def compiles(command, source, folder):
    (folder / "source").write_text(source)
    return subprocess.run([*command, "-c", "source"], cwd=folder, capture_output=True).returncode == 0


@pytest.mark.parametrize("profile", ["lean", "full"])
def test_every_option_that_looks_for_a_library_is_decided(profile):
    for index, release in enumerate(RELEASES):
        known = {name for name, first in SEARCHING_OPTIONS.items() if RELEASES.index(first) <= index}
        assert known <= plan(release, "build-cuda128-gcc12", profile=profile).variables.keys(), release
    assert plan("2.14.0", "build-cuda130-gcc12").variables["USE_NVSHMEM"] == "0"
    assert plan("2.14.0", machine="aarch64").variables["USE_LLVM_BOLT"] == "0"


@pytest.mark.parametrize(
    ("search", "release", "name", "expected"),
    [
        ("find_library(OpenMP_libomp_LIBRARY NAMES omp gomp)", "2.6.0", "build-cpu-gcc12", "/ours/lib/libgomp.so"),
        ("find_library(LIBFFTW3 fftw3)", "1.13.1", "build-cpu-gcc8", "OFF"),
        ("find_package(pybind11 CONFIG)", "1.9.1", "build-cpu-gcc8", ""),
        ("find_package(CUB)", "1.5.0", "build-cuda102-gcc8", ""),
    ],
)
def test_the_machines_own_copy_is_not_found(tmp_path, search, release, name, expected):
    host = tmp_path / "host"
    (host / "lib").mkdir(parents=True)
    for file in ("lib/libomp.so", "lib/libfftw3.so", "pybind11Config.cmake", "CUBConfig.cmake"):
        (host / file).touch()
    variable = search.partition("(")[2].split()[0].rstrip(")") + "_DIR" * search.startswith("find_package")
    lines = ["cmake_minimum_required(VERSION 3.15)", "project(T NONE)", search, f'message("${{{variable}}}")']
    (tmp_path / "CMakeLists.txt").write_text("\n".join(lines))

    def found(folder, settings):
        command = ["cmake", "-Wno-dev", "--no-warn-unused-cli", "-B", folder, f"-DCMAKE_PREFIX_PATH={host}"]
        command += [f"-D{name}={value.format(prefix='/ours', site_packages='')}" for name, value in settings.items()]
        return subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, check=True).stderr.strip()

    assert found("plain", {}).startswith(str(host))
    assert found("ours", plan(release, name, blas="openblas").cmake) == expected


@pytest.mark.parametrize(
    ("release", "name", "flags", "refused"),
    [
        ("2.6.0", "build-cuda130-gcc12", "-DLIBKINETO_NOCUPTI -DLIBKINETO_NOROCTRACER", True),
        ("2.6.0", "build-cuda130-gcc12", "-DLIBKINETO_NOROCTRACER", False),
        ("2.6.0", "build-cpu-gcc12", "-DLIBKINETO_NOCUPTI", False),
        ("1.9.0", "build-cuda111-gcc8", "", False),
        ("2.13.0", "build-cuda130-gcc12", "-DLIBKINETO_NOROCTRACER", False),
        ("2.13.0", "build-cuda130-gcc12", "-DHAS_CUPTI", False),
        ("2.13.0", "build-cuda130-gcc12", "", True),
    ],
)
def test_a_profiler_that_lost_cupti_is_refused(release, name, flags, refused):
    found = cmake_summary.compare({"USE_KINETO": "1", "CXX flags": f"-DUSE_KINETO {flags}"}, plan(release, name), None)
    assert ["CUPTI" in problem.cause for problem in found] == [True] * refused


def test_cuda_11_takes_its_own_cub():
    assert "CMAKE_DISABLE_FIND_PACKAGE_CUB" not in plan("1.7.1", "build-cuda110-gcc8").cmake


def test_nnpack_is_given_six():
    for release in RELEASES[RELEASES.index("2.0.0") :]:
        assert plan(release).cmake["PYTHON_SIX_SOURCE_DIR"] == "{site_packages}" and "six" in plan(release).requirements


def test_xnnpacks_test_kernels_are_left_out_only_where_nothing_names_them():
    assert plan("2.6.0").cmake["XNNPACK_BUILD_ALL_MICROKERNELS"] == "OFF"
    assert "XNNPACK_BUILD_ALL_MICROKERNELS" not in plan("2.10.0").cmake


def test_2_7_finds_the_folder_that_it_would_clone_nccl_to(tmp_path):
    assert all(
        "no-nccl-clone" in sets("2.7.1", name, profile="lean") for name in ("build-cpu-gcc12", "build-cuda128-gcc12")
    )
    assert "no-nccl-clone" not in sets("2.6.0") | sets("2.8.0")
    assert (patched("no-nccl-clone", "2.7.0", {}, tmp_path) / "third_party/nccl").is_dir()


def test_2_4_finds_a_qnnpack_folder(tmp_path):
    assert "qnnpack-folder" in sets("2.4.0") - sets("2.3.1") - sets("2.5.0")
    assert (patched("qnnpack-folder", "2.4.0", {}, tmp_path) / "third_party/QNNPACK/Makefile").is_file()


def test_2_4_is_refused_with_a_cuda_that_has_no_nvtoolsext():
    assert problems("build-cuda129-gcc12", "2.4.1") == ["no-nvtoolsext"]
    assert problems("build-cuda128-gcc12", "2.4.1") == problems("build-cuda129-gcc12", "2.5.0") == []


def test_1_4_exports_throw_nccl_error(tmp_path):
    header = "torch/csrc/cuda/nccl.h"
    text = "namespace detail {\n\nvoid throw_nccl_error(ncclResult_t status);\n\nstatic inline void NCCL_CHECK(ncclResult_t status) {\n"
    assert "nccl-probe" in sets("1.4.1", "build-cuda102-gcc8")
    assert (
        "TORCH_CUDA_API void throw_" in (patched("nccl-probe", "1.4.0", {header: text}, tmp_path) / header).read_text()
    )


def test_no_release_pairs_an_unpatched_fft_with_mkl_2024():
    """2.13 copies such an input by itself."""
    for release in RELEASES[: RELEASES.index("2.13.0")]:
        versions = {part.wheel.split("-")[1] for part in plan(release).packages.extras}
        assert (versions, "mkl-strides" in sets(release)) in [({"2023.2.0"}, False), ({"2024.2.0"}, True)], release
    assert "mkl-strides" not in sets("2.6.0", blas="openblas")


def test_power_gets_a_pyyaml_that_builds_without_cython():
    on_power = plan("1.9.0", machine="ppc64le").requirements
    assert admits(on_power, "pyyaml", "5.3.1") and not admits(on_power, "pyyaml", "5.4.1")
    assert admits(plan("1.9.0").requirements, "pyyaml", "5.4.1")


def test_power_gets_its_vector_code_corrected():
    assert "power-vsx" in sets("1.13.1", machine="ppc64le") - sets("1.13.1") - sets("1.9.0", machine="ppc64le")


def test_2_0_links_with_a_gloo_of_an_earlier_standard(tmp_path):
    header = "torch/csrc/distributed/c10d/ProcessGroupGloo.hpp"
    store = "struct Store { static constexpr int kDefaultTimeout = 30; virtual ~Store(); };"
    user = f"""#include <string>
#include <vector>
namespace gloo {{ {store} }}
namespace c10d {{ {store} }}
struct Waiting {{ virtual void wait(const std::vector<std::string>&) = 0; }};
struct Server {{ void wait(const std::vector<std::string>&, const int&); }};
struct GlooStore : gloo::Store, Waiting {{
    void wait(const std::vector<std::string>& keys) override {{
      store_->wait(keys, Store::kDefaultTimeout);
    }}
    Server* store_;
}};
Waiting* make() {{ return new GlooStore; }}
"""
    gloo = f"namespace gloo {{ {store} constexpr int Store::kDefaultTimeout; Store::~Store() {{}} }}"
    assert compiles(["g++", "-xc++", "-std=c++11", "-fPIC", "-o", "gloo.o"], gloo, tmp_path)
    subprocess.run(["ar", "rc", "libgloo.a", "gloo.o"], cwd=tmp_path, check=True)

    def linking(tree):
        command = ["g++", "-std=c++17", "-fPIC", "-shared", "-xc++", tree / header, "-L.", "-lgloo"]
        return subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)

    assert linking(patched("gloo-timeout", "2.0.1", {header: user}, tmp_path)).returncode == 0
    assert "multiple definition" in linking(tmp_path / "tree").stderr
    assert "gloo-timeout" in sets("2.0.1") - sets("2.0.1", profile="lean") - sets("1.13.1") - sets("2.1.0")


def test_2_0_gets_its_includes_under_gcc_13():
    assert "gcc13-includes" in sets("2.0.1", "build-cpu-gcc13") - sets("2.0.1") - sets("2.1.0", "build-cpu-gcc13")


@pytest.mark.parametrize(
    ("release", "machine", "has_mold"),
    [("2.8.0", "aarch64", True), ("2.9.0", "aarch64", False), ("2.14.0", "x86_64", True), ("2.9.0", "ppc64le", True)],
)
def test_mold_never_meets_the_linker_script_of_arm(release, machine, has_mold):
    assert ("mold" in plan(release, machine=machine).packages.specs) == has_mold


def test_fbgemms_werror_spares_the_warning_of_gcc_12(tmp_path):
    source, strict = "int f() { int x; return x; }", ["-xc++", "-Wall", "-Werror"]
    assert not compiles(["g++", *strict], source, tmp_path)
    assert compiles(["g++", *plan("2.3.1").variables["CXXFLAGS"].split(), *strict], source, tmp_path)
    assert "CXXFLAGS" not in plan("2.3.1", "build-cpu-gcc11").variables
    assert plan("2.7.1", "build-cpu-gcc14").variables["CXXFLAGS"] == plan("2.3.1").variables["CXXFLAGS"]


@pytest.mark.parametrize(
    ("release", "cuda", "helped"),
    [("2.9.0", "132", True), ("2.11.0", "132", True), ("2.11.0", "131", False), ("2.12.0", "132", False)],
)
def test_thrusts_headers_are_included_for_the_releases_that_forget_them(release, cuda, helped):
    flags = plan(release, f"build-cuda{cuda}-gcc13", arch="9.0").variables.get("TORCH_NVCC_FLAGS", "")
    assert ("thrust/pair.h" in flags) == helped


@pytest.mark.parametrize(
    ("release", "session", "name", "needed"),
    [
        ("2.3.1", "build-cpu-gcc12", "CXXFLAGS", "-Wno-error=maybe-uninitialized"),
        ("2.9.1", "build-cpu-gcc14", "CFLAGS", "-Wno-error=incompatible-pointer-types"),
        ("2.9.1", "build-cuda132-gcc13", "TORCH_NVCC_FLAGS", "thrust/distance.h"),
        ("1.9.0", "build-cuda118-gcc10", "TORCH_NVCC_FLAGS", "-DCUB_WRAPPED_NAMESPACE=at_cuda_detail"),
    ],
)
def test_a_users_flags_follow_those_that_the_build_needs(release, session, name, needed):
    variables = plan(release, session, arch="8.0", set=(f"{name}=-g", "USE_NUMA=1")).variables
    assert variables[name].split()[-2:] == [needed, "-g"] and variables["USE_NUMA"] == "1"


@pytest.mark.parametrize(
    ("given", "expected"),
    [
        ({}, "-ccbin {cxx}"),
        ({"NVCC_FLAGS": "-lineinfo"}, "-ccbin {cxx} -lineinfo"),
        ({"NVCC_FLAGS": "-g -ccbin=g++-7"}, "-g -ccbin=g++-7"),
        ({"NVCC_FLAGS": "--compiler-bindir g++-7"}, "--compiler-bindir g++-7"),
    ],
)
def test_an_old_torchvision_gets_one_host_compiler_whatever_flags_are_set(given, expected):
    vision = plan("1.5.0", "build-cuda102-gcc8", arch="7.0").projects[1]
    variables = for_project(vision.variables, {**given, "TORCHVISION_USE_PNG": "0"})
    assert (variables["NVCC_FLAGS"], variables["TORCHVISION_USE_PNG"]) == (expected, "0")


def test_xnnpack_may_mix_pointers_under_gcc_14():
    assert plan("2.9.1", "build-cpu-gcc14").variables["CFLAGS"] == "-Wno-error=incompatible-pointer-types"
    assert "CFLAGS" not in plan("2.9.1", "build-cpu-gcc13").variables


@pytest.mark.parametrize(
    ("release", "expected"),
    [("2.12.1", {"nnpack", "xnnpack"}), ("2.13.0", {"nnpack"}), ("2.15.0", {"nnpack"}), ("2.16.0", set())],
)
def test_the_full_profile_drops_what_the_published_wheel_dropped(release, expected):
    features = plan(release).features
    assert {name for name in ("nnpack", "xnnpack") if features[name]} == expected and features["pytorch_qnnpack"]


def test_python_3_10_ends_with_2_14():
    assert problems("build-cpu-gcc13", "2.14.1", python="3.10") == []
    assert problems("build-cpu-gcc13", "2.15.0", python="3.10") == ["python-unsupported"]


def test_only_1_7_0_needs_the_backport_of_dataclasses():
    assert [release for release in RELEASES if "dataclasses" in plan(release).requirements] == ["1.7.0"]


@pytest.mark.parametrize(
    ("release", "arch", "expected"), [("2.14.0", "7.5", True), ("2.15.0", "7.5", False), ("2.15.0", "7.5;8.0", True)]
)
def test_flash_attention_is_planned_as_cmake_will_have_it(release, arch, expected):
    assert plan(release, "build-cuda130-gcc13", arch=arch).features["flash_attention"] == expected


@pytest.mark.parametrize(
    ("release", "name", "beside", "expected"),
    [
        ("2.0.1", "build-cpu-gcc13", "build-cpu-gcc12", "gcc13-submodules"),
        ("2.1.2", "build-cuda117-gcc11", "build-cuda118-gcc11", "kineto-cupti-118"),
    ],
)
def test_submodules_that_do_not_compile_are_refused(release, name, beside, expected):
    assert expected in problems(name, release) and expected not in problems(beside, release)
    assert expected not in problems(name, release, profile="lean")


def test_gcc_14_does_not_compile_the_bundled_nccl():
    assert plan("2.6.0", "build-cuda128-gcc14", arch="9.0").variables["USE_SYSTEM_NCCL"] == "1"
    assert plan("2.6.0", "build-cuda128-gcc13", arch="9.0").variables.get("USE_SYSTEM_NCCL") != "1"


def test_tensorpipe_asks_cuda_13_for_the_compute_mode(tmp_path):
    file = "third_party/tensorpipe/tensorpipe/channel/cuda_ipc/context_impl.cc"
    text = """    // which prevent access from an other process.
    if (props.computeMode != cudaComputeModeDefault) {
      TP_VLOG(4) << "CUDA IPC channel is not viable because CUDA device "
"""
    assert "props.computeMode" not in (patched("cuda13-tensorpipe", "2.6.0", {file: text}, tmp_path) / file).read_text()
    with_13 = sets("2.6.0", "build-cuda130-gcc12") - sets("2.6.0", "build-cuda130-gcc12", profile="lean")
    assert "cuda13-tensorpipe" in with_13 - sets("2.6.0", "build-cuda128-gcc12")


def test_1_8_has_kineto_only_with_cuda():
    found = [plan(*case).features["kineto"] for case in (("1.8.1",), ("1.8.1", "build-cuda111-gcc8"), ("1.9.0",))]
    assert found == [False, True, True]


def test_nvcc_13_3_is_refused_for_the_releases_of_cpp17():
    assert problems("build-cuda133-gcc13", "2.11.0") == ["nvcc133-typename"]
    assert problems("build-cuda132-gcc13", "2.11.0") == problems("build-cuda133-gcc13", "2.12.0") == []
