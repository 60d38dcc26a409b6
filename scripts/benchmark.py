"""`scripts/bench CASE... --session NAME [-- OPTIONS]`: measures a session against upstream's own build.

Each case has a build tree of its own under --folder. A case that is interrupted goes on, and its times add up.
"""

import argparse
import os
import re
import resource
import sys
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
sys.path.insert(0, str(ROOT / "src"))

import pairs
import running

from torchsmith.builders.unity import costs
from torchsmith.cache.workspace import Workspace
from torchsmith.cli import output, program
from torchsmith.cli.failures import exit_code_of
from torchsmith.cluster import shard_worker, shards
from torchsmith.config import options
from torchsmith.core import files, process
from torchsmith.core.errors import StepError, UsageError
from torchsmith.host.resources import read
from torchsmith.plan import session as sessions
from torchsmith.steps.build import Build
from torchsmith.steps.folder import WorkFolder
from torchsmith.steps.order import Order

Figures = dict[str, float]
_SAMPLED = ("sample", "paired", "slowest", "native", "extensions")
_MODEL = "model "
_UNIT_STEP = re.compile(r"^build (\S+\.o): \S+ \S*/unity_", re.M)


@dataclass(frozen=True)
class Bench:
    order: Order
    arguments: list[str]
    folder: Path
    edited: str
    every: int
    only: str

    def order_for(self, tree: str, cache: str, until: str, *settings: str) -> Order:
        settings += (f"CCACHE_DIR={self.folder / cache}",)
        order = replace(self.order, variant=replace(self.order.variant, set=self.order.variant.set + settings))
        return order.running(scratch=str(self.folder / tree), until=until)

    def with_baseline_cache(self, tree: str, until: str) -> Order:
        """In depend mode ccache runs no preprocessor of its own, so filling the cache does not slow the baseline."""
        return self.order_for(tree, "baseline-cache", until, "CCACHE_DEPEND=1")

    def build(self, order: Order) -> Figures:
        """From configuring to the torch wheel, which is what the baseline does."""
        with Build.open(order) as build:
            build.run()
            return _times(build.work, "torch") | {"jobs": build.plan.jobs}

    def _baseline(self) -> WorkFolder:
        with Build.open(self.with_baseline_cache("baseline", "toolchain")) as build:
            env = _as_upstream(build)
            command = (build.toolchain.python, "setup.py", "bdist_wheel", "--dist-dir", self.folder / "baseline-wheel")
            tree, log = build.project().copy.tree, build.work.log("baseline")
            build.work.once("baseline", build.identity, lambda: log.run(command, env=env, cwd=tree))
            return build.work

    def baseline(self) -> Figures:
        return _times(self._baseline(), "baseline")

    def twin(self) -> Figures:
        """Our wheel, to compare with the baseline's. A step that is the same in both keeps its object and its time."""
        theirs, work = _object_seconds(self._baseline()), _built(self.with_baseline_cache("twin", "torch"))
        own, steps = _UNIT_STEP.findall(read(work.path / "pytorch/build/build.ninja")), _object_seconds(work)
        compiling = sum(steps[name] if name in own else theirs[name] for name in steps)
        return {"seconds": work.steps["torch"].seconds, "compile_seconds": compiling}

    @contextmanager
    def _steps(self, order: Order) -> Iterator[tuple[Build, list[shards.Pair]]]:
        with Build.open(order) as build:
            build.run()
            compilation = build.project().configure()
            assert compilation
            found = [pair for pair in shards.compile_steps(compilation, build.plan.jobs) if self.only in pair[0].output]
            if not found:
                raise UsageError(f"no object file has {self.only!r} in its path", "Give --only a part of one, as cuda.")
            yield build, found

    def sample(self) -> Figures:
        """Estimates the processor time of upstream's compile steps, from some that are spread over all costs."""
        with self._steps(self.order_for("sample", "unused-cache", "preflight").running(no_unity=True)) as (
            build,
            found,
        ):
            chosen = [step for step, _ in pairs.spread(found, self.every)]
            seconds = self._time_steps(build, chosen)
        return {"seconds": round(sum(seconds[step.output] for step in chosen) * len(found) / len(chosen), 1)}

    def _time_steps(self, build: Build, steps: list[shards.Step]) -> Figures:
        """Each time is kept, so a later sample only compiles what no earlier one has."""
        kept, env = self.folder / "sample.costs", _as_upstream(build) | {"CCACHE_DISABLE": "1"}
        split = shards.Split(str(build.project().copy.tree), build.plan.profile, env, ())
        worker, known = shard_worker.Worker(split, build.plan.jobs, build.work.log("sample")), costs.parse(read(kept))
        try:
            worker.compile([step for step in reversed(steps) if step.output not in known])
        finally:
            files.write_text(kept, costs.format_costs(known | worker.seconds))
        if worker.failed:
            raise StepError(f"{worker.failed} files did not compile", f"The log is {worker.log.path}")
        return known | worker.seconds

    def _timed_pairs(self, build: Build, chosen: list[shards.Pair]) -> list[pairs.Timing]:
        return pairs.time(build, chosen, self.folder / "pairs.costs")

    def paired(self, ours: Sequence[shards.Pair] = ()) -> Figures:
        with self._steps(self.order_for("paired", "paired-cache", "preflight")) as (build, found):
            return pairs.estimate(self._timed_pairs(build, pairs.spread(found, self.every)), found, ours)

    def native(self) -> Figures:
        """Upstream has no such option, so this stands against all of its kernels. The steps that stay are the same."""
        order = self.order_for("native", "paired-cache", "preflight")
        with self._steps(replace(order, variant=replace(order.variant, cpu="native"))) as (_, fewer):
            pass
        return self.paired(ours=fewer)

    def slowest(self) -> Figures:
        """Our costliest step, against the slowest of its own files and of the costliest that is not combined."""
        with self._steps(self.order_for("paired", "paired-cache", "preflight")) as (build, found):
            kinds = (found, [pair for pair in found if len(pair[1]) == 1] or found)
            chosen = {ours.output: (ours, theirs) for ours, theirs in (max(k, key=_expected_cost) for k in kinds)}
            timings = self._timed_pairs(build, list(chosen.values()))
        ours = max(timing.ours for timing in timings)
        return {"seconds": round(ours, 1), "ratio": ours / max(max(timing.theirs) for timing in timings)}

    def extensions(self) -> Figures:
        """These need a built torch, so they take the session's own tree."""
        with Build.open(self.order.running(until="torch")) as build:
            build.run()
            if not (found := shards.extension_steps(build)):
                raise UsageError("no project here is compiled by torch's extension builder")
            return pairs.estimate(self._timed_pairs(build, pairs.spread(found, self.every)), found)

    def cold(self) -> Figures:
        return self.build(self.order_for("cold", "cache", "torch"))

    def warm(self) -> Figures:
        self.cold()
        return self.build(self.order_for("warm", "cache", "torch"))

    def remote(self) -> Figures:
        """A second machine: another folder and an empty cache, behind a server that the first has filled."""
        if not self.order.run.remote_cache:
            raise UsageError("remote needs a server", "Add --remote-cache URL after --.")
        self.cold()
        self.build(self.order_for("sharing", "cache", "torch", "CCACHE_RESHARE=1"))
        return self.build(self.order_for("remote", "remote-cache", "torch"))

    def after_cpu(self) -> Figures:
        if self.order.session.cuda is None:
            raise UsageError("after-cpu is for a CUDA session")
        cpu = sessions.standard(sessions.name_for(None, self.order.session.gcc), options.Options())
        self.build(replace(self.order_for("cpu-first", "cpu-cache", "torch"), session=cpu))
        return self.build(self.order_for("after-cpu", "cpu-cache", "torch"))

    def edit(self) -> Figures:
        """A line is added by a patch, so that pytorch/ stays as it is. The patch's text is new each time."""
        order, patch = self.order_for("cold", "cache", "torch"), self.folder / "edit.patch"
        _built(order)
        lines = (order.checkout.pytorch.path / self.edited).read_text().splitlines()[:3]
        patched = replace(order, variant=replace(order.variant, patch=(*order.variant.patch, str(patch))))
        for _ in range(2):  # The first time, the patched variant fills its own tree from the cache.
            line = f"extern const long torchsmith_bench = {time.time_ns()};"
            head = f"--- a/{self.edited}\n+++ b/{self.edited}\n@@ -1,{len(lines)} +1,{len(lines) + 1} @@\n+{line}\n"
            files.write_text(patch, head + "".join(f" {text}\n" for text in lines))
            figures = _timed(lambda: _built(patched))
        return figures

    def unchanged(self) -> Figures:
        command: list[str | Path] = [sys.executable, "-m", "torchsmith", "build", "--session", self.order.session.name]
        env = {**os.environ, "PYTHONPATH": str(ROOT / "src")}
        process.capture([*command, *self.arguments], env=env)
        return _timed(lambda: process.capture([*command, *self.arguments], env=env))

    def running(self) -> Figures:
        with Build.open(self.order.running(until="package")) as build:
            build.run()
            started = time.monotonic()
            ratios = running.against_published(build, self.folder)
        return {"seconds": round(time.monotonic() - started), **{_MODEL + name: ratios[name] for name in ratios}}

    def listing(self) -> Figures:
        return _timed(lambda: process.capture([sys.executable, "-m", "nox", "--list"], cwd=ROOT))


