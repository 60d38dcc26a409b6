"""Does one job with rattler, in a process of its own: `python rattler_worker.py JOB_AS_JSON`.

rattler's threads can abort an interpreter that is shutting down, and a solve takes memory that a long build
should not hold on to.
"""

import asyncio
import json
import os
import sys
from pathlib import Path
from typing import Any

import rattler


async def channel(name: str) -> str:
    return str(rattler.Channel(name).base_url).rstrip("/")


async def solve(source: str, specs: list[str], platforms: Any, glibc: str, cache: str) -> list[tuple[str, str, str]]:
    """The name, the path in the channel and the sha256 of each package."""
    virtual = [
        rattler.GenericVirtualPackage(rattler.PackageName(name), rattler.Version(version), rattler.BuildString("0"))
        for name, version in {"__glibc": glibc, "__linux": "3.10", "__unix": "0"}.items()
    ]
    authorization = os.environ.get("TORCHSMITH_AUTHORIZATION")
    client = rattler.Client(headers={"Authorization": authorization}) if authorization else None
    gateway = rattler.Gateway(cache_dir=Path(cache), client=client)
    records = await rattler.solve([source], specs, gateway, platforms, virtual_packages=virtual)
    return [(item.name.normalized, f"{item.subdir}/{item.file_name}", (item.sha256 or b"").hex()) for item in records]


async def install(archives: list[str], prefix: str, cache: str) -> None:
    records = [await rattler.RepoDataRecord.from_package_archive(archive) for archive in archives]
    await rattler.install(records, prefix, cache_dir=Path(cache), execute_link_scripts=False, show_progress=False)


if __name__ == "__main__":
    verb, arguments = json.loads(sys.argv[1])
    try:
        print(json.dumps(asyncio.run(globals()[verb](**arguments))), flush=True)
    except Exception as error:  # rattler's errors have no common base.
        print(error, file=sys.stderr, flush=True)
        os._exit(1)
    os._exit(0)
