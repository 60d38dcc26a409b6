"""The package step: wheels that travel, compared with the plan, and their manifest."""

import shutil
from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path

from packaging.utils import parse_wheel_filename

from torchsmith import __version__
from torchsmith.cache.workspace import SHIPPED
from torchsmith.config import options
from torchsmith.core import console, elf, files, process, versions
from torchsmith.core.errors import StepError, TorchsmithError
from torchsmith.facts import projects
from torchsmith.facts.projects import TORCH, Project
from torchsmith.host.resources import read
from torchsmith.plan.model import Plan, ProjectPlan
from torchsmith.results import inputs, inspection, parts
from torchsmith.results.inputs import Inputs
from torchsmith.results.manifest import Companion, Hints, Maker, Manifest, Mpi, Results, Tools
from torchsmith.results.repair import REVISION, Repairer
from torchsmith.sources import mirror
from torchsmith.sources.git import Repo
from torchsmith.steps.folder import WorkFolder
from torchsmith.steps.sources import Copies, Copy
from torchsmith.toolchain import conda
from torchsmith.toolchain.environment import Toolchain
from torchsmith.toolchain.extras import Extras


@dataclass(frozen=True)
class PackageStep:
    plan: Plan
    inputs: Inputs
    copies: Copies
    toolchain: Toolchain
    extras: Mapping[str, Extras]
    work: WorkFolder
    results: Results
    has_combined_files: bool

    def run(self) -> bool:
        folder = self.results.folder
        built = [self.work.steps[item.project.key] for item in self.plan.projects]
        locks = [lock.name for lock in self._locks]
        stamp = files.fingerprint(built, folder, self.inputs, self.extras, locks, REVISION)
        # Another work folder, as for --tag, may have written the same results folder since.
        intact = self.results.hints.inputs == stamp and self.results.manifest_path.exists()
        made = [*self.results.manifest.wheels, *self.results.manifest.archives] if intact else []
        intact = intact and all((folder / name).exists() for name in made)
        ran = self.work.once("package", stamp, lambda: self._package(stamp), intact=intact)
        files.symlink(folder.with_name("latest"), folder.name)
        return ran

    def _package(self, stamp: str) -> None:
        toolchain, final = self.toolchain, self.results.folder
        staged = files.fresh_folder(final.with_name(f".{final.name}.new"))
        cuda_folders = toolchain.cuda.library_folders if toolchain.cuda else []
        search, patchelf = [toolchain.prefix / "lib", *cuda_folders], toolchain.prefix / "bin/patchelf"
        cuda = self.plan.cuda.version if self.plan.cuda else None
        repairer = Repairer(
            self.work.path / "package", search, patchelf, self.work.log("package"), cuda, self.plan.site.folders
        )
        raw = ((item.project.name, self.work.wheel(item.project.key)) for item in self.plan.projects)
        wheels = {name: repairer.repair(name, wheel, staged) for name, wheel in raw if wheel}
        if problems := inspection.compare(self.plan, repairer.root_of, toolchain.cuda):
            files.remove(staged)
            raise StepError.because(problems, f"The logs are in {self.work.logs}")

        self._add_dependencies(staged)
        self._add_inputs(staged)
        add_ons = [self._add_on(item, repairer.root_of(TORCH) / TORCH, staged) for item in self.plan.add_ons]
        hints = Hints(
            stamp,
            str(toolchain.prefix / "bin/python"),
            tuple(map(str, cuda_folders)),
            tuple(map(str, self.plan.site.folders)),
            {name: value for name, value in options.given(self.plan.variant).items() if name in inputs.LOCAL_OPTIONS},
        )
        built = [_companion(item.project, wheels[item.project.name], repairer) for item in self.plan.companions]
        manifest = self._manifest(repairer, staged, wheels.values(), (*built, *add_ons))
        files.remove(repairer.site)
        Results(staged).write(manifest, hints)
        self._make_room(manifest)
        staged.replace(final)

    @property
    def _locks(self) -> list[Path]:
        return [*self.toolchain.locks, *(own.lock for own in self.extras.values())]

    def _add_dependencies(self, staged: Path) -> None:
        wheels = [*self.toolchain.wheels.glob("*.whl"), *(path for own in self.extras.values() for path in own.wheels)]
        for folder, paths in (("deps", wheels), ("locks", self._locks)):
            (staged / folder).mkdir()
            for path in paths:
                shutil.copyfile(path, staged / folder / path.name)

    def _add_inputs(self, staged: Path) -> None:
        self.inputs.write(staged)
        for folder, copy in self._copies.items():
            if copy.source.changed:
                names = mirror.within(mirror.names(copy.tree), copy.source.changed)
                inputs.save_changes(inputs.changes_path(staged, folder), copy.tree, names)

    @property
    def _copies(self) -> dict[str, Copy]:
        """Less that of a companion that failed."""
        return {item.project.folder: self.copies.trees[item.project.folder] for item in self.plan.projects}

    def _add_on(self, item: ProjectPlan, torch: Path, staged: Path) -> Companion:
        project = item.project
        if project.kind == "part-of-torch":
            parts.cut(project, torch, staged / f"{project.name}-{item.version}.zip")
            return Companion(project.name, item.version, "")
        wheel = next(path for path in staged.glob("deps/*") if parse_wheel_filename(path.name)[0] == project.name)
        wheel.replace(staged / wheel.name)
        return Companion(project.name, item.version, project.module, project.compiles_at_run_time)

    def _make_room(self, new: Manifest) -> None:
        """Results from before each variant had its own name may be another variant's, and so may a recipe's."""

        def variant_of(manifest: Manifest) -> object:
            origin = manifest.sources[projects.torch().folder].origin == "recipe"
            return options.shaping(manifest.settings), versions.series(manifest.toolchain.python), origin

        folder = self.results.folder
        if self.results.manifest_path.exists() and variant_of(old := self.results.manifest) != variant_of(new):
            aside = folder.with_name(f"{folder.name}.earlier-{files.fingerprint(old.wheels)[:8]}")
            files.remove(aside)
            folder.replace(aside)
            console.warn(f"{folder.name} held another variant, which is now in {aside}")
        files.remove(folder)

    def _cache_use(self, *steps: str) -> dict[str, int]:
        counts = Counter(word for step in steps for word in read(self.work.cache_log(step)).split())
        return {"hits": counts["direct_cache_hit"] + counts["preprocessed_cache_hit"], "misses": counts["cache_miss"]}

    def _manifest(
        self, repairer: Repairer, staged: Path, built: Iterable[Path], companions: tuple[Companion, ...]
    ) -> Manifest:
        plan, toolchain, cuda = self.plan, self.toolchain, self.toolchain.cuda
        steps = [item.project.key for item in plan.projects]
        return Manifest(
            session=plan.session,
            version=plan.version,
            machine=plan.machine,
            sources={folder: copy.source for folder, copy in self._copies.items()},
            patches=self.copies.patches,
            toolchain=Tools(
                gcc=process.capture([toolchain.cxx, "-dumpfullversion", "-dumpversion"]).strip(),
                gcc_from="host" if plan.host_compiler else "conda-forge",
                python=conda.installed_version(toolchain.prefix, "python") or plan.python,
                cuda=plan.cuda.version if plan.cuda else None,
                cuda_from=plan.cuda.provider if plan.cuda else None,
                cudnn=cuda.cudnn.version if cuda and cuda.cudnn and plan.features["cudnn"] else None,
                nccl=cuda.nccl.version if cuda and cuda.nccl and plan.features["nccl"] else None,
                locks=_hashes(self._locks),
            ),
            profile=plan.profile,
            architectures=plan.cuda.architectures if plan.cuda else (),
            unity=self.has_combined_files,
            jobs=plan.jobs,
            settings={name: console.redact(value) for name, value in sorted(plan.variables.items())},
            features=plan.features,
            glibc=elf.newest_version(repairer.linkages, "GLIBC"),
            glibcxx=elf.newest_version(repairer.linkages, "GLIBCXX"),
            bundled_libraries=tuple(sorted(repairer.bundled)),
            cuda_libraries=tuple(sorted(repairer.cuda_libraries)),
            cuda_requirements=repairer.cuda_requirements,
            external_libraries=tuple(sorted(repairer.external)),
            mpi=Mpi(mpi.name, mpi.is_cuda_aware) if (mpi := plan.site.mpi) else None,
            step_seconds=self.work.seconds(plan.steps),
            cache={**self._cache_use(*steps), **{step: self._cache_use(step) for step in steps}},
            wheels=_hashes(dict.fromkeys([*built, *sorted(staged.glob("*.whl"))])),
            archives=_hashes(sorted(staged.glob("*.zip"))),
            inputs=_hashes(sorted((staged / inputs.FOLDER).iterdir())),
            torchsmith=_maker(),
            variant=_shareable(plan.variant),
            companions=companions,
            others={name: version for name, version in plan.versions.items() if name != "version"},
        )


