"""Whatever came before, a wheel is what a fresh tree would give."""

import os
import random
import re
import sys
import time
import zipfile

import pytest

from support.repositories import commit, git, write
from support.running import KEPT_HOME, Site, run

CPU = "build-cpu-gcc12"
SAYS = 'extern "C" int says_{}() {{ return {}; }}\n'
MARK = '#include "mark.h"\n#ifndef FLAG\n#define FLAG 0\n#endif\n' + SAYS.format("mark", "FLAG + IN_HEADER")
# Two files that compile as one, and then mean something else. `says_pair` is 1 when each is compiled alone.
PAIRS = {
    "a default that -D overrides": ("#ifndef LEVEL\n#define LEVEL 2\n#endif\n", "#ifndef LEVEL\n#define LEVEL 2\n#endif\n#define RESULT LEVEL\n"),
    "a header's macro": ('#include "macro.h"\n', "#ifdef FROM_HEADER\n#define RESULT 2\n#else\n#define RESULT 1\n#endif\n"),
    "an overload": ("int pick(int) { return 2; }\n", "int pick(double) { return 1; }\n#define RESULT pick(0)\n"),
    "two details": ("namespace x { namespace detail { int get() { return 2; } } }\n", "namespace detail { int get() { return 1; } }\nnamespace x { int call() { return detail::get(); } }\n#define RESULT x::call()\n"),
    "a static in a header": ('#include "counter.h"\nint first_call = ++counter;\n', '#include "counter.h"\n#define RESULT (counter + 1)\n'),
    "a pragma": ('_Pragma("pack(1)")\n', "struct Padded { char a; int b; };\n#define RESULT (sizeof(Padded) == 8 ? 1 : 2)\n"),
}  # fmt: skip


def new_site(folder, github):
    folder.mkdir(exist_ok=True)
    site = Site(folder, github)
    with (folder / "torchsmith.toml").open("a") as settings:
        settings.write("[defaults]\nprofile = 'lean'\nuntil = 'torch'\n")
    return site


@pytest.fixture(scope="module")
def shared_site(tmp_path_factory, github):
    made = new_site(tmp_path_factory.mktemp("fresh"), github)
    yield made
    made.remove_builds()


@pytest.fixture
def site(shared_site):
    yield shared_site
    git(shared_site.folder / "pytorch", "reset", "--quiet", "--hard", "v2.6.0")
    git(shared_site.folder / "pytorch", "clean", "--quiet", "-fd")


def built(site, *flags, scratch=None, **env):
    """Each says_ function's answer, and each Python file, from the wheel that this build made."""
    flags += ("--scratch", scratch) if scratch else ()
    site.build(CPU, *flags, **env).ok()
    # CMake installs nothing that was linked in the same second as the installed copy, and the miniature is that quick.
    time.sleep(1 - time.time() % 1)
    work = next(scratch.glob("*/*/wheels")).parent if scratch else site.last_work()
    with zipfile.ZipFile(next(work.glob("wheels/torch/*.whl"))) as wheel:
        library = wheel.extract("torch/lib/libtorch_cpu.so", site.folder / "unpacked")
        found = {name: wheel.read(name) for name in wheel.namelist() if name.endswith(".py")}
    names = re.findall(r" T says_(\w+)", run(["nm", "-D", library]).ok().out)
    code = "import ctypes, sys; library = ctypes.CDLL(sys.argv[1]); print(*(library['says_' + name]() for name in sys.argv[2:]))"
    path = ":".join(str(path) for path in KEPT_HOME.glob("toolchains/gcc12-*/lib"))
    answers = run([sys.executable, "-c", code, library, *names], env={"LD_LIBRARY_PATH": path}).ok().out.split()
    return found | dict(zip(names, map(int, answers), strict=True))


