"""The torch step: configure, compare CMake's answer with the plan, compile, and make the wheel."""

import os
from collections.abc import Callable
from pathlib import Path

from torchsmith import files
from torchsmith.build import cmake_summary, compiling
from torchsmith.build.job import Job
from torchsmith.errors import StepError


def run(job: Job) -> bool:
    inputs = (job.mirrored.fingerprints["torch"], job.build_inputs, job.plan.version, job.plan.options.no_unity)
    return job.work.once("torch", inputs, lambda: _build(job), intact=job.raw_wheel("torch") is not None)


def make_wheel(job: Job, name: str, tree: Path, env: dict[str, str], on_line: Callable[[str], None]) -> None:
    # setuptools never removes a file from its staging folders, so a deleted module would live on.
    for staged in [*tree.glob("build/lib.*"), *tree.glob("build/bdist.*")]:
        files.remove(staged)
    destination = files.fresh_folder(job.raw_wheels(name))
    # Packaging rewrites the wheel, so compressing it here would be wasted.
    command = ("setup.py", "bdist_wheel", "--compression=stored", "--dist-dir", destination)
    job.work.log(name).run([job.toolchain.python, *command], env=env, cwd=tree, on_line=on_line)


def _build(job: Job) -> None:
    tree = job.work.path / "pytorch"
    if job.work.steps.get("torch", {}).get("seconds", 0) == 0:
        (job.work.path / "ccache.log").unlink(missing_ok=True)
    if job.plan.front_end == "pep517":
        _build_with_backend(job, tree)
        return
    job.work.once(
        "configure", job.build_inputs, lambda: _configure(job, tree), intact=(tree / "build/build.ninja").exists()
    )
    compiling.compile_torch(job, tree)
    with compiling.ninja_progress("compiling") as follow:
        make_wheel(job, "torch", tree, job.env, follow)


def _forget_build(tree: Path) -> None:
    """A CMake cache beats changed variables, so it goes, with all that it produced. ccache refills the rest."""
    for stale in [tree / "build", *tree.glob("torch/lib/*.so*"), *tree.glob("torch/lib/*.a")]:
        files.remove(stale)


def _configure(job: Job, tree: Path) -> None:
    _forget_build(tree)
    lines: list[str] = []
    command = (job.toolchain.python, "setup.py", "build", "--cmake-only")
    job.work.log("configure").run(command, env=job.env, cwd=tree, on_line=lines.append)
    _compare(job, lines, "configure")
    align_times(list(tree.glob("build/aten/src/ATen/ops/*.h")))


def align_times(headers: list[Path]) -> None:
    """GCC's `#pragma once` takes files of equal content for one file only if they date from the same second.

    Some generated headers are equal. Left to chance, that changes the preprocessed text, and ccache misses.
    """
    earliest = min((header.stat().st_mtime_ns for header in headers), default=0)
    for header in headers:
        os.utime(header, ns=(earliest, earliest))


def _compare(job: Job, lines: list[str], log_name: str) -> None:
    if problems := cmake_summary.compare(cmake_summary.parse("".join(lines)), job.plan, job.toolchain.cuda):
        raise StepError.because(problems, f"Nothing was compiled. The log is {job.work.log(log_name).path}")


def _build_with_backend(job: Job, tree: Path) -> None:
    """scikit-build-core configures and compiles in one command, so the comparison interrupts it."""
    job.work.once("configure", job.build_inputs, lambda: _forget_build(tree))
    lines: list[str] | None = []
    with compiling.ninja_progress("compiling") as follow:

        def read(line: str) -> None:
            nonlocal lines
            follow(line)
            if lines is not None:
                lines.append(line)
                if line.startswith("-- Configuring done"):
                    _compare(job, lines, "torch")
                    lines = None

        destination = files.fresh_folder(job.raw_wheels("torch"))
        command = ("-m", "build", "--wheel", "--no-isolation", "-Cbuild-dir=build", "--outdir", destination)
        job.work.log("torch").run([job.toolchain.python, *command], env=job.env, cwd=tree, on_line=read)
