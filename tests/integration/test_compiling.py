"""What becomes of a group that does not compile, with real CMake, ninja and GCC."""

import os
from types import SimpleNamespace

import pytest

from support.planning import request
from support.repositories import PROJECT, write
from support.running import KEPT_HOME, run
from torchsmith.builders.compiling import Compilation, cuts_name
from torchsmith.builders.tuning import Tuning
from torchsmith.builders.unity import trust
from torchsmith.builders.unity.costs import Costs
from torchsmith.builders.unity.groups import format_groups
from torchsmith.cache.workspace import Workspace
from torchsmith.config.settings import Settings
from torchsmith.core.errors import CommandError
from torchsmith.core.process import Log
from torchsmith.host.machine import PLAIN_MACHINE
from torchsmith.plan.planner import make_plan
from torchsmith.toolchain import conda

GROUPS = [tuple(f"{letter}{index}.cpp" for index in range(3)) for letter in "abcdef"]


@pytest.fixture(scope="module")
def env():
    plan = make_plan(request("build-cpu-gcc12", "2.6.0"), PLAIN_MACHINE)
    tools = conda.install(plan.packages, Workspace(PROJECT, KEPT_HOME, Settings())) / "bin"
    return {"PATH": f"{tools}:{os.environ['PATH']}", "CXX": str(next(tools.glob("*-linux-gnu-g++")))}


def compilation_of(folder, env, changed):
    tree, names = folder / "tree", [name for group in GROUPS for name in group]
    project = f"cmake_minimum_required(VERSION 3.18)\nproject(p CXX)\nadd_library(p {' '.join(names)})\n"
    write(tree, {"CMakeLists.txt": project} | {name: f"int {name[:2]};\n" for name in names} | changed)
    run(["cmake", "-GNinja", "-S", tree, "-B", tree / "build"], env=env).ok()
    write(folder, {"groups.txt": format_groups(GROUPS)})
    trust.write_sums(folder / "groups.txt", tree, names)
    site = SimpleNamespace(tree=tree, build=tree / "build", env=env)
    costs = Costs({f"CMakeFiles/p.dir/{group[0]}.o of 3 files": 99 - at for at, group in enumerate(GROUPS)})
    return Compilation(site, "all", Log(folder / "log"), costs, Tuning(), folder / "groups.txt", False, [], folder)


@pytest.mark.parametrize("name", GROUPS[0])
def test_an_error_that_a_file_has_by_itself_stops_the_build_at_once(tmp_path, env, name):
    compilation = compilation_of(tmp_path, env, {name: "#include <absent.h>\n"})
    with pytest.raises(CommandError) as failure:
        compilation.run(jobs=1)
    last_run = (tmp_path / "log").read_text()[failure.value.log_offset :]
    assert f"{name}:1:10: fatal error: absent.h" in last_run and "unity_" not in last_run
    assert not list(tmp_path.rglob("f0.cpp.o")) and not list(tmp_path.glob(cuts_name("*")))


def test_files_that_only_clash_are_parted_and_the_cut_is_kept(tmp_path, env):
    compilation = compilation_of(tmp_path, env, dict.fromkeys(("a0.cpp", "a2.cpp"), "static int same = 1;\n"))
    assert compilation.run(jobs=1) and (tmp_path / "tree/build/libp.a").exists()
    assert [group for group in compilation.open()[1] if group[0] < "b"] == [("a0.cpp", "a1.cpp"), ("a2.cpp",)]