def test_a_new_file_a_new_default_and_an_edit_with_an_old_time(site):
    tree, lists = site.folder / "pytorch", (site.folder / "pytorch/CMakeLists.txt").read_text()
    option = 'option(LOUD "" {})\nif(LOUD)\ntarget_compile_definitions(torch_cpu PRIVATE FLAG=10)\nendif()\n'
    assert "mark" not in built(site)
    write(tree, {"csrc/mark.cpp": MARK, "csrc/mark.h": "#define IN_HEADER 1\n"})
    assert built(site)["mark"] == 1
    write(tree, {"CMakeLists.txt": lists + option.format("OFF")})
    assert built(site)["mark"] == 1
    write(tree, {"CMakeLists.txt": lists + option.format("ON")})
    assert built(site)["mark"] == 11
    configured = (site.last_work() / "logs/configure.log").stat().st_mtime_ns
    write(tree, {"csrc/mark.h": "#define IN_HEADER 2\n"})
    os.utime(tree / "csrc/mark.h", (0, 0))
    assert built(site)["mark"] == 12
    assert (site.last_work() / "logs/configure.log").stat().st_mtime_ns == configured


def test_a_new_header_that_hides_one_which_the_cache_has_seen(site):
    assert "hidden" not in built(site, "--no-unity")
    write(site.folder, {"pytorch/csrc/outer.h": '#include_next "outer.h"\n' + SAYS.format("hidden", 2)})
    assert built(site, "--no-unity")["hidden"] == 2


def test_a_changed_patch_that_adds_a_file(site):
    patch = "--- /dev/null\n+++ b/csrc/{0}.cpp\n@@ -0,0 +1 @@\n+" + SAYS.replace("{}", "{0}", 1).replace("{}", "7")
    for name in ("one", "two"):
        write(site.folder, {"adds.patch": patch.format(name)})
        assert built(site, "--patch", "adds.patch").keys() & {"one", "two"} == {name}


def test_files_outside_the_tree(site, tmp_path):
    tree, flags = site.folder / "pytorch", ("--set", f"CXXFLAGS=-I{tmp_path}/near -I{tmp_path}/far")
    write(tmp_path, {"linked.cpp": SAYS.format("linked", 1), "far/mark.h": "#define IN_HEADER 1\n", "near/other.h": ""})
    write(tmp_path, {"absolute.h": "#define ABSOLUTE 1\n"})
    write(tree, {"csrc/mark.cpp": MARK + f'#include "{tmp_path}/absolute.h"\n' + SAYS.format("absolute", "ABSOLUTE")})
    (tree / "csrc/linked.cpp").symlink_to(tmp_path / "linked.cpp")
    wanted = {"linked": 1, "mark": 1, "absolute": 1}
    assert wanted.items() <= built(site, *flags).items()
    for name, file, text in (
        ("linked", "linked.cpp", SAYS.format("linked", 2)),
        ("absolute", "absolute.h", "#define ABSOLUTE 2\n"),
        ("mark", "near/mark.h", "#define IN_HEADER 2\n"),
    ):
        write(tmp_path, {file: text})
        os.utime(tmp_path / file, (0, 0))
        wanted[name] = 2
        assert wanted.items() <= built(site, *flags).items()


def test_a_users_files_are_never_combined(site):
    tree, groups = site.folder / "pytorch", []
    for number, (first, second) in enumerate(PAIRS.values()):
        says = SAYS.format(f"pair{number}", "RESULT")
        write(tree, {f"csrc/pair{number}_a.cpp": first, f"csrc/pair{number}_b.cpp": second + says})
        groups.append(f"csrc/pair{number}_a.cpp csrc/pair{number}_b.cpp")
    site.vouch_for(*groups)
    write(tree, {"csrc/macro.h": "#define FROM_HEADER\n", "csrc/counter.h": "#pragma once\nstatic int counter;\n"})
    lists = (tree / "CMakeLists.txt").read_text()
    write(tree, {"CMakeLists.txt": lists + "target_compile_definitions(torch_cpu PRIVATE LEVEL=1)\n"})
    git(tree, "add", ".")
    git(tree, "commit", "--quiet", "-m", "Mine")
    answers = built(site)
    assert {case: answers[f"pair{number}"] for number, case in enumerate(PAIRS)} == dict.fromkeys(PAIRS, 1)


