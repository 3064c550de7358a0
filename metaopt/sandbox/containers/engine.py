"""The command line that podman and docker share, and the images that a run needs."""

from __future__ import annotations

import asyncio
import io
import json
import logging
import os
import resource
import shutil
import subprocess
import sys
import tarfile
import tempfile
from collections.abc import Awaitable, Callable, Sequence
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import NamedTuple

from metaopt.concurrency import cancel_all
from metaopt.digests import digest, files_digest
from metaopt.errors import InputError
from metaopt.sandbox.janitor import if_killed
from metaopt.text import clip

log = logging.getLogger("metaopt")

ENGINES = ("podman", "docker")
USUAL_PATH = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"
MOST_FILES = 2**20  # that a process may have open, as podman has it
COMMAND_SECONDS = 600
BUILDS_AT_ONCE = 4
LINKED_FOLDERS = ("bin", "sbin", "lib", "lib32", "lib64")
STOP = 'kill "$1"'
# Signalled, podman leaves a build's container running and mounted. It does clean up after a step
# that fails, so the steps are killed: they are its descendants in other sessions.
STOP_BUILD = """
steps() {
  for child in $(cat /proc/$1/task/*/children); do
    session=$(sed 's/.*) //' /proc/$child/stat | cut -d ' ' -f 4)
    if [ "$session" = $top ]; then steps $child; else kill -9 $child; fi
  done
}
top=$1
for _ in $(seq 100); do kill -0 $top || exit; steps $top; sleep 0.2; done
kill $top"""


class Image(NamedTuple):
    id: str
    env: dict[str, str]
    workdir: str
    user: str
    entrypoint: list[str]


class Engine:
    def __init__(self, name: str | None) -> None:
        if sys.platform != "linux":
            raise InputError(
                "Containers need a Linux host, whose interpreter runs the agent inside them. Run"
                " metaopt in a Linux virtual machine."
            )
        found = [each for each in ([name] if name else ENGINES) if shutil.which(each)]
        if not found:
            raise InputError(f"Containers need {name or 'podman or docker'}, which is not on PATH.")
        self.name = found[0]
        self.words = [self.name]
        self.limits: list[str] = []  # options for `run` and `build`
        if self.name == "podman":
            # crun, its default, refuses a machine that mixes both versions of cgroups.
            if Path("/sys/fs/cgroup/unified").is_dir() and shutil.which("runc"):
                self.words += ["--runtime", "runc"]
            self.limits = _limits_within_reach()
        self._images: dict[object, asyncio.Future[Image]] = {}
        self._building = asyncio.Semaphore(BUILDS_AT_ONCE)

    async def close(self) -> None:
        await cancel_all(self._images.values())

    async def named_image(self, name: str, seconds: float = COMMAND_SECONDS) -> Image:
        async def get() -> Image:
            with suppress(InputError):
                return await self._inspect(name)
            log.info("Pulling the image %s.", name)
            await self._call(["pull", "--quiet", "--", name], seconds)
            return await self._inspect(name)

        return await self._once(name, get)

    async def built_image(self, context: Path, seconds: float) -> Image:
        """Equal folders share a build, and the engine's cache spares a later run the work."""

        async def build(tag: str) -> Image:
            # A Dockerfile is the user's own, and podman's bridge needs rights that many lack.
            network = ["--network=host"] if self.name == "podman" else []
            options = ["--force-rm", f"--tag={tag}", f"--file={context}/Dockerfile", *network]
            async with self._building:
                log.info("Building the image of %s.", context.parent.name)
                try:
                    await self._call(["build", *options, *self.limits, str(context)], seconds)
                except InputError as error:
                    raise InputError(f"{context}/Dockerfile: {error}") from None
            return await self._inspect(tag)

        async def find() -> Image:
            tag = f"localhost/metaopt-task:{await asyncio.to_thread(files_digest, context)}"
            return await self._once(tag, partial(build, tag))

        return await self._once(context, find)

    async def empty_image(self) -> Image:
        """It has only this machine's links, such as /bin, for mounts of its own system folders."""
        tops = (Path("/", name) for name in LINKED_FOLDERS)
        links = {top.name: str(top.readlink()) for top in tops if top.is_symlink()}
        tag = f"localhost/metaopt-empty:{digest(links)}"

        async def get() -> Image:
            with suppress(InputError):
                return await self._inspect(tag)
            with tarfile.open(fileobj=(archive := io.BytesIO()), mode="w") as files:
                for name, target in links.items():
                    link = tarfile.TarInfo(name)
                    link.type, link.linkname = tarfile.SYMTYPE, target
                    files.addfile(link)
            await self._call(["import", "-", tag], stdin=archive.getvalue())
            return await self._inspect(tag)

        return await self._once(tag, get)

    async def _once(self, key: object, get: Callable[[], Awaitable[Image]]) -> Image:
        if key not in self._images:
            self._images[key] = asyncio.ensure_future(get())
        return await asyncio.shield(self._images[key])

    async def _inspect(self, name: str) -> Image:
        found = json.loads(await self._call(["image", "inspect", "--", name]))[0]
        config = found.get("Config") or {}
        env = dict(pair.partition("=")[::2] for pair in config.get("Env") or [])
        return Image(
            found["Id"],
            {"PATH": USUAL_PATH} | env,
            config.get("WorkingDir") or "",
            config.get("User") or "root",
            config.get("Entrypoint") or [],
        )

    async def _call(
        self, arguments: Sequence[str], seconds: float = COMMAND_SECONDS, stdin: bytes = b""
    ) -> str:
        name = f"`{self.name} {arguments[0]}`"
        stop = STOP_BUILD if name == "`podman build`" else STOP
        # With pipes, our death would end the engine before it had cleaned up.
        with tempfile.TemporaryFile() as output, tempfile.TemporaryFile() as errors:
            process = await asyncio.create_subprocess_exec(
                *(*self.words, *arguments),
                stdin=asyncio.subprocess.PIPE,
                stdout=output,
                stderr=errors,
                start_new_session=True,
            )
            with if_killed(stop, process.pid):
                try:
                    await asyncio.wait_for(process.communicate(stdin), seconds)
                except TimeoutError:
                    raise InputError(f"{name} did not finish within {seconds:g} s.") from None
                finally:
                    if process.returncode is None:
                        words = ["/bin/sh", "-c", f"exec 2>&-; {stop}", "stop", str(process.pid)]
                        await asyncio.to_thread(subprocess.run, words)
                        await process.wait()
            output.seek(0)
            errors.seek(0)
            said, complained = os.fsdecode(output.read()), os.fsdecode(errors.read())
        if process.returncode:
            raise InputError(f"{name} failed: {clip((said + complained).strip(), 2000)}")
        return said


def _limits_within_reach() -> list[str]:
    """podman fails where its own defaults are above the user's limits."""
    most_ids = int(Path("/proc/sys/kernel/pid_max").read_text())
    kinds = {
        "nofile": (resource.RLIMIT_NOFILE, MOST_FILES),
        "nproc": (resource.RLIMIT_NPROC, most_ids),
    }
    options = []
    for key, (kind, usual) in kinds.items():
        hard = resource.getrlimit(kind)[1]
        limit = usual if hard == resource.RLIM_INFINITY else min(hard, usual)
        options.append(f"--ulimit={key}={limit}:{limit}")
    return options
