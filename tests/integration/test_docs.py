"""The commands and settings that the manual shows."""

import os
import re
import shlex
import sys
from pathlib import Path

import pytest
from invoke.parser import Parser

from support.repositories import PROJECT, commit, copy_of_the_project, git, write
from support.running import COMMAND, KEPT_HOME, Site, run
from torchsmith.cli import program, registry
from torchsmith.cli.program import for_invoke
from torchsmith.config import options, settings
from torchsmith.facts import patchsets, projects
from torchsmith.plan import session

PAGES = [PROJECT / "README.md", *sorted(PROJECT.glob("docs/*.md"))]


def blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", page.read_text(), re.M | re.S)


def commands(tool):
    text = "\n".join(block.replace("\\\n", " ") for page in PAGES for block in blocks(page, "sh"))
    return [shlex.split(line, comments=True) for line in re.findall(rf"\b{tool} ([^\n&)]+)", text)]


def test_every_command_is_one_that_torchsmith_takes():
    for_invoke(PROJECT)
    for words in commands("invoke"):
        (task,) = Parser(contexts=registry.namespace.to_contexts()).parse_argv(program._name_positionals(words))
        if "--session" in task.flags:
            session.resolve(task.as_kwargs["session"] or "build-cpu-gcc12", settings.Settings())
            options.from_flags({name: value for name, value in task.as_kwargs.items() if name in options.FIELDS})
    for _, name, *rest in commands("nox"):
        assert session.is_well_formed(name) or name == "tests"
        program.parse_options(rest[1:])
    assert len(commands("invoke")) > 20 and len(commands("nox")) > 4


def test_every_settings_file_loads(tmp_path):
    samples = [block for page in PAGES for block in blocks(page, "toml")]
    for text in samples:
        if text.startswith("# projects/"):
            (tmp_path / "project.toml").write_text(text)
            assert projects.load(tmp_path / "project.toml").checks
            continue
        is_patch_set = "why = " in text
        (tmp_path / (patchsets.MANIFEST if is_patch_set else settings.FILE_NAME)).write_text(text)
        assert (
            patchsets.load(tmp_path).about.patches if is_patch_set else settings.load(tmp_path) != settings.Settings()
        )
    assert len(samples) >= 3


def test_every_task_and_option_is_in_the_manual():
    text = "".join(page.read_text() for page in PAGES)
    wanted = [*registry.namespace.task_names, *map(options.flag_of, options.FIELDS)]
    assert not [name for name in wanted if not re.search(rf"[` ]{name}[` ]", text)]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_every_link_leads_somewhere(page):
    for target, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
        linked = page.parent / target if target else page
        assert linked.exists(), target
        headings = re.findall(r"^#+ (.*)", linked.read_text(), re.M)
        assert not anchor or anchor in [re.sub(r"[^\w -]", "", text).lower().replace(" ", "-") for text in headings]


def block_with(page, text):
    (block,) = (block for block in blocks(PROJECT / "docs" / page, "sh") if text in block)
    return block


def run_as_written(site, script):
    """`invoke` and `nox` stand for the same commands of the installed package."""
    tool = shlex.join(COMMAND)
    functions = f'invoke() {{ {tool} "$@"; }}; nox() {{ {tool} build --session "$2"; }}\n'
    return run(["bash", "-ec", functions + script], site.folder, site.env).ok()


def test_the_page_on_sources_runs_as_written(tmp_path, github):
    (tmp_path / "site").mkdir()
    site, new_file = Site(tmp_path / "site", github, tag=None), "--- /dev/null\n+++ b/{0}.txt\n@@ -0,0 +1 @@\n+{0}\n"
    site.env["HOME"] = str(tmp_path)
    git(tmp_path, "clone", "--quiet", github / "pytorch/pytorch.git", "pytorch")
    git(github / "pytorch/vision.git", "archive", "--output", site.folder / "vision-0.6.0.tar.gz", "v0.6.0")
    write(tmp_path, {"fix.diff": new_file.format("fix")})
    write(site.folder / "patches/lms", {"patchset.toml": "why = 'A stand-in.'\n", "a.patch": new_file.format("lms")})
    run_as_written(site, block_with("sources.md", "invoke sync"))
    commit(site.folder / "pytorch", {"mine.txt": "mine\n"})
    run_as_written(site, block_with("sources.md", "invoke patches"))
    status = site.run("status", "--json").json
    assert (status["patches"], status["vision"]["origin"]) == (["fix"], "archive")
    assert len(list(site.folder.glob("patches/my-fix/*.patch"))) == 1


@pytest.mark.slow
def test_shards_by_hand_and_an_install_run_as_written(tmp_path, github):
    site = Site(tmp_path, github)
    site.env["HOME"] = str(tmp_path)
    with (tmp_path / "torchsmith.toml").open("a") as file:
        file.write("[defaults]\nprofile = 'lean'\n")
    assert "2 tests passed" in run_as_written(site, block_with("clusters.md", "shard-plan")).err
    site.build("build-cuda130-gcc12", "--arch", "9.0", "--until", "package").ok()
    script = f"({block_with('building.md', 'invoke env')}\npython -m venv ~/my-env)\n"
    assert "are installed" in run_as_written(site, script + block_with("building.md", "invoke install")).out
    site.remove_builds()


@pytest.mark.slow
def test_the_tutorial_runs_as_written(tmp_path, github):
    site = Site(copy_of_the_project(tmp_path / "clone"), github, tag=None)
    script = "".join(blocks(PROJECT / "docs/tutorial.md", "sh"))
    path = f"{Path(sys.executable).resolve().parent}:{os.environ['PATH']}"
    home = KEPT_HOME / "tutorial"  # It frees every build in its cache, and other tests run beside it.
    env = {**site.env, "PATH": path, "PYTHONPATH": "", "TORCHSMITH_HOME": str(home)}
    outcome = run(["bash", "-ec", script], site.folder, env).ok()
    assert "2.6.0+cpu.edited.lean built from source" in outcome.out
    assert {entry.suffix for entry in (home / "builds").iterdir()} == {".lock"}
