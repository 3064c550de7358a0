"""Makes each job's namespaces: a root that holds only what it may see, and a loopback.

The launcher enters new namespaces to set them up, and then returns, which is cheaper than a fork.
"""

from __future__ import annotations

import fcntl
import os
import socket
import struct
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress

from . import kernel
from .kernel import call, set_read_only
from .wire import Message

KINDS = {"mnt": 0x20000, "ipc": 0x8000000, "net": 0x40000000}
OWN_FOLDERS = 0x200  # CLONE_FS; a thread that shared them would keep the launcher from moving
BIND, DETACH = 0x1000, 2
NO_SUID_DEV, NO_SUID_DEV_EXEC = 0x6, 0xE
SET_INTERFACE_FLAGS, UP_AND_LOOPBACK = 0x8914, 0x9


def set_up() -> dict[str, int]:
    """Prepares the launcher's own namespaces, and gives their descriptors."""
    call("mount", "proc", "/proc", "proc", NO_SUID_DEV_EXEC, "hidepid=ptraceable")
    set_read_only("/", True, recursive=True)  # Every mount that is copied from here starts so.
    return _current("mnt", "ipc")


def enter(descriptors: dict[str, int]) -> None:
    for kind in KINDS.keys() & descriptors:
        call("setns", descriptors[kind], 0)


def make(plan: Message, home: dict[str, int], made: dict[str, int]) -> None:
    """Puts descriptors in `made`: of a root that many jobs share, or of one job's namespaces."""
    with ExitStack() as stack:
        sources = {}  # by target
        for _, source, target in plan["mounts"]:
            if source and os.path.exists(source):  # It may have gone since the run began.
                with _naming(source):
                    sources[target] = kernel.copy_mount(source)
                stack.callback(os.close, sources[target])
        stack.callback(enter, home)
        if plan["do"] == "root":
            _make_root(plan, sources, made)
        else:
            _make_for_job(plan, sources, made)


def _make_root(plan: Message, sources: dict[str, int], made: dict[str, int]) -> None:
    call("unshare", KINDS["mnt"])
    made |= _current("mnt")
    call("mount", "tmpfs", "/proc", "tmpfs", NO_SUID_DEV, "mode=755")  # Any folder would do.
    os.chdir("/proc")
    _fill(plan, sources, ".")
    for path, is_folder in plan["points"]:
        _make_point(f".{path}", is_folder)
    set_read_only(".", True)
    call("pivot_root", ".", ".")
    call("umount2", ".", DETACH)


def _make_for_job(plan: Message, sources: dict[str, int], made: dict[str, int]) -> None:
    """All that the job writes and that is thrown away lies in one tmpfs, which has a size."""
    if plan["port"]:
        _make_network(plan["port"], made)
    enter(plan["fds"])
    call("unshare", KINDS["mnt"] | KINDS["ipc"])
    made |= _current("mnt", "ipc")
    call("mount", "tmpfs", "/tmp", "tmpfs", NO_SUID_DEV, f"size={plan['size']},mode=700")
    os.chdir("/tmp")  # The job's own /tmp will cover this.
    _fill(plan, sources, "")
    made["root"] = os.open("/", os.O_RDONLY)


def _fill(plan: Message, sources: dict[str, int], root: str) -> None:
    for number, (kind, source, target) in enumerate(plan["mounts"]):
        if target in sources or not source:
            with _naming(source or target):
                _mount(kind, sources[target] if source else None, root + target, str(number))
    for path, destination in plan["links"]:
        with suppress(OSError):  # A folder that is shown whole has its links already.
            _make_point(os.path.dirname(root + path), is_folder=True)
            os.symlink(destination, root + path)
    for path in plan["masked"]:
        with suppress(OSError):
            call("mount", f"{root}/dev/null", root + path, None, BIND, None)


def _mount(kind: str, source: int | None, target: str, name: str) -> None:
    """`name` is free for this mount's own folders."""
    _make_point(target, source is None or os.path.isdir(source))
    if kind == "terminals":
        call("mount", "devpts", target, "devpts", 0, "newinstance,ptmxmode=0666")
    elif source is None:
        os.mkdir(name)
        os.chmod(name, 0o1777)
        call("mount", name, target, None, BIND, None)
    elif kind == "private":
        for layer in ("lower", "upper", "work"):
            os.mkdir(layer + name)
        kernel.attach_mount(source, f"lower{name}")
        layers = f"userxattr,lowerdir=lower{name},upperdir=upper{name},workdir=work{name}"
        call("mount", "overlay", target, "overlay", 0, layers)
    else:
        kernel.attach_mount(source, target)
        if kind == "write":
            set_read_only(target, False)


def _make_point(path: str, is_folder: bool) -> None:
    if not os.path.exists(path):
        os.makedirs(path if is_folder else os.path.dirname(path), exist_ok=True)
        if not is_folder:
            os.mknod(path)


def _make_network(port: int, made: dict[str, int]) -> None:
    """There is no way back to the machine's network, so a thread enters the new one and ends."""
    errors = []

    def make_there() -> None:
        try:
            call("unshare", KINDS["net"] | OWN_FOLDERS)
            made.update(_current("net"))
            with socket.socket() as listener:
                request = struct.pack("16sH22x", b"lo", UP_AND_LOOPBACK)
                fcntl.ioctl(listener, SET_INTERFACE_FLAGS, request)
                listener.bind(("127.0.0.1", port))
                listener.listen()
                made["listener"] = listener.detach()
        except OSError as error:
            errors.append(error)

    (thread := threading.Thread(target=make_there)).start()
    thread.join()
    if errors:
        raise errors[0]


def _current(*kinds: str) -> dict[str, int]:
    return {kind: os.open(f"/proc/thread-self/ns/{kind}", os.O_RDONLY) for kind in kinds}


@contextmanager
def _naming(path: str) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise OSError(error.errno, f"{error.strerror}, for {path}") from None