def _hashes(paths: Iterable[Path]) -> dict[str, str]:
    return {path.name: files.sha256(path) for path in paths}


def _maker() -> Maker:
    repo = Repo(SHIPPED)
    try:
        commit = repo.commit_of() if repo.exists() else None
        return Maker(__version__, commit, bool(commit and repo.git("status", "--porcelain", "--", "src", "patches")))
    except TorchsmithError:  # As for another user's checkout.
        return Maker(__version__, None, False)


def _companion(project: Project, wheel: Path, repairer: Repairer) -> Companion:
    name, version, *_ = parse_wheel_filename(wheel.name)
    packages = sorted(path.parent.name for path in repairer.root_of(project.name).glob("*/__init__.py"))
    module = next((found for found in (project.module, name.replace("-", "_"), *packages) if found in packages), "")
    return Companion(name, str(version), module, project.compiles_at_run_time)


def _shareable(variant: options.Variant) -> dict[str, object]:
    """The options, less this machine's paths and any password."""
    given = options.given(variant)
    kept = {name: value for name, value in given.items() if name not in inputs.LOCAL_OPTIONS}
    for name in kept.keys() & {"patch", "with", "set"}:
        kept[name] = [
            console.redact(text) if name == "set" or "://" in text else Path(text).name for text in kept[name]
        ]
    return kept
