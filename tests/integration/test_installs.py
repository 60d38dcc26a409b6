"""torchsmith as other people's tools install it, and as their shells show it."""

import os
import pty
import re
import select
import shlex
import shutil
import subprocess
import sys

import pytest

from support.repositories import PROJECT, copy_of_the_project, git, write
from support.running import COMMAND, Site, run, wait_for

PLAIN = {"PYTHONPATH": ""}


def environment_with(folder, *requirements):
    run([sys.executable, "-m", "venv", folder], env=PLAIN).ok()
    run([folder / "bin/pip", "install", "--no-compile", *requirements], env=PLAIN).ok()
    return folder / "bin"


@pytest.mark.slow
@pytest.mark.parametrize("form", ["wheel", "git"])
def test_the_installed_command_does_the_main_job_in_an_empty_folder(tmp_path, github, form):
    if form == "wheel":
        run([sys.executable, "-m", "build", "--wheel", "--no-isolation", "--outdir", tmp_path, PROJECT]).ok()
        source = next(tmp_path.glob("*.whl"))
    else:
        clone = copy_of_the_project(tmp_path / "project")
        git(clone, "init", "--quiet")
        git(clone, "add", ".")
        for name in ("pytorch", "vision"):  # pip would fetch these, but for `update = none`.
            git(clone, "update-index", "--add", "--cacheinfo", f"160000,{git(PROJECT, 'rev-parse', f':{name}')},{name}")
        git(clone, "commit", "--quiet", "-m", "All")
        source = f"git+file://{clone}"
    command = environment_with(tmp_path / "env", source) / "torchsmith"
    (tmp_path / "empty").mkdir()
    site = Site(tmp_path / "empty", github, tag=None)

    def torchsmith(*arguments):
        return run([command, *arguments], site.folder, site.env | PLAIN).ok()

    write(site.folder, {"extra.patch": "--- /dev/null\n+++ b/torch/extra.py\n@@ -0,0 +1 @@\n+PATCHED = True\n"})
    torchsmith("sync", "--tag", "v2.6.0")
    torchsmith("patch", "extra.patch")
    assert "lms" in torchsmith("patches").out
    assert torchsmith("plan", "--session", "build-cpu-gcc12", "--json").json["version"] == "2.6.0+cpu.extra"
    built = torchsmith("build", "--session", "build-cpu-gcc12", "--profile", "lean")
    assert "2 tests passed" in built.err and "locking" not in built.err
    if form == "wheel":
        torchsmith("bundle", "--session", "build-cpu-gcc12", "--profile", "lean", "--output", "packed.tar")
        run(["tar", "-xf", "packed.tar"], site.folder).ok()
        status = run([site.folder / "packed/scripts/invoke", "status", "--json"], env=site.env | PLAIN)
        assert status.ok().json["patches"] == ["extra"] and (site.folder / "packed/tests/gpu/pytest.ini").exists()
    site.remove_builds()


@pytest.mark.slow
def test_a_nox_or_invoke_from_an_environment_of_its_own_as_with_pipx(tmp_path):
    tools, clone = environment_with(tmp_path / "env", "nox", "invoke"), copy_of_the_project(tmp_path / "a clone")
    env = {**PLAIN, "TORCHSMITH_HOME": str(tmp_path / "home")}
    assert "accepts GCC 5 to 8" in run([tools / "nox", "-s", "build-cuda102-gcc9"], clone, env).err
    planned = run([tools / "invoke", "plan", "--session", "build-cpu-gcc12", "--json"], clone / "src", env)
    assert planned.ok().json["release"] == "2.6.0"


@pytest.mark.parametrize(
    ("line", "expected"),
    [("torchsmith pat", ["patch", "patch-export", "patches"]), ("scripts/invoke patch l", ["lms"]),
     ("invoke unpatch mi", ["mine"]), ("invoke plan --session build-m", ["build-mine"]), ("invoke sync --f", ["--force", "--from"]),
     ("nox -s build-cuda10", ["build-cuda101-gcc7", "build-cuda102-gcc8"]), ("./scripts/nox -s x -- --profile ", ["full", "lean"]),
     ("nox -s x -- --skip-patch = cuda", ["cuda13", "cuda13-tensorpipe"]),
     ("nox -s x -- --no", ["--no-unity"]), ("invoke diagnose ", [])],
)  # fmt: skip
def test_bash_completes(torchsmith, folder, line, expected):
    write(folder, {"torchsmith.toml": "[sessions.build-mine]\nbase = 'build-cpu-gcc12'\n"})
    write(folder, {"patches/mine/patchset.toml": "why = 'Mine.'\n", "patches/mine/a.patch": ""})
    words = line.split(" ")
    script = f"""{torchsmith("completion").ok().out}
        COMP_WORDS=({shlex.join(words)}) COMP_CWORD={len(words) - 1}
        $(complete -p {words[0]} | grep -o '_torchsmith'); echo "${{COMPREPLY[@]}}" """
    assert run(["bash", "-c", script], folder, PLAIN).ok().out.split() == expected


