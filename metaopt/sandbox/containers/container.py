"""metaopt's end of one container."""

from __future__ import annotations

import asyncio
import csv
import io
import json
import os
import socket
import sys
import tarfile
import tempfile
from collections.abc import AsyncIterator, Sequence
from contextlib import ExitStack, asynccontextmanager, suppress
from pathlib import Path
from typing import IO, Any

from metaopt.concurrency import first
from metaopt.sandbox.backend import LauncherLost, Mount
from metaopt.sandbox.containers.engine import Engine, Image
from metaopt.sandbox.containers.programs import loader, on_host
from metaopt.sandbox.inside.supervisor import CONTROL, OWN
from metaopt.text import clip

CODE = f"{OWN}/code"
BOOT = f"import sys; sys.path.insert(0, {CODE!r}); from inside import supervisor; supervisor.main()"
LONGEST_REPLY = 2**25  # bytes
STOP_SECONDS = 60  # for the engine to remove a container, which may hold many files


class RequestFailed(LauncherLost):
    """The place still stands, but something in it kept metaopt from its work."""


class Container:
    def __init__(
        self, image: Image, control: socket.socket, listener: socket.socket, work: Path
    ) -> None:
        self._work = work
        self.image = image
        self.listener = listener  # the gateway's, in the container's network
        self._control = control

    async def call(self, name: str, *arguments: object, files: Sequence[int] = ()) -> Any:
        """Has the supervisor do something, which is one thing at a time."""
        await self.ask(name, *arguments, files=files)
        return await self.answer()

    async def ask(self, name: str, *arguments: object, files: Sequence[int] = ()) -> None:
        request = json.dumps([name, arguments], default=str).encode() + b"\n"
        with suppress(ConnectionError):
            socket.send_fds(self._control, [b"r"], files)
            await asyncio.get_running_loop().sock_sendall(self._control, request)

    async def answer(self) -> Any:
        reply = bytearray()
        with suppress(ConnectionError):
            while len(reply) < LONGEST_REPLY and not reply.endswith(b"\n"):
                if not (chunk := await asyncio.get_running_loop().sock_recv(self._control, 2**16)):
                    break
                reply += chunk
        if not reply.endswith(b"\n"):
            raise LauncherLost("A container ended before its time.")
        if "error" in (answer := json.loads(reply)):
            raise RequestFailed(answer["error"])
        return answer["result"]

    async def copy_in(self, folder: Path, target: str) -> None:
        with tempfile.TemporaryFile(dir=self._work) as archive:
            await asyncio.to_thread(_pack, folder, archive)
            await self.call("unpack", target, files=[archive.fileno()])

    def stop_job(self) -> None:
        with suppress(OSError):
            self._control.send(b"k")


@asynccontextmanager
async def open_container(
    engine: Engine, image: Image, mounts: Sequence[Mount], options: Sequence[str], work: Path
) -> AsyncIterator[Container]:
    """The container ends, and its engine removes it, when its socket closes for any reason."""
    python = Path(sys.executable).resolve()
    program, *words = *loader(python, Path(sys.base_prefix, "lib")), on_host(python)
    with ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory(dir=work)))
        log = stack.enter_context(tempfile.TemporaryFile(dir=work))
        sockets = stack.enter_context(ExitStack())
        door = sockets.enter_context(_listen(folder))
        own = [
            Mount(folder, Path(CONTROL)),
            Mount(Path(__file__).parents[1] / "inside", Path(CODE, "inside")),
        ]
        process = await asyncio.create_subprocess_exec(
            *(*engine.words, "run", "--rm", "--pull=never", "--log-driver=none", "--user=0:0"),
            *("--workdir=/", "--no-healthcheck", "--init=false", "--security-opt=label=disable"),
            *(*engine.limits, *options, *map(_mount_option, [*own, *mounts])),
            *(f"--entrypoint={program}", image.id, *words, "-IS", "-X", "utf8", "-c", BOOT),
            stdin=asyncio.subprocess.DEVNULL,
            stdout=log,
            stderr=log,
            cwd=work,  # Podman leaves a file named oom there when a container runs out of memory.
            start_new_session=True,
        )
        try:
            control, listener = await _accept(door, process, log, sockets)
            (folder / "socket").unlink()
            yield Container(image, control, listener, work)
        finally:
            sockets.close()
            with suppress(TimeoutError):
                await asyncio.wait_for(process.wait(), STOP_SECONDS)


def _listen(folder: Path) -> socket.socket:
    door, descriptor = socket.socket(socket.AF_UNIX), os.open(folder, os.O_RDONLY)
    try:
        door.bind(f"/proc/self/fd/{descriptor}/socket")  # A socket's path must be short.
    finally:
        os.close(descriptor)
    door.listen(1)
    door.setblocking(False)
    return door


async def _accept(
    door: socket.socket, process: asyncio.subprocess.Process, log: IO[bytes], sockets: ExitStack
) -> tuple[socket.socket, socket.socket]:
    """The supervisor's connection, and the listener that it sends first."""
    accepted = await first(asyncio.get_running_loop().sock_accept(door), process.wait())
    if isinstance(accepted, tuple):
        control = sockets.enter_context(accepted[0])
        control.settimeout(STOP_SECONDS)
        with suppress(OSError, IndexError):
            descriptors = (await asyncio.to_thread(socket.recv_fds, control, 1, 1))[1]
            control.setblocking(False)
            return control, sockets.enter_context(socket.socket(fileno=descriptors[0]))
    log.seek(0)
    raise LauncherLost(f"A container did not start: {clip(os.fsdecode(log.read()).strip(), 1500)}")


def _mount_option(mount: Mount) -> str:
    fields = ["type=bind", f"source={mount.source}", f"target={mount.target}"]
    csv.writer(row := io.StringIO(), lineterminator="").writerow(
        fields if mount.access == "write" else [*fields, "readonly"]
    )
    return f"--mount={row.getvalue()}"


def _pack(folder: Path, archive: IO[bytes]) -> None:
    with tarfile.open(fileobj=archive, mode="w", format=tarfile.GNU_FORMAT) as files:
        for path in folder.iterdir():
            files.add(path, path.name)
    archive.seek(0)
