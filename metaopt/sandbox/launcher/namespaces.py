"""Makes each job's namespaces: a root that holds only what it may see, and a loopback."""

from __future__ import annotations

import fcntl
import os
import socket
import struct
import threading
from contextlib import suppress
from typing import Any

from .kernel import call, set_read_only

KINDS = {"mnt": 0x20000, "ipc": 0x8000000, "net": 0x40000000}
BIND, RECURSIVE_BIND, DETACH = 0x1000, 0x5000, 2
NO_SUID_DEV, NO_SUID_DEV_EXEC = 0x6, 0xE
SET_INTERFACE_FLAGS, UP_AND_LOOPBACK = 0x8914, 0x9


def set_up() -> dict[str, int]:
    """Prepares the launcher's own namespaces, and gives their descriptors."""
    call("mount", "proc", "/proc", "proc", NO_SUID_DEV_EXEC, "hidepid=ptraceable")
    set_read_only("/", True, recursive=True)  # Every mount that is copied from here starts so.
    return _current("mnt", "ipc")


def make(plan: dict[str, Any], home: dict[str, int]) -> dict[str, int]:
    """Descriptors for new namespaces, their root, and a listener on their loopback.

    The launcher enters them to set them up and then returns `home`, which is cheaper than a fork.
    """
    made: dict[str, int] = {}
    try:
        if plan["port"]:
            _make_network(plan["port"], made)
        call("unshare", KINDS["mnt"] | KINDS["ipc"])
        try:
            made |= _current("mnt", "ipc")
            _build_root(plan)
            made["root"] = os.open("/", os.O_RDONLY)
        finally:
            enter(home)
    except OSError:
        for descriptor in made.values():
            os.close(descriptor)
        raise
    return made


def enter(descriptors: dict[str, int]) -> None:
    for kind in KINDS.keys() & descriptors:
        call("setns", descriptors[kind], 0)


def _current(*kinds: str) -> dict[str, int]:
    return {kind: os.open(f"/proc/thread-self/ns/{kind}", os.O_RDONLY) for kind in kinds}


def _build_root(plan: dict[str, Any]) -> None:
    """All that the job writes and that is thrown away lies in one tmpfs, which has a size."""
    call("mount", "tmpfs", plan["stage"], "tmpfs", NO_SUID_DEV, f"size={plan['size']},mode=700")
    os.chdir(plan["stage"])
    os.mkdir("root")
    call("mount", "root", "root", None, BIND, None)
    for number, (kind, source, target) in enumerate(plan["mounts"]):
        try:
            _mount(kind, source, f"root{target}", f"{number}")
        except OSError as error:
            raise OSError(error.errno, f"{error.strerror}, for {source or target}") from None
    for path, destination in plan["links"]:
        with suppress(OSError):  # A folder that is shown whole has its links already.
            _make_folder(os.path.dirname(f"root{path}"))
            os.symlink(destination, f"root{path}")
    for path in plan["masked"]:
        with suppress(OSError):
            call("mount", os.devnull, f"root{path}", None, BIND, None)
    os.chdir("root")
    set_read_only(".", True)
    call("pivot_root", ".", ".")
    call("umount2", ".", DETACH)


def _mount(kind: str, source: str, target: str, name: str) -> None:
    """`name` is free for this mount's own folders."""
    if kind == "empty":
        os.mkdir(source := name)
        os.chmod(source, 0o1777)
    if not source or os.path.isdir(source):
        _make_folder(target)
    elif not os.path.exists(source):  # It has gone since the run began.
        return
    elif not os.path.exists(target):
        _make_folder(os.path.dirname(target))
        os.mknod(target)
    if kind == "terminals":
        call("mount", "devpts", target, "devpts", 0, "newinstance,ptmxmode=0666")
    elif kind == "private":
        for layer in ("lower", "upper", "work"):
            os.mkdir(layer + name)
        call("mount", source, f"lower{name}", None, BIND, None)  # Options cannot hold every path.
        layers = f"userxattr,lowerdir=lower{name},upperdir=upper{name},workdir=work{name}"
        call("mount", "overlay", target, "overlay", 0, layers)
    else:
        call("mount", source, target, None, RECURSIVE_BIND, None)
        if kind == "write":
            set_read_only(target, False)


def _make_folder(path: str) -> None:
    if not os.path.isdir(path):
        os.makedirs(path)


def _make_network(port: int, made: dict[str, int]) -> None:
    """There is no way back to the machine's network, so a thread enters the new one and ends."""
    errors = []

    def make_there() -> None:
        try:
            call("unshare", KINDS["net"])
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
