"""The tasks of `invoke` and of the `torchsmith` command. Each imports its work late, so that `--list` is quick."""

import dataclasses
import inspect
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Any

from invoke.collection import Collection
from invoke.context import Context
from invoke.exceptions import Exit
from invoke.tasks import Task

from torchsmith import options
from torchsmith.cli.failures import exit_code_of
from torchsmith.errors import UsageError

if TYPE_CHECKING:
    from torchsmith.workspace import Workspace

_JSON = {"json": "print JSON, and nothing else on standard output"}
_SESSION = {"session": "a session's name, such as build-cuda102-gcc8"}
_LISTS = ("patch", "skip_patch", "set")
_HOMES = {
    f"{name}_home": f"bind to this {title}" for name, title in (("cuda", "CUDA"), ("cudnn", "cuDNN"), ("nccl", "NCCL"))
}
_FOLDER = {"folder": "a build's folder, such as dist/build-cpu-gcc12/latest", "verbose": options.HELP["verbose"]}

namespace = Collection()


def _task(help: dict[str, str], *, with_options: bool = False) -> Callable[[Callable[..., None]], Callable[..., None]]:
    """Registers a task. Short flags are off: invoke would reassign them whenever a parameter is added."""

    def register(body: Callable[..., None]) -> Callable[..., None]:
        if with_options:
            _add_session_options(body)
        texts = {**(options.HELP if with_options else {}), **help}
        namespace.add_task(Task(body, help=texts, auto_shortflags=False, iterable=_LISTS if with_options else None))
        return body

    return register


def _add_session_options(body: Any) -> None:
    """Shows invoke a signature in which `**flags` stands for every option of a session."""
    own = [item for item in inspect.signature(body).parameters.values() if item.kind is not item.VAR_KEYWORD]
    shared = [
        inspect.Parameter(
            field.name, inspect.Parameter.POSITIONAL_OR_KEYWORD, default=False if field.default is False else None
        )
        for field in dataclasses.fields(options.Options)
    ]
    body.__signature__ = inspect.Signature(own + shared)


def _run(context: Context, action: Callable[["Workspace"], int | None]) -> None:
    from torchsmith.workspace import Workspace

    root = Path(context.config.torchsmith_root)
    if code := exit_code_of(lambda: action(Workspace.at(root))):
        raise Exit(code=code)


def _required(value: str | None, flag: str) -> str:
    if not value:
        raise UsageError(f"{flag} is required", "--help shows an example.")
    return value


@_task(
    {
        "tag": "a tag, branch or commit (default: the one checked out, else v1.5.0)",
        "from_": "take PyTorch from this git URL, local clone or source archive",
        "vision_from": "the same for torchvision",
        "force": "save your edits and commits on a git branch, and sync anyway",
    }
)
def sync(
    context: Context,
    tag: str | None = None,
    from_: str | None = None,
    vision_from: str | None = None,
    force: bool = False,
) -> None:
    """Check out PyTorch with its submodules, and the matching torchvision.

    Example: invoke sync --tag v1.5.0
    """
    from torchsmith.cli import source_commands

    _run(context, lambda workspace: source_commands.sync(workspace, tag, from_, vision_from, force))


@_task({"name": "a patch set, or a patch file", "from_": "a local copy of the set's patches: a file or a folder"})
def patch(context: Context, name: str, from_: str | None = None) -> None:
    """Apply a patch set or a patch file to pytorch/, with git am.

    Example: invoke patch lms
    """
    from torchsmith.cli import source_commands

    _run(context, lambda workspace: source_commands.patch(workspace, name, from_))


@_task({"name": "an applied patch set or file"})
def unpatch(context: Context, name: str) -> None:
    """Take a patch set off pytorch/.

    Example: invoke unpatch lms
    """
    from torchsmith.cli import source_commands

    _run(context, lambda workspace: source_commands.unpatch(workspace, name))


@_task({"name": "the new set's name"})
def patch_export(context: Context, name: str) -> None:
    """Turn your own commits in pytorch/ into a patch set.

    Example: invoke patch-export my-fix
    """
    from torchsmith.cli import source_commands

    _run(context, lambda workspace: source_commands.patch_export(workspace, name))


@_task(_JSON)
def patches(context: Context, json: bool = False) -> None:
    """List the patch sets.

    Example: invoke patches --json
    """
    from torchsmith.cli import source_commands

    _run(context, lambda workspace: source_commands.patches(workspace, json))


