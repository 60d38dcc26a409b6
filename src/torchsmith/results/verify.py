"""`invoke verify`: a build's wheels in a fresh environment, under the GPU suite. It uses no network."""

import re
import sys
import tempfile
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from xml.etree import ElementTree

from torchsmith.cache.workspace import Workspace
from torchsmith.core import console
from torchsmith.core.errors import CommandError, RefusedError, StepError, UsageError, listing
from torchsmith.core.process import Log
from torchsmith.core.versions import series
from torchsmith.host import gpus
from torchsmith.results import install
from torchsmith.results.install import Interpreter
from torchsmith.results.manifest import Results, Verification
from torchsmith.toolchain import environment, python

# faulthandler's words, where pytest had begun a test's line.
_SUDDEN_END = re.compile(
    r"(?:\S*/)?(?P<test>\S+::.+?) (?:Timeout \((?P<limit>[\d:]+)\)!|Fatal Python error: (?P<crash>.+))"
)


def verify(
    results: Results,
    workspace: Workspace,
    log: Log,
    *,
    require_gpu: bool = False,
    given_python: str | None = None,
    cuda_homes: Sequence[Path] = (),
    compilers: Mapping[str, str] = {},
) -> None:
    driver, manifest = gpus.probe(timeout=30), results.manifest
    on_gpu = bool(manifest.toolchain.cuda and driver.gpus)
    if require_gpu and not on_gpu:
        reason = "no GPU is visible" if manifest.toolchain.cuda else "this is a CPU build"
        raise RefusedError(f"--require-gpu was given, and {reason}", "Run `invoke doctor`.")
    base = install.examine(given_python) if given_python else _find_python(results)
    install.check_fit(results, base)
    links = install.find_libraries(results, base, cuda_homes)

    scratch = workspace.home / "tmp"
    scratch.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix="verify-", dir=scratch) as folder:
        env = environment.inherited()
        fresh = python.create_environment(base.path, Path(folder, "venv"), results.deps, env, log)
        target = install.examine(fresh)
        install.install(results, target, links, log, also=("pytest", "pytest-timeout"))
        if manifest.companions:  # The suite knows nothing of them.
            install.check_import(results, target, env, log)
        env |= {
            "TORCHSMITH_MANIFEST": str(results.manifest_path),
            "TORCHSMITH_DEVICES": "cpu,cuda" if on_gpu else "cpu",
            **{f"TORCHSMITH_{name}": compilers[name] for name in ("CC", "CXX", "CUDA_HOME") if name in compilers},
            "XDG_CACHE_HOME": folder,  # No kernel that another torch compiled is reused.
        }
        report = results.folder / "junit.xml"
        # A run without a GPU must not replace the record of one with a GPU.
        keeps_record = manifest.gpu_verified and not on_gpu
        report = Path(folder, "junit.xml") if keeps_record else report
        report.unlink(missing_ok=True)
        failure = _run_suite(fresh, workspace.suite, report, Path(folder), env, log)
        counts, failed = _read_report(report)

    if not keeps_record:
        gpu, version = (driver.gpus[0].name, driver.version) if on_gpu else (None, None)
        suite = "own" if workspace.settings.verify.suite else "tests/gpu"
        passed = failure is None and counts["passed"] > 0
        record = Verification(suite, passed, gpu, version, **counts)
        results.write(replace(manifest, gpu_verified=on_gpu and passed, verification=record))
    if failure:
        cause = f"{len(failed)} tests failed:\n  {listing(failed)}" if failed else str(failure)
        raise CommandError(cause, log=failure.log, log_offset=failure.log_offset)
    if not counts["passed"]:
        raise StepError(f"no test in {workspace.suite} passed")
    place = driver.gpus[0].name if on_gpu else "the CPU"
    console.say(f"  {counts['passed']} tests passed on {place}; {counts['skipped']} skipped for features left out")


def _find_python(results: Results) -> Interpreter:
    wanted = series(results.manifest.toolchain.python)
    for candidate in filter(None, (results.hints.python, f"python{wanted}", "python3", "python", sys.executable)):
        try:
            found = install.examine(candidate)
        except UsageError:
            continue
        if found.version == wanted:
            return found
    raise RefusedError(f"the wheels are for Python {wanted}, and none is on PATH", "Name one with --python.")


def _run_suite(
    python: Path, suite: Path, report: Path, cwd: Path, env: dict[str, str], log: Log
) -> CommandError | None:
    options = ["-v", "-rfEs", "-p", "no:cacheprovider", f"--junitxml={report}", f"--confcutdir={suite}"]
    cause = "the test suite did not run to its end"
    with console.progress("tests") as advance:

        def follow(line: str) -> None:
            nonlocal cause
            if end := _SUDDEN_END.match(line):
                how = f"crashed ({end['crash']})" if end["crash"] else f"hung, and was stopped after {end['limit']}"
                cause = f"{end['test']} {how}. The log has the stack of each thread"
            if percent := re.search(r"\[ *(\d+)%\]$", line):
                advance(int(percent[1]), 100)

        try:
            log.run([python, "-I", "-m", "pytest", *options, suite], env=env, cwd=cwd, on_line=follow)
        except CommandError as error:
            return CommandError(cause, log=error.log, log_offset=error.log_offset)
    return None


def _read_report(report: Path) -> tuple[dict[str, int], list[str]]:
    cases = list(ElementTree.parse(report).iter("testcase")) if report.exists() else []
    failed = [
        str(case.get("name")) for case in cases if case.find("failure") is not None or case.find("error") is not None
    ]
    skipped = sum(case.find("skipped") is not None for case in cases)
    return {"passed": len(cases) - len(failed) - skipped, "failed": len(failed), "skipped": skipped}, failed