CASES: dict[str, Callable[[Bench], Figures]] = {
    "baseline": Bench.baseline,
    "twin": Bench.twin,
    "sample": Bench.sample,
    "paired": Bench.paired,
    "native": Bench.native,
    "slowest": Bench.slowest,
    "extensions": Bench.extensions,
    "cold": Bench.cold,
    "warm": Bench.warm,
    "remote": Bench.remote,
    "after-cpu": Bench.after_cpu,
    "edit": Bench.edit,
    "unchanged": Bench.unchanged,
    "list": Bench.listing,
    "running": Bench.running,
}


def _as_upstream(build: Build) -> dict[str, str]:
    return build.env | {"LDFLAGS": build.env["LDFLAGS"].replace("-fuse-ld=mold", ""), "CCACHE_PREFIX": ""}


def _expected_cost(pair: shards.Pair) -> float:
    return pair[0].seconds


def _built(order: Order) -> WorkFolder:
    with Build.open(order) as build:
        build.run()
        return build.work


def _timed(action: Callable[[], object]) -> Figures:
    started = time.monotonic()
    action()
    return {"seconds": round(time.monotonic() - started, 2)}


def _object_seconds(work: WorkFolder) -> Figures:
    rows = [line.split("\t") for line in read(work.path / "pytorch/build/.ninja_log").splitlines()[1:]]
    return {row[3]: (int(row[1]) - int(row[0])) / 1e3 for row in rows if row[3].endswith(".o")}


