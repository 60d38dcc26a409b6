"""A torchsmith command that builds what a log was trying to build."""

from collections.abc import Mapping

from torchsmith import versions
from torchsmith.facts import catalog
from torchsmith.host.machine import PLAIN_MACHINE
from torchsmith.options import Options
from torchsmith.plan import alternatives
from torchsmith.plan import session as sessions
from torchsmith.plan.model import Request, Sources
from torchsmith.plan.planner import make_plan


def build_command(values: Mapping[str, str], options: str) -> str:
    """The planner has accepted the session that this names, for the log's release where that is known."""
    toolkits = catalog.cuda().toolkits
    cuda = values.get("cuda") if values.get("cuda") in toolkits else None
    if cuda is None and "gcc_max" in values:
        cuda = next((v for v in reversed(list(toolkits)) if str(toolkits[v].gcc_max) == values["gcc_max"]), None)
    release = values.get("torch") if values.get("torch") in catalog.releases().tags else None
    if release and not cuda:
        cuda = catalog.releases().nearest_series(release).cuda_official[-1]
    if cuda:
        session = sessions.standard(sessions.name_for(cuda, min(toolkits[cuda].gcc_max, 12)), Options())
        planned = release or versions.release_of(alternatives.default_tag(session)) or ""
        request = Request(session, Options(), Sources(planned))
        works = not make_plan(request, PLAIN_MACHINE).problems
        for name in [session.name] if works else alternatives.working_sessions(request, PLAIN_MACHINE):
            extra = " ".join(filter(None, [f"--tag v{release}" if release else "", options]))
            return f"`nox -s {name}{f' -- {extra}' if extra else ''}`"
    return "the session that `invoke plan` offers" + (f", with `-- {options}`" if options else "")
