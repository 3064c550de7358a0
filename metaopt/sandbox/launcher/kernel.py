"""The Linux calls that the standard library lacks."""

from __future__ import annotations

import ctypes
import fcntl
import os
import socket
import struct
from contextlib import suppress

libc = ctypes.CDLL(None, use_errno=True)

MOUNT_SETATTR, LANDLOCK_RESTRICT_SELF = 442, 446
SET_CHILD_SUBREAPER, SET_NO_NEW_PRIVS = 36, 38
NEW_MOUNTS, NEW_IPC = 0x20000, 0x8000000
BIND, RECURSIVE_BIND, AT_RECURSIVE, AT_CWD = 0x1000, 0x5000, 0x8000, -100
NO_SUID_DEV_EXEC = 0xE
SET_INTERFACE_FLAGS, UP_AND_LOOPBACK = 0x8914, 0x9
CAPABILITIES_V3 = 0x20080522


def _call(name: str, *args: object) -> None:
    words = (ctypes.c_long(arg) if isinstance(arg, int) else arg for arg in args)
    if getattr(libc, name)(*words) < 0:
        raise OSError(ctypes.get_errno(), f"{name}: {os.strerror(ctypes.get_errno())}")


def _bind(source: str, target: str, flags: int = BIND) -> None:
    _call("mount", os.fsencode(source), os.fsencode(target), None, flags, None)


def _set_read_only(path: str, read_only: bool) -> None:
    change = struct.pack("4Q", read_only, not read_only, 0, 0)
    depth = AT_RECURSIVE if read_only else 0
    _call("syscall", MOUNT_SETATTR, AT_CWD, os.fsencode(path), depth, change, len(change))


def set_up_namespaces(writable: list[str], sockets: list[str], own_network: bool) -> None:
    """Closes what Landlock leaves open: file modes, other processes, and the host's sockets."""
    _call("mount", b"proc", b"/proc", b"proc", NO_SUID_DEV_EXEC, b"hidepid=ptraceable")
    for path in sockets:
        with suppress(OSError):  # gone, or out of this user's reach anyway
            _bind(os.devnull, path)
    for path in writable:
        _bind(path, path, RECURSIVE_BIND)
    _set_read_only("/", True)
    for path in writable:
        _set_read_only(path, False)
    if own_network:
        with socket.socket() as control:
            request = struct.pack("16sH22x", b"lo", UP_AND_LOOPBACK)
            fcntl.ioctl(control, SET_INTERFACE_FLAGS, request)


def own_shared_memory(scratch: str) -> None:
    """multiprocessing needs /dev/shm, and a shared one would carry state between jobs."""
    _call("unshare", NEW_MOUNTS | NEW_IPC)
    with suppress(FileNotFoundError):
        _bind(scratch, "/dev/shm")


def adopt_orphans() -> None:
    _call("prctl", SET_CHILD_SUBREAPER, 1, 0, 0, 0)


def restrict(ruleset: int) -> None:
    """Confines this process for good: no privilege is kept, and none can be regained."""
    _call("prctl", SET_NO_NEW_PRIVS, 1, 0, 0, 0)
    header = ctypes.create_string_buffer(struct.pack("Ii", CAPABILITIES_V3, 0))
    _call("capset", header, ctypes.create_string_buffer(24))
    _call("syscall", LANDLOCK_RESTRICT_SELF, ruleset, 0)
