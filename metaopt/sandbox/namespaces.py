"""Linux with user namespaces: each job has a root, a /tmp, terminals and a loopback of its own."""

from __future__ import annotations

import os
import socket
import tempfile
from collections.abc import Iterable, Iterator
from contextlib import AsyncExitStack, suppress
from pathlib import Path

from metaopt.sandbox import rules
from metaopt.sandbox.access import DEVICES, outermost, without
from metaopt.sandbox.backend import Job, Launch, LauncherLost, Mount, Unavailable
from metaopt.sandbox.broker import broker_sockets, can_broker
from metaopt.sandbox.forking import MEGABYTE, Confinement, Forking
from metaopt.sandbox.launcher.wire import Message
from metaopt.sandbox.remote import LAUNCHER, answer

TEMP = Path("/metaopt/home")
# Each is a kind that the launcher knows, its source, and its target.
OWN_MOUNTS = [
    *(("empty", "", place) for place in ("/tmp", "/var/tmp", "/dev/shm", str(TEMP))),
    ("terminals", "", "/dev/pts"),
    ("read", "/proc", "/proc"),
]
OWN_LINKS = {
    "/dev/ptmx": "pts/ptmx",
    "/dev/fd": "/proc/self/fd",
    **{f"/dev/{name}": f"fd/{n}" for n, name in enumerate(("stdin", "stdout", "stderr"))},
}
MOST_LINKS = 40  # in one path, as in the kernel
ADVICE = (
    "Unprivileged user namespaces may be off (on Ubuntu, sysctl"
    " kernel.apparmor_restrict_unprivileged_userns=0 turns them on)."
)


class Namespaces(Forking):
    name = "namespaces"
    isolation = "full"
    can_mount = True
    launcher_wrapper = (
        *("unshare", "--user", "--map-current-user", "--keep-caps"),
        *("--mount", "--ipc", "--pid", "--fork", "--kill-child"),
    )

    async def open(self) -> None:
        rules.require_landlock()
        try:
            await super().open()
        except Unavailable as error:
            raise Unavailable(f"{error}. {ADVICE}") from None
        self.has_own_loopback = not self.policy.grants.network or can_broker()
        named = self.policy.named(self.interpreter)
        self._links = OWN_LINKS | dict(_links_to([*named, LAUNCHER]))
        shown = {*self._readable, *self._writable}
        real = set(without(named, []))
        split = {p for path in shown for p in path.parents if not real.isdisjoint([p, *p.parents])}
        self._links |= dict(_links_in(split))
        self._masked = [path for path in _host_sockets() if not shown.isdisjoint(path.parents)]
        self.can_overlay = await self._overlay_works()

    def temp_folder(self, scratch: Path) -> Path:
        return TEMP

    async def confine(self, launch: Launch, stack: AsyncExitStack) -> Confinement:
        plan = self._plan(launch.job, launch.scratch, launch.limits.disk_mb, launch.network)
        fds = await self._make(plan, stack)
        root = fds.pop("root")
        if "listener" in fds:
            await launch.serve(socket.socket(fileno=os.dup(fds.pop("listener"))))
        confinement = Confinement(fds=fds, is_disk_full=lambda: not os.fstatvfs(root).f_bavail)
        if launch.job.call == "serve":  # Rules would bind its forks to its own folders.
            return confinement
        # The root decides what can be read. Landlock keeps jobs from one another's processes.
        inside = Path(f"/proc/self/fd/{root}")
        writable = [target for kind, _, target in plan["mounts"] if kind != "read"]
        allowed = rules.rules(rules.READ, [inside])
        allowed += rules.rules(rules.WRITE, [Path(f"{inside}{p}") for p in (*writable, "/dev")])
        fds["ruleset"] = stack.enter_context(rules.ruleset(allowed, network=True)).fileno()
        if launch.network and can_broker():
            broker_sockets(confinement, stack, self.port, network=True, unix_folders=None)
        return confinement

    def _plan(self, job: Job, scratch: Path, megabytes: int, network: bool) -> Message:
        targets = [mount.target for mount in job.mounts]
        own = [] if any(map(job.folder.is_relative_to, targets)) else [job.folder]
        writable = [*self._writable, *without(job.write, [])]
        readable = [*self._readable, *without([*own, *job.read], [])]
        # A mount point cannot be made in a read-only folder, so that is shown in pieces.
        inner = [t for t in targets if not set(readable).isdisjoint(t.parents) and not t.exists()]
        readable = [*without(readable, inner)] if inner else readable
        mounts = [
            *OWN_MOUNTS,
            *(("read", path, path) for path in (*DEVICES, "/dev/tty")),
            *(("read", str(p), str(p)) for p in outermost(readable, writable)),
            *(("write", str(path), str(path)) for path in writable),
            *(("write", str(path), str(TEMP / path.name)) for path in scratch.iterdir()),
            *((access, str(source), str(target)) for source, target, access in job.mounts),
        ]
        for mount in job.mounts:
            mount.source.stat()  # The launcher skips what is missing, which only suits a grant.
        links = self._links | dict(_links_to([*own, *job.read, *job.write]))
        links |= dict(_links_in({p for path in inner for p in path.parents[:-1]}))
        (stage := scratch / ".root").mkdir()
        return {
            "do": "prepare",
            "stage": stage,
            "size": megabytes * MEGABYTE,
            "port": None if network else self.port,
            "mounts": sorted(mounts, key=lambda mount: mount[2].count("/")),
            "links": list(links.items()),
            "masked": self._masked,
        }

    async def _make(self, plan: Message, stack: AsyncExitStack) -> dict[str, int]:
        made = await answer(self.launcher.request(plan)[1])
        if "error" in made:
            raise LauncherLost(f"A job's namespaces could not be made: {made['error']}.")
        for descriptor in made["fds"].values():
            stack.callback(os.close, descriptor)
        return dict(made["fds"])

    async def _overlay_works(self) -> bool:
        """Before Linux 6.6 it mounts, but a folder that was deleted cannot be made again."""
        with suppress(LauncherLost, OSError), tempfile.TemporaryDirectory(dir=self.work) as place:
            (lower := Path(place, "lower")).joinpath("folder").mkdir(parents=True)
            (scratch := Path(place, "scratch")).mkdir()
            job = Job(TEMP, "", 0, mounts=[Mount(lower, TEMP, "private")])
            async with AsyncExitStack() as stack:
                root = (await self._make(self._plan(job, scratch, 1, True), stack))["root"]
                (folder := Path(f"/proc/self/fd/{root}{TEMP}/folder")).rmdir()
                folder.mkdir()
                return True
        return False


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
