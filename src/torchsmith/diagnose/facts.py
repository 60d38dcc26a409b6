"""What is known about an event: its own parts, who owns what it names, and the log's configuration."""

import re
import sys
from collections.abc import Mapping, Sequence
from dataclasses import asdict

from torchsmith.core.versions import key
from torchsmith.diagnose import clashes, cuda_errors, owners, prose, rules, symbols
from torchsmith.diagnose.events import Event
from torchsmith.facts import catalog

# A rule's regex may match any part of these, and must match all of any other fact.
_SEARCHED = ("file", "message", "frames", "symbol", "source")
_IN_PROSE = ("exception", "cmake-error", "complaint")
_REFUSED_CALL = re.compile(r"(?<![\w.])([a-z]\w+)\(\) (?:got an unexpected keyword|takes .* positional argument)")
_TENSOR_METHOD = re.compile(r"'(?:Tensor|Parameter)' object has no attribute '(\w+)")
_LONE_FILE = re.compile(r"(?<![^\s(])(/\S*/)(\w+)\.py\b")
_PACKAGE = re.compile(r"(?:site|dist)-packages/(?:[^/]+\.egg/)?(\w+)")


def about_all(events: Sequence[Event], configuration: Mapping[str, str]) -> list[tuple[Event, dict[str, str]]]:
    if "building" not in configuration and any(place_of(event.file, {}) == "torch-source" for event in events):
        configuration = {**configuration, "building": "torch"}
    configuration = {**configuration, **clashes.pairing(configuration)}
    known = [(event, about(event, configuration)) for event in events]
    # The wrong ABI loses the functions that take a string. A library that is left out loses the others too.
    abis = {facts["symbol"]: facts["abi"] for event, facts in known if event.stage == "link" and "symbol" in facts}
    with_strings = sum(map(bool, abis.values()))
    lost = "strings" if with_strings * 2 >= len(abis) else "others"
    return [(event, {**facts, "lost": lost}) for event, facts in known]


def about(event: Event, configuration: Mapping[str, str]) -> dict[str, str]:
    facts = {**configuration, **{name: value for name, value in asdict(event).items() if isinstance(value, str)}}
    is_in_torch = event.stage == "compile" and configuration.get("building") == "torch"
    facts["place"] = place_of(event.file, configuration) or ("torch-source" if is_in_torch else "")
    facts["tool"] = "nvcc" if re.search(r"\(\d+\): (catastrophic )?error", event.evidence[0].text) else ""
    facts["bundled"] = _bundled(event)
    facts["raiser"] = _raiser(event.frames)
    is_pythons_own = event.kind == "exception" and event.name  # "cannot import name 'nvcc'" is about no toolkit
    if (event.kind in _IN_PROSE and not is_pythons_own) or event.message.startswith("#error"):
        facts |= prose.read(event.message)
    if event.kind in ("exception", "complaint"):
        facts["cuda_error"] = cuda_errors.read(event.message)
    named, span = _about_name(event)
    facts |= named
    if span:
        facts.update(owner=facts.get("owner") or span.owner.lower(), library=span.library, history=str(span))
        facts["age"] = span.age(_releases(span.owner, configuration))
    return facts


def _about_name(event: Event) -> tuple[dict[str, str], owners.Span | None]:
    """Who owns what the event names, and which releases have it."""
    name = event.name
    if event.kind == "undefined-symbol":
        plain, abi = symbols.qualified_name(name), symbols.string_abi(name) or owners.abi_of_result(name)
        named = {"symbol": name, "name": plain, "abi": abi, "owner": owners.family_of(plain, "names")}
        return named, owners.span_of_symbol(name)
    if event.kind == "unknown-name":
        return _about_identifier(event)
    if event.kind == "missing-header":
        return {"owner": owners.family_of(name, "headers")}, owners.span_of(name)
    if event.kind == "missing-library":
        return {"owner": owners.family_of(name.rpartition("/")[2].removeprefix("lib"), "libraries")}, None
    if event.kind == "missing-module" or (event.kind == "exception" and event.scope):
        return _about_python_name(event)
    if event.kind == "cmake-error":
        words = (name, *name.split("::"), *name.lower().split("::"))
        return {"owner": next(filter(None, (owners.family_of(word, "libraries") for word in words)), "")}, None
    if method := _TENSOR_METHOD.match(event.message):  # Nearly every method came with a function of its name.
        return {"method": method[1]}, owners.span_of_python_name(f"torch.{method[1].rstrip('_')}")
    if called := _REFUSED_CALL.search(event.message):
        names = (f"{module}.{called[1]}" for module in rules.general().usual_modules)
        return {"callee": next(filter(owners.span_of_python_name, names), "")}, None
    return ({"name": event.macro}, owners.span_of(event.macro)) if event.macro else ({}, None)