def _times(work: WorkFolder, step: str) -> Figures:
    seconds = _object_seconds(work)
    return {
        "seconds": work.steps[step].seconds,
        "compile_seconds": sum(seconds.values()),
        "cpp_seconds": sum(seconds[name] for name in seconds if name.endswith((".cpp.o", ".cc.o"))),
    }


@contextmanager
def _memory(figures: Figures) -> Iterator[None]:
    """Notes the most that this process and all under it held together, looking once a second."""
    finished = threading.Event()

    def held_by(process_id: str) -> int:
        folder = Path("/proc", process_id)
        children = [child for path in folder.glob("task/*/children") for child in read(path).split()]
        return int((read(folder / "statm") or "0 0").split()[1]) + sum(map(held_by, children))

    def watch() -> None:
        while not finished.wait(1):
            megabytes = held_by(str(os.getpid())) * resource.getpagesize() >> 20
            figures["peak_mb"] = max(figures.get("peak_mb", 0), megabytes)

    threading.Thread(target=watch, daemon=True).start()
    try:
        yield
    finally:
        finished.set()
    figures["own_mb"] = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss >> 10


def _upstream_seconds(results: dict[str, Figures]) -> float:
    """Of compiling alone, on one core."""
    return results["paired"]["seconds"] / results["paired"]["ratio"]


