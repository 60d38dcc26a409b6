"""A project's step: configure, compare CMake's answer with the plan, compile, and make the wheel."""

import os
import shlex
from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

from torchsmith.builders import cmake_summary
from torchsmith.builders.compiling import Compilation, align_times
from torchsmith.builders.extension_steps import ExtensionSteps
from torchsmith.builders.kinds import BUILDERS
from torchsmith.builders.protocol import Builder, Site
from torchsmith.builders.tuning import Tuning
from torchsmith.builders.unity import trust
from torchsmith.builders.unity.costs import Costs
from torchsmith.builders.unity.groups import Group
from torchsmith.core import files, versions
from torchsmith.core.errors import StepError
from torchsmith.core.process import Log
from torchsmith.facts.projects import TORCH
from torchsmith.host.resources import read
from torchsmith.plan.model import Plan, ProjectPlan
from torchsmith.plan.settings import for_project
from torchsmith.results import cmake_files
from torchsmith.sources import mirror
from torchsmith.steps.folder import Done, WorkFolder
from torchsmith.steps.sources import Copy
from torchsmith.toolchain import environment, extras, python
from torchsmith.toolchain.environment import Toolchain
from torchsmith.toolchain.extras import Extras


@dataclass(frozen=True)
class ProjectStep:
    planned: ProjectPlan
    plan: Plan
    copy: Copy
    toolchain: Toolchain
    extras: Extras | None
    env: Mapping[str, str]
    identity: object  # of the toolchain and the settings
    work: WorkFolder
    ccache_is_remote: bool

    @property
    def name(self) -> str:
        return self.planned.project.key

    @property
    def builder(self) -> Builder:
        return BUILDERS[self.planned.builder]

    def run(self) -> bool:
        base = None if self.name == TORCH else self.work.steps[TORCH]
        settings = (self.identity, self.planned.variables, self.planned.project.hidden_programs, self.planned.version)
        manner = (self.plan.groups, self.plan.run.no_unity, self.plan.step_rules)
        inputs = (self.copy.fingerprints.content, settings, base, self.extras, manner)
        intact = self.work.wheel(self.name) is not None and self._outside_is_unchanged()
        return self.work.once(self.name, inputs, self._build, intact=intact)

    def configure(self) -> Compilation | None:
        """A CMake cache beats what has changed, so the tree is made fresh unless only code did. ccache refills it."""
        if self.builder.target is None:
            return None
        intact = (self.site.build / "build.ninja").exists() and self._outside_is_unchanged()
        compilation = Compilation(
            self.site,
            self.builder.target,
            self._log(self.name),
            Costs.of(self.plan.sources.release),
            Tuning(self.plan.step_rules, self.plan.heavy_jobs),
            self.plan.groups,
            bool(self.plan.run.no_unity),
            self.copy.touched,
            self.work.kept,
        )
        inputs = (self.identity, self.copy.fingerprints.structure)
        self.work.once("configure", inputs, lambda: self._configure(compilation), intact=intact)
        return compilation

    @cached_property
    def site(self) -> Site:
        env = {**self.env, "CCACHE_STATSLOG": str(self.work.cache_log(self.name))}
        if self.copy.may_hide_headers or self.plan.variant.variables.keys() & {"CFLAGS", "CXXFLAGS"}:
            # ccache's quick mode does not notice a new header that hides an old one.
            env["CCACHE_NODIRECT"] = "1"
        if hidden := self.planned.project.hidden_programs:
            system = environment.without_programs(hidden, self.work.path / "programs")
            env["PATH"] = env["PATH"].replace(environment.SYSTEM_PATH, system)
        if self.extras:
            env |= {"PYTHONPATH": str(self._extras_folder), "PATH": f"{env['PATH']}:{self._extras_folder}/bin"}
        own = environment.filled(self.planned.variables, self.plan, self.toolchain)
        own = (self._cmake_settings() | self._old_nvcc() if self.name == TORCH else self._extension_variables()) | own
        env |= for_project(own, self.plan.variant.variables)
        return Site(self.copy.tree, self.toolchain.python, env)

    def _cmake_settings(self) -> dict[str, str]:
        """Every front end forwards CMAKE_*, and every nested project reads this file too."""
        path = self.work.path / "settings.cmake"
        settings = environment.filled(self.plan.cmake, self.plan, self.toolchain)
        settings |= environment.cmake_answers(self.plan, self.toolchain)
        text = "".join(f'set({name} [==[{value}]==] CACHE STRING "")\n' for name, value in settings.items())
        if text != read(path):  # A new time would make CMake run again.
            files.write_text(path, text)
        return {"CMAKE_PROJECT_INCLUDE": str(path)} if settings else {}

    def _old_nvcc(self) -> dict[str, str]:
        """FindCUDA knows no launcher, and takes its nvcc for one word."""
        cuda, script = self.toolchain.cuda, self.work.path / "cached/nvcc"
        if cuda is None or not versions.matches(self.plan.sources.release, "<1.11"):
            return {}
        files.write_script(script, f'exec ccache {shlex.quote(str(cuda.nvcc))} "$@"')
        return {"CUDA_NVCC_EXECUTABLE": str(script)}

    def _build(self) -> None:
        if self.work.steps.get(self.name, Done()).seconds == 0:
            files.remove(self.work.cache_log(self.name))
        files.remove(self.work.wheels(self.name))
        self.prepare()
        site = self.site
        if compilation := self.configure():
            combined = compilation.run(self.plan.jobs)
            outside = compilation.outside_headers([self.work.path, *self.toolchain.folders])
            files.write_json(self._notes, {"format": 1, "combined": combined, "outside": files.stamps(outside)})
        else:  # setuptools misses changes to headers and flags. ccache does not.
            if groups := self.extension_groups():
                site = self.extension_steps().combining(groups)
            mirror.tidy(self.copy.tree)
        self.builder.pack(site, self._log(self.name), files.fresh_folder(self.work.wheels(self.name)))
        if self.planned in self.plan.companions and (wheel := self.work.wheel(self.name)):
            at_hand = [*self.toolchain.wheels.glob("*.whl"), *(self.extras.wheels if self.extras else ())]
            extras.check(wheel, self.planned.project.name, self.plan, at_hand)

    def prepare(self) -> None:
        """Installs what its build imports."""
        if self.name != TORCH:
            self.install_torch()
        if self.extras:
            target = f"--target={files.fresh_folder(self._extras_folder)}"
            arguments = ["--no-deps", target, *map(str, self.extras.wheels)]
            python.install_offline(self.toolchain.python, arguments, self.env, self.work.log(self.name))

    def extension_steps(self) -> ExtensionSteps:
        mirror.tidy(self.copy.tree)
        folder, log = self.work.path / "combined" / self.name, self._log(f"{self.name}-rehearsal")
        return ExtensionSteps(self.site, folder, self.toolchain.prefix / "bin/ninja", log)

    def extension_groups(self) -> list[Group]:
        """An extension's list lies beside that of the PyTorch that it was checked with."""
        torchs = self.plan.groups
        listed = torchs and torchs.with_stem(f"{torchs.stem}-{self.planned.project.name}")
        known = trust.groups(listed, self.copy.tree, ()) if listed and listed.exists() else []
        return [group for group in known if group[1:] and all((self.copy.tree / file).is_file() for file in group)]

    @property
    def _extras_folder(self) -> Path:
        return self.work.path / "extras" / self.name

    def _configure(self, compilation: Compilation) -> None:
        mirror.tidy(self.copy.tree)
        for stale in (self._notes, self.work.cache_log(self.name)):
            files.remove(stale)
        # CMake's own probes are not part of the build, and too short to wait for a slot.
        probing = {"CCACHE_STATSLOG": os.devnull, "CCACHE_PREFIX": ""}
        site, log = replace(self.site, env={**self.site.env, **probing}), self._log("configure")
        summary = cmake_summary.parse(self.builder.configure(site, log))
        own = [self.work.path, *self.toolchain.folders, *self.plan.site.folders]
        problems = cmake_summary.compare(summary, self.plan, self.toolchain.cuda)
        if problems := problems or cmake_summary.foreign_libraries(site.build, own):
            raise StepError.because(problems, f"Nothing was compiled. The log is {log.path}")
        compilation.ninja("build.ninja")  # ATen's headers are only generated now.
        align_times(list(site.build.glob("aten/src/ATen/ops/*.h")))

    @property
    def _notes(self) -> Path:
        return self.work.path / f"{self.name}-compiled.json"

    @property
    def has_combined_files(self) -> bool:
        return bool(files.read_json(self._notes).get("combined"))

    def _outside_is_unchanged(self) -> bool:
        recorded = files.read_json(self._notes).get("outside", {})
        return bool(files.stamps(map(Path, recorded)) == recorded)

    def _log(self, name: str) -> Log:
        """A hidden download then fails here, and not first on a compute node."""
        return self.work.log(name, without_network=not (self.plan.run.allow_network or self.ccache_is_remote))

    def install_torch(self) -> None:
        wheel = self.work.wheel(TORCH)
        assert wheel

        def install() -> None:
            arguments: list[str | Path] = ["--no-deps", "--force-reinstall", wheel]
            python.install_offline(self.toolchain.python, arguments, self.env, self.work.log("install-torch"))
            site_packages = self.toolchain.venv / f"lib/python{self.plan.python}/site-packages"
            align_times(list(site_packages.glob("torch/include/ATen/ops/*.h")))
            cmake_files.mend(site_packages)

        is_there = any(self.toolchain.venv.glob("lib/*/site-packages/torch"))
        self.work.once("install-torch", files.stamps([wheel]), install, intact=is_there)

    def _extension_variables(self) -> dict[str, str]:
        toolchain = self.toolchain
        # torch's extension builder takes CXX for one word, so ccache poses as the compiler.
        cached_cxx = self.work.path / "cached" / toolchain.cxx.name
        files.symlink(cached_cxx, toolchain.prefix / "bin/ccache")
        return {
            "CXX": str(cached_cxx),
            "CCACHE_PATH": f"{toolchain.cxx.parent}:{self.env['PATH']}",
            **({"BUILD_VERSION": self.planned.version} if self.planned.version else {}),
            "PYTORCH_VERSION": self.plan.version,
            # Some releases take their nvcc flags from a set, and another order would miss the cache.
            "PYTHONHASHSEED": "0",
            "CMAKE_BUILD_PARALLEL_LEVEL": str(self.plan.jobs),
            **environment.for_python_headers(self.plan, toolchain),
            "FORCE_CUDA": "1" if toolchain.cuda else "0",
            # The planner has checked GCC against nvcc. torch's own table lags behind nvcc's.
            "TORCH_DONT_CHECK_COMPILER_ABI": "1",
            **({"PYTORCH_NVCC": f"ccache {toolchain.cuda.nvcc}"} if toolchain.cuda else {}),
        }