@pytest.mark.skipif(not shutil.which("zsh"), reason="needs zsh")
@pytest.mark.parametrize(("typed", "expected"), [("invoke patch l", b"lms"), ("nox -s x -- --profile=l", b"lean")])
def test_zsh_completes_with_no_set_up_of_its_own(torchsmith, folder, typed, expected):
    (folder / "completion").write_text(torchsmith("completion").ok().out)
    ours, theirs = pty.openpty()
    env, seen = {"PATH": os.environ["PATH"], "TERM": "dumb", "HOME": str(folder)}, bytearray()
    shell = subprocess.Popen(["setsid", "--ctty", "zsh", "-f"], env=env, stdin=theirs, stdout=theirs, stderr=theirs)

    def shown():
        seen.extend(os.read(ours, 10_000) if select.select([ours], [], [], 0)[0] else b"")
        return seen

    try:
        os.write(ours, b". ./completion; echo ready$?\n")
        wait_for(lambda: b"ready0" in shown(), 60)
        os.write(ours, f"{typed}\t".encode())
        wait_for(lambda: expected in shown(), 60)
    finally:
        shell.kill()
        shell.wait()
        os.close(ours)
        os.close(theirs)
    assert b"not found" not in seen


@pytest.mark.parametrize("no_color", ["", "1"])
def test_no_color(folder, no_color):
    ours, theirs = pty.openpty()
    env = {"PATH": os.environ["PATH"], "TERM": "xterm", "PYTHONPATH": str(PROJECT / "src"), "NO_COLOR": no_color}
    assert subprocess.run([*COMMAND, "build", "--session", "nonsense"], env=env, stderr=theirs).returncode == 2
    assert bool(re.search(rb"\x1b\[(\d+;)*3\dm", os.read(ours, 10_000))) != bool(no_color)
    os.close(ours)
    os.close(theirs)


@pytest.mark.slow
def test_the_benchmark_measures_against_upstreams_own_build(tmp_path, github):
    (tmp_path / "site").mkdir()
    site = Site(tmp_path / "site", github)
    cases = [
        "baseline",
        "cold",
        "warm",
        "twin",
        "sample",
        "paired",
        "native",
        "slowest",
        "after-cpu",
        "edit",
        "unchanged",
        "list",
    ]
    where = ["--session", "build-cuda130-gcc12", "--folder", tmp_path / "bench", "--edit", "csrc/dot.cpp"]
    flags = ["--profile", "lean", "--arch", "9.0", "--until", "torch"]

    def bench(*words):
        return run(
            [sys.executable, PROJECT / "scripts/benchmark.py", *words, *where, "--", *flags], site.folder, site.env
        )

    table = bench(*cases).ok().out
    assert [line.split()[0] for line in table.splitlines()] == cases and table.count("of the baseline") == 3
    trees = ("baseline/*/*", "cold/*/*-edit.*", "warm/*/*")
    (baseline,), (edited,), (warm,) = (list(tmp_path.glob(f"bench/{tree}/pytorch")) for tree in trees)
    assert not re.search("mold|unity", (baseline / "build/build.ninja").read_text())
    assert re.search(r"^sample +(?!0\.0 )[\d.]+ s .* of this$", table, re.M)
    assert re.search(r"^paired .* [\d.]+ of upstream's, by 1 steps", table, re.M) and "upstream's slowest file" in table
    assert re.search(r"^native .* [\d.]+ of upstream's, by 1 steps", table, re.M)
    assert "cache_miss" not in (warm.parent / "ccache-torch.log").read_text()
    assert b"torchsmith_bench" in (edited / "csrc/dot.cpp").read_bytes() and not git(
        site.folder / "pytorch", "status", "--short"
    )

    kept, one_file = tmp_path / "bench/sample.costs", ("sample", "--every", "1", "--only", "dot.cpp")
    bench(*one_file).ok()
    kept.write_text(re.sub(r"^[\d.]+(?= .*dot\.cpp)", "77.0", kept.read_text(), flags=re.M))
    assert re.search(r"^sample of dot.cpp +77.0 s", bench(*one_file).ok().out, re.M)
    assert "no object file has 'absent'" in bench("sample", "--only", "absent").err
    site.remove_builds()