def _ratio(case: str, results: dict[str, Figures]) -> str:
    found = results[case]
    if "pairs" in found:
        error = f" ± {found['error']:.2f}" if "error" in found else ""
        return f"{found['ratio']:.2f}{error} of upstream's, by {found['pairs']} steps of {found['of']}"
    if case.startswith("slowest"):
        return f"{found['ratio']:.2f} of upstream's slowest file"
    if case == "running":
        models = (f"{name.removeprefix(_MODEL)} {found[name]:.2f}" for name in found if name.startswith(_MODEL))
        return f"{', '.join(models)} of the published wheel's time"
    if case in ("cold", "warm", "remote") and "baseline" in results:
        return f"{found['seconds'] / results['baseline']['seconds']:.3f} of the baseline"
    if case == "cold" and "paired" in results:
        share = found["compile_seconds"] / _upstream_seconds(results)
        return f"compiles in {share:.2f} of the time that `paired` gives upstream"
    if case in ("warm", "remote") and "paired" in results and "jobs" in found:
        return f"at most {found['seconds'] * found['jobs'] / _upstream_seconds(results):.3f} of upstream's time"
    if case == "twin" and "baseline" in results:
        share = results[case]["compile_seconds"] / results["baseline"]["compile_seconds"]
        return f"compiles in {share:.3f} of the baseline's time"
    if case == "sample" and "cold" in results:
        return f"cold compiles in about {results['cold']['compile_seconds'] / results[case]['seconds']:.2f} of this"
    if case == "after-cpu" and "cold" in results:
        return f"{1 - results[case]['cpp_seconds'] / results['cold']['cpp_seconds']:.0%} of the C++ time saved"
    return ""


def main() -> None:
    split = sys.argv.index("--") if "--" in sys.argv else len(sys.argv)
    parser = argparse.ArgumentParser(prog="scripts/bench", description=__doc__)
    parser.add_argument("cases", nargs="+", choices=CASES)
    parser.add_argument("--session", required=True)
    parser.add_argument("--folder", type=Path, help="for the trees and the figures; delete it to measure afresh")
    parser.add_argument("--edit", default="aten/src/ATen/native/Activation.cpp", help="the file that `edit` changes")
    parser.add_argument("--every", type=int, default=10, help="a sample takes one step in so many")
    parser.add_argument(
        "--only", default="", help="a sample of torch takes only the object files with this in their path"
    )
    asked, arguments = parser.parse_args(sys.argv[1:split]), sys.argv[split + 1 :]
    order = Order.place(asked.session, program.parse_options(arguments), Workspace.at(Path.cwd()))
    folder = (asked.folder or order.workspace.own("bench") / order.session.name).resolve()
    bench = Bench(order, arguments, folder, asked.edit, max(1, asked.every), asked.only)
    record = folder / "figures.json"
    results: dict[str, Figures] = files.read_json(record).get("cases", {})
    for case in asked.cases:
        # The long cases are measured once: their trees are warm afterwards.
        if case not in results or case in (*_SAMPLED, "edit", "unchanged", "list", "running"):
            figures: Figures = {}
            with _memory(figures):
                figures.update(CASES[case](bench))
            results[f"{case} of {asked.only}" if case in _SAMPLED[:-1] and asked.only else case] = figures
            files.write_json(record, {"format": 1, "cases": results})
    output.result_table(
        (
            case,
            f"{found['seconds']} s",
            f"{found.get('peak_mb', found['own_mb'])} MB, {found['own_mb']} ours",
            _ratio(case, results),
        )
        for case, found in results.items()
    )


if __name__ == "__main__":
    sys.exit(exit_code_of(main))