def _about_identifier(event: Event) -> tuple[dict[str, str], owners.Span | None]:
    span = owners.span_of(event.name)
    owner = owners.family_of(f"{event.scope}::{event.name}", "names") or owners.family_of(event.name, "names")
    # torch's headers also use others' names, and anyone's variable or member may bear one of its own.
    is_distinctive = not (owner or event.scope) and event.name[:1].isupper()
    is_same = span and owner.replace("driver", "cuda") == span.owner.lower()
    return {"owner": owner}, span if is_distinctive or is_same else None


def _about_python_name(event: Event) -> tuple[dict[str, str], owners.Span | None]:
    dotted = event.name if event.kind == "missing-module" else f"{event.scope}.{event.name}"
    package, raiser = dotted.partition(".")[0], _raiser(event.frames)
    # A package that misses a part of itself is incomplete: as installed, or as a checkout that was not built.
    last_file = "" if raiser else "/" + event.frames.rpartition(" ")[2]
    is_in_checkout = f"/{package}/" in last_file
    named = {"is_own": "yes" if package == raiser else "", "is_in_checkout": "yes" if is_in_checkout else ""}
    named["is_namesake"] = "yes" if last_file.endswith(f"/{package}.py") else ""
    named["impostor"] = _impostor(event)
    named["family"] = owners.family_of(package, "modules")
    return {**named, "owner": package, "dotted": dotted}, owners.span_of_python_name(dotted)


def _impostor(event: Event) -> str:
    """A module of the standard library or a well-known package, which a lone file elsewhere has stood in for."""
    for folder, module in _LONE_FILE.findall(f"{event.frames} {event.message[:600]}"):
        is_standard = module in sys.stdlib_module_names and not re.search(r"/lib(64)?/python[\d.]*/(\w+/)*$", folder)
        is_asked_for = module == event.scope or folder.endswith("-packages/")
        if is_asked_for and (is_standard or (module == event.scope and owners.family_of(module, "modules"))):
            return str(module)
    return ""


def place_of(file: str, configuration: Mapping[str, str]) -> str:
    if not file:
        return ""
    place = next((name for name, form in rules.general().places.items() if re.search(form, file)), None)
    return place or ("torch-source" if configuration.get("building") == "torch" else "extension")


def meets(sign: rules.Sign, facts: Mapping[str, str]) -> dict[str, str] | None:
    """The facts, with whatever the sign's regexes capture, if the event is one that it describes."""
    if facts["kind"] not in sign.event:
        return None
    values = dict(facts)
    for fact, wanted in sign.others.items():
        found = (re.search if fact in _SEARCHED else re.fullmatch)(wanted.removeprefix("!"), facts.get(fact, ""))
        if bool(found) == wanted.startswith("!"):
            return None
        values |= {name: value for name, value in found.groupdict().items() if value} if found else {}
    return values


def _bundled(event: Event) -> str:
    """The path that the event speaks of, if it lies where projects keep their submodules."""
    paths = re.findall(r"""[^\s'":]+""", f"{event.name} {event.message[:600]}")
    return next((path for path in paths if re.search(rules.general().submodule_folders, path)), "")


def _raiser(frames: str) -> str:
    """The installed package whose code failed. Code that only passes a look-up on does not count."""
    files = [file for file in frames.split() if not re.search(r"importlib|<frozen|ctypes|/torch/_ops\.py", file)]
    if files and re.search(r"/torch/(cuda/)?__init__\.py$", files[-1]) and files[:-1]:  # Its __getattr__.
        files.pop()
    found = _PACKAGE.search(files[-1]) if files else None
    return found[1] if found else ""


def _releases(owner: str, configuration: Mapping[str, str]) -> list[str]:
    """Those that the log can be about. None stands for all."""
    if known := configuration.get(owner.lower()):
        return [known]
    if owner != "torch" or "python" not in configuration:
        return []
    python, series = key(configuration["python"]), catalog.releases().series
    return [name for name, item in series.items() if key(item.python_min) <= python <= key(item.python_max)]