def test_a_host_compiler_that_is_replaced_in_place(site):
    write(site.folder / "pytorch", {"csrc/mark.cpp": MARK, "csrc/mark.h": "#define IN_HEADER 0\n"})
    real = min(KEPT_HOME.glob("toolchains/gcc12-*/bin/x86_64-conda-linux-gnu-gcc"))
    env = {"PATH": f"{site.folder}/bin:{os.environ['PATH']}", "CC": f"{site.folder}/bin/gcc"}
    for flag in (1, 2):
        for name in ("gcc", "g++"):
            write(site.folder, {f"bin/{name}": f'#!/bin/sh\nexec {str(real)[:-3]}{name} -DFLAG={flag} "$@"\n'})
            (site.folder / "bin" / name).chmod(0o755)
        assert built(site, "--toolchain", "host", **env)["mark"] == flag


class Changes:
    """What a user may do between two builds."""

    def __init__(self, site, outside, chance):
        self.site, self.tree, self.outside, self.chance = site, site.folder / "pytorch", outside, chance
        self.lists, self.is_patched = (self.tree / "CMakeLists.txt").read_text(), False
        write(self.tree, {"csrc/mark.cpp": MARK, "csrc/mark.h": "#define IN_HEADER 0\n"})

    def _file(self, pattern):
        return self.tree / pattern.format(self.chance.choice("abc"))

    def write_source(self, number):
        (path := self._file("csrc/{}.cpp")).write_text(SAYS.format(path.stem, number))

    def remove_source(self, _):
        self._file("csrc/{}.cpp").unlink(missing_ok=True)

    def link_source(self, number):
        write(self.outside, {"linked.cpp": SAYS.format("linked", number)})
        if not (self.tree / "csrc/linked.cpp").is_symlink():
            (self.tree / "csrc/linked.cpp").symlink_to(self.outside / "linked.cpp")

    def edit_header(self, number):
        write(self.tree, {"csrc/mark.h": f"#define IN_HEADER {number}\n"})
        os.utime(self.tree / "csrc/mark.h", (number, number))

    def edit_submodule(self, number):
        write(self.tree, {"third_party/outer/extra.h": f"#define EXTRA {number}\n"})
        write(self.tree, {"csrc/extra.cpp": '#include "extra.h"\n' + SAYS.format("extra", "EXTRA")})

    def change_default(self, number):
        cached = f'set(LEVEL {number} CACHE STRING "")\ntarget_compile_definitions(torch_cpu PRIVATE FLAG=${{LEVEL}})\n'
        write(self.tree, {"CMakeLists.txt": self.lists + cached})

    def write_module(self, number):
        self._file("torch/{}.py").write_text(f"NUMBER = {number}\n")

    def remove_module(self, _):
        self._file("torch/{}.py").unlink(missing_ok=True)

    def commit(self, number):
        commit(self.tree, {"csrc/committed.cpp": SAYS.format("committed", number)})

    def toggle_patch(self, number):
        if not self.is_patched:
            text = "--- /dev/null\n+++ b/csrc/patched.cpp\n@@ -0,0 +1 @@\n+" + SAYS.format("patched", number)
            write(self.site.folder, {"mine.patch": text})
        self.site.run("unpatch" if self.is_patched else "patch", "mine.patch").ok()
        self.is_patched = not self.is_patched


@pytest.mark.parametrize(
    "rounds", [2, pytest.param(int(os.environ.get("TORCHSMITH_TEST_ROUNDS", "8")), marks=pytest.mark.slow, id="long")]
)
def test_any_changes_between_builds(tmp_path, github, rounds):
    site, chance = new_site(tmp_path / "site", github), random.Random(rounds)
    changes, done = Changes(site, tmp_path, chance), []
    kinds = [name for name in vars(Changes) if not name.startswith("_")]
    for number in range(1, rounds + 1):
        for kind in chance.sample(kinds, chance.randint(1, 3)):
            getattr(changes, kind)(number)
            done.append(kind)
        scratch = tmp_path / f"fresh-{number}"
        assert built(site) == built(site, "--no-unity", "--set", "CCACHE_DISABLE=1", scratch=scratch), done
    site.remove_builds()