@_task(_JSON)
def status(context: Context, json: bool = False) -> None:
    """Show what is checked out, patched, built and verified.

    Example: invoke status
    """
    from torchsmith.cli import source_commands

    _run(context, lambda workspace: source_commands.status(workspace, json))


@_task(
    {
        **_SESSION,
        **_JSON,
        "gpu": "plan for a machine with this GPU, such as V100 or 7.0",
        "driver": "plan for a machine with this driver, such as 440.82",
        "machine": "plan for this processor: x86_64, ppc64le or aarch64",
    },
    with_options=True,
)
def plan(
    context: Context,
    session: str | None = None,
    gpu: str | None = None,
    driver: str | None = None,
    machine: str | None = None,
    json: bool = False,
    **flags: object,
) -> None:
    """Show what a session would do, or why it cannot. Without --session, show which sessions suit.

    Example: invoke plan --session build-cuda102-gcc8 --gpu V100 --driver 440.82
    """
    from torchsmith.cli import advice_commands

    described = {"gpu": gpu, "driver": driver, "machine": machine}
    _run(
        context, lambda workspace: advice_commands.plan(workspace, session, options.from_flags(flags), described, json)
    )


@_task(_JSON)
def doctor(context: Context, json: bool = False) -> None:
    """Examine this machine: driver, GPUs, toolkits, compilers, memory and disk.

    Example: invoke doctor
    """
    from torchsmith.cli import advice_commands

    _run(context, lambda workspace: advice_commands.doctor(workspace, json))


@_task({**_JSON, "log": "any log of a PyTorch or torchvision build, import or run; - is standard input"})
def diagnose(context: Context, log: str, json: bool = False) -> None:
    """Give the cause and the fix of a failure, from its log.

    Example: invoke diagnose build.log
    """
    from torchsmith.cli import advice_commands

    _run(context, lambda _: advice_commands.diagnose(log, json))


@_task(_SESSION, with_options=True)
def build(context: Context, session: str | None = None, **flags: object) -> None:
    """Build and test one configuration, as its nox session does.

    Example: invoke build --session build-cuda130-gcc12 --arch 9.0
    """
    from torchsmith.cli import build_commands

    _run(
        context,
        lambda workspace: build_commands.build(workspace, _required(session, "--session"), options.from_flags(flags)),
    )


@_task(_SESSION, with_options=True)
def env(context: Context, session: str | None = None, **flags: object) -> None:
    """Print the shell exports that enter a session's environment.

    Example: eval "$(invoke env --session build-cuda130-gcc12 --arch 9.0)"
    """
    from torchsmith.cli import build_commands

    _run(
        context,
        lambda workspace: build_commands.env(workspace, _required(session, "--session"), options.from_flags(flags)),
    )


@_task(
    {**_FOLDER, **_HOMES, "python": "make the environment from this Python", "require_gpu": options.HELP["require_gpu"]}
)
def verify(
    context: Context,
    folder: str,
    python: str | None = None,
    cuda_home: str | None = None,
    cudnn_home: str | None = None,
    nccl_home: str | None = None,
    require_gpu: bool = False,
    verbose: bool = False,
) -> None:
    """Install a build's wheels in a fresh environment, and run the GPU suite there.

    Example: invoke verify dist/build-cuda130-gcc12/latest --require-gpu
    """
    from torchsmith.cli import build_commands

    homes = (cuda_home, cudnn_home, nccl_home)
    _run(context, lambda workspace: build_commands.verify(workspace, folder, python, homes, require_gpu, verbose))


@_task({**_FOLDER, **_HOMES, "python": "the Python of the environment to install in"})
def install(
    context: Context,
    folder: str,
    python: str | None = None,
    cuda_home: str | None = None,
    cudnn_home: str | None = None,
    nccl_home: str | None = None,
    verbose: bool = False,
) -> None:
    """Install a build's wheels in your own environment, bound to their CUDA libraries.

    Example: invoke install dist/build-cuda130-gcc12/latest --python ~/env/bin/python
    """
    from torchsmith.cli import build_commands

    homes = (cuda_home, cudnn_home, nccl_home)
    _run(
        context,
        lambda workspace: build_commands.install(workspace, folder, _required(python, "--python"), homes, verbose),
    )
