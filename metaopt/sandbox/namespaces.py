"""Linux with user namespaces: each job has a root, a /tmp, terminals and a loopback of its own."""

from __future__ import annotations

import asyncio
import os
import socket
import tempfile
from collections.abc import Iterable, Iterator
from contextlib import AsyncExitStack, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from metaopt.sandbox import rules
from metaopt.sandbox.access import DEVICES, Policy, outermost, without
from metaopt.sandbox.backend import Job, Launch, LauncherLost, Mount, Unavailable
from metaopt.sandbox.broker import broker_sockets, can_broker
from metaopt.sandbox.forking import MEGABYTE, Confinement, Forking
from metaopt.sandbox.launcher.wire import Message
from metaopt.sandbox.remote import LAUNCHER, answer

TEMP = Path("/metaopt/home")
EMPTY = ("/tmp", "/var/tmp", "/dev/shm", str(TEMP))  # Each job has its own of these.
OWN_LINKS = {
    "/dev/ptmx": "pts/ptmx",
    "/dev/fd": "/proc/self/fd",
    **{f"/dev/{name}": f"fd/{n}" for n, name in enumerate(("stdin", "stdout", "stderr"))},
}
SYSTEM_MOUNTS = [*map(Path, (*DEVICES, "/dev/tty", "/proc"))]
ROOTS_KEPT = 32
MOST_LINKS = 40  # in one path, as in the kernel
ADVICE = (
    "Unprivileged user namespaces may be off (on Ubuntu, sysctl"
    " kernel.apparmor_restrict_unprivileged_userns=0 turns them on)."
)


class Step(NamedTuple):
    """One mount, as the launcher takes it."""

    kind: str
    source: str
    target: str


@dataclass
class Root:
    """What jobs with the same mount points share, so that each has only a few mounts to make."""

    namespace: int
    # What the policy shows inside the folders that each job has to itself.
    mounts: list[Step]
    links: list[tuple[str, str]]


class Namespaces(Forking):
    name = "namespaces"
    isolation = "full"
    can_mount = True
    launcher_wrapper = (
        *("unshare", "--user", "--map-current-user", "--keep-caps"),
        *("--mount", "--ipc", "--pid", "--fork", "--kill-child"),
    )

    def __init__(self, policy: Policy, work: Path) -> None:
        super().__init__(policy, work)
        self._roots: dict[frozenset[tuple[str, bool]], Root] = {}  # by mount points
        self._making_root = asyncio.Lock()
        is_covered = any(map(work.is_relative_to, EMPTY))
        self._empty = (*EMPTY, *([] if is_covered else [str(work)]))

    async def open(self) -> None:
        rules.require_landlock()
        try:
            await super().open()
        except Unavailable as error:
            raise Unavailable(f"{error}. {ADVICE}") from None
        self.has_own_loopback = not self.policy.grants.network or can_broker()
        named, shown = self.policy.named(self.interpreter), {*self._readable, *self._writable}
        real = set(without(named, []))
        split = {p for path in shown for p in path.parents if not real.isdisjoint([p, *p.parents])}
        self._links = OWN_LINKS | dict([*_links_to([*named, LAUNCHER]), *_links_in(split)])
        self._masked = [str(path) for path in _host_sockets() if _lies_in(path, shown)]
        self.can_overlay = await self._overlay_works()

    def stop_launcher(self) -> None:
        super().stop_launcher()
        while self._roots:
            os.close(self._roots.popitem()[1].namespace)

    def temp_folder(self, scratch: Path) -> Path:
        return TEMP

    async def confine(self, launch: Launch, stack: AsyncExitStack) -> Confinement:
        job = launch.job
        seeds = [Mount(path, TEMP / path.name, "write") for path in launch.scratch.glob("*")]
        fds = await self._make(job, seeds, launch.limits.disk_mb, launch.network, stack)
        inside = f"/proc/self/fd/{fds.pop('root')}"
        if "listener" in fds:
            await launch.serve(socket.socket(fileno=os.dup(fds.pop("listener"))))
        confinement = Confinement(fds=fds)
        confinement.is_disk_full = lambda: not os.statvfs(f"{inside}/tmp").f_bavail
        if job.call == "serve":  # Rules would bind its forks to its own folders.
            return confinement
        # The root decides what can be read. Landlock keeps jobs from one another's processes.
        writable = [*self._writable, *without(job.write, [])]
        writable += [mount.target for mount in job.mounts if mount.access != "read"]
        allowed = [
            (inside, rules.READ),
            *((inside + p, rules.WRITE) for p in ("/dev", *self._empty)),
        ]
        allowed += rules.rules(rules.WRITE, (Path(f"{inside}{path}") for path in writable))
        fds["ruleset"] = stack.enter_context(rules.ruleset(allowed, network=True)).fileno()
        if launch.network and can_broker():
            broker_sockets(confinement, stack, self.port, network=True, unix_folders=None)
        return confinement

    async def _make(
        self, job: Job, more: list[Mount], megabytes: int, network: bool, stack: AsyncExitStack
    ) -> dict[str, int]:
        """The descriptors of a job's namespaces, which stay open as long as `stack`."""
        for mount in job.mounts:
            mount.source.stat()  # The launcher skips what is missing, which only suits a grant.
        is_mounted = any(job.folder.is_relative_to(mount.target) for mount in job.mounts)
        read = [*job.read] if is_mounted else [job.folder, *job.read]
        own = _steps(without(read, []), [*without(job.write, [])], self._writable)
        own += [Step(how, str(source), str(target)) for source, target, how in (*more, *job.mounts)]
        root = await self._root_for(own)
        steps = [*(Step("empty", "", path) for path in self._empty), *root.mounts, *own]
        plan = {
            "do": "job",
            "size": megabytes * MEGABYTE,
            "port": None if network else self.port,
            "mounts": _parents_first([Step("terminals", "", "/dev/pts"), *steps]),
            "links": [*root.links, *_links_to([*read, *job.write])],
            "masked": [*filter(self._is_in_empty, self._masked)],
        }
        made = await self._request(plan, {"mnt": root.namespace})
        # The last close takes the mounts down, for which the kernel waits on every core.
        stack.callback(asyncio.get_running_loop().run_in_executor, None, _close, made.values())
        return made.copy()

    async def _root_for(self, own: list[Step]) -> Root:
        outer = [step for step in own if not self._is_in_empty(step.target)]
        points = frozenset((step.target, Path(step.source).is_dir()) for step in outer)
        async with self._making_root:
            root = self._roots.pop(points, None) or await self._make_root(points)
            self._roots[points] = root
            if len(self._roots) > ROOTS_KEPT:
                os.close(self._roots.pop(next(iter(self._roots))).namespace)
        return root

    async def _make_root(self, points: frozenset[tuple[str, bool]]) -> Root:
        # A mount point cannot be made in a read-only folder, so that is shown in pieces.
        missing = [Path(path) for path, _ in points if not os.path.exists(path)]  # noqa: PTH110
        split = {p for path in missing for p in path.parents if _lies_in(p, self._readable)}
        steps = _steps([*without(self._readable, missing), *SYSTEM_MOUNTS], self._writable)
        plan = {
            "do": "root",
            "mounts": _parents_first(s for s in steps if not self._is_in_empty(s.target)),
            "points": sorted([*points, *((path, True) for path in (*self._empty, "/dev/pts"))]),
            "links": [*self._links.items(), *_links_in(split)],
            "masked": self._masked,
        }
        made = await self._request(plan, {})
        links = [link for link in self._links.items() if self._is_in_empty(link[0])]
        return Root(made["mnt"], [step for step in steps if self._is_in_empty(step.target)], links)

    def _is_in_empty(self, path: str) -> bool:
        return any(f"{path}/".startswith(f"{folder}/") for folder in self._empty)

    async def _request(self, plan: Message, fds: dict[str, int]) -> dict[str, int]:
        reply = await answer(self.launcher.request(plan, fds)[1])
        made: dict[str, int] = reply["fds"]
        if "error" in reply:
            _close(made.values())
            raise LauncherLost(f"A job's namespaces could not be made: {reply['error']}.")
        return made

    async def _overlay_works(self) -> bool:
        """Before Linux 6.6 it mounts, but a folder that was deleted cannot be made again."""
        with suppress(LauncherLost, OSError), tempfile.TemporaryDirectory(dir=self.work) as lower:
            Path(lower, "folder").mkdir()
            job = Job(TEMP, "", 0, mounts=[Mount(Path(lower), TEMP, "private")])
            async with AsyncExitStack() as stack:
                root = (await self._make(job, [], 1, True, stack))["root"]
                (folder := Path(f"/proc/self/fd/{root}{TEMP}/folder")).rmdir()
                folder.mkdir()
                return True
        return False


