"""The commands and settings that the manual shows."""

import os
import re
import shlex
import sys
from pathlib import Path

import pytest
from invoke.parser import Parser

from support.repositories import PROJECT, copy_of_the_project
from support.running import Site, run
from torchsmith import options, settings
from torchsmith.cli import registry
from torchsmith.cli.program import for_invoke
from torchsmith.facts import patchsets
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
        (task,) = Parser(contexts=registry.namespace.to_contexts()).parse_argv(words)
        if "--session" in task.flags:
            session.resolve(task.as_kwargs["session"] or "build-cpu-gcc12", settings.Settings())
            options.from_flags({name: value for name, value in task.as_kwargs.items() if name in options.HELP})
    for _, name, *rest in commands("nox"):
        assert session.is_well_formed(name) or name == "tests"
        options.parse_arguments(rest[1:])
    assert len(commands("invoke")) > 20 and len(commands("nox")) > 4


def test_every_settings_file_loads(tmp_path):
    samples = [block for page in PAGES for block in blocks(page, "toml")]
    for text in samples:
        is_patch_set = "why = " in text
        (tmp_path / (patchsets.MANIFEST if is_patch_set else settings.FILE_NAME)).write_text(text)
        assert (
            patchsets.load(tmp_path).about.patches if is_patch_set else settings.load(tmp_path) != settings.Settings()
        )
    assert len(samples) >= 3


def test_every_task_and_option_is_in_the_manual():
    text = "".join(page.read_text() for page in PAGES)
    wanted = [*registry.namespace.task_names, *(f"--{name.replace('_', '-')}" for name in options.HELP)]
    assert not [name for name in wanted if not re.search(rf"[` ]{name}[` ]", text)]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_every_link_leads_somewhere(page):
    for target, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
        linked = page.parent / target if target else page
        assert linked.exists(), target
        headings = re.findall(r"^#+ (.*)", linked.read_text(), re.M)
        assert not anchor or anchor in [re.sub(r"[^\w -]", "", text).lower().replace(" ", "-") for text in headings]


@pytest.mark.slow
def test_the_tutorial_runs_as_written(tmp_path, github):
    site = Site(copy_of_the_project(tmp_path / "clone"), github, tag=None)
    script = "".join(blocks(PROJECT / "docs/tutorial.md", "sh"))
    path = f"{Path(sys.executable).resolve().parent}:{os.environ['PATH']}"
    outcome = run(["bash", "-ec", script], site.folder, {**site.env, "PATH": path, "PYTHONPATH": ""}).ok()
    assert "2.6.0+cpu.edited built from source" in outcome.out and not site.work_folders()