def _close(descriptors: Iterable[int]) -> None:
    for descriptor in descriptors:
        os.close(descriptor)


def _steps(read: Iterable[Path], write: list[Path], granted: Iterable[Path] = ()) -> list[Step]:
    """What may be written, here or by a grant, is not made read-only again."""
    shown = [Step("read", str(path), str(path)) for path in outermost(read, [*write, *granted])]
    return shown + [Step("write", str(path), str(path)) for path in write]


def _parents_first(steps: Iterable[Step]) -> list[Step]:
    """Of two with one target, the later is kept."""
    return sorted({step.target: step for step in steps}.values(), key=lambda step: step.target)


def _lies_in(path: Path, folders: Iterable[Path]) -> bool:
    return any(map(path.is_relative_to, folders))


def _links_to(paths: Iterable[Path]) -> Iterator[tuple[str, str]]:
    """The symbolic links that are followed on the way to each path."""
    for path in paths:
        reached, ahead, followed = "/", list(reversed(path.parts[1:])), 0
        while ahead and followed < MOST_LINKS:
            step = os.path.normpath(f"{reached.rstrip('/')}/{ahead.pop()}")
            try:
                destination = os.readlink(step)  # noqa: PTH115  (This runs for every job.)
            except OSError:
                reached = step
                continue
            yield step, destination
            followed += 1
            ahead += reversed(destination.split("/"))
            reached = "/" if destination.startswith("/") else reached


def _links_in(folders: Iterable[Path]) -> Iterator[tuple[str, str]]:
    for folder in filter(Path.is_dir, folders):
        yield from ((str(p), str(p.readlink())) for p in folder.iterdir() if p.is_symlink())


def _host_sockets() -> set[Path]:
    """Sockets through which a process could leave its sandbox, such as Docker's."""
    rows = (line.split(None, 7) for line in Path("/proc/net/unix").read_bytes().splitlines())
    names = (os.fsdecode(row[7]) for row in rows if row[7:] and row[7].startswith(b"/"))
    return {Path(os.path.realpath(name)) for name in names}
