"""The Linux calls that the standard library lacks. No library can be installed for them here."""

from __future__ import annotations

import ctypes
import os
import struct

libc = ctypes.CDLL(None, use_errno=True)

# These numbers are the same on every architecture.
OPEN_TREE, MOVE_MOUNT, MOUNT_SETATTR, LANDLOCK_RESTRICT_SELF = 428, 429, 442, 446
AS_A_COPY, FROM_DESCRIPTOR = 1, 4
SET_CHILD_SUBREAPER, SET_NO_NEW_PRIVS = 36, 38
AT_RECURSIVE, AT_CWD = 0x8000, -100
CAPABILITIES_V3 = 0x20080522
CAPABILITIES_FOR_SETNS = 1 << 18 | 1 << 21  # SYS_CHROOT and SYS_ADMIN
SET_FILTER, WITH_LISTENER = 1, 8
BPF_INSTRUCTION = 8  # bytes


def call(name: str, *args: object) -> int:
    words = [ctypes.c_long(arg) if isinstance(arg, int) else arg for arg in args]
    result: int = getattr(libc, name)(*[os.fsencode(w) if type(w) is str else w for w in words])
    if result < 0:
        raise OSError(ctypes.get_errno(), f"{name}: {os.strerror(ctypes.get_errno())}")
    return result


def set_read_only(path: str, read_only: bool, recursive: bool = False) -> None:
    change = struct.pack("4Q", read_only, not read_only, 0, 0)
    call("syscall", MOUNT_SETATTR, AT_CWD, path, recursive * AT_RECURSIVE, change, len(change))


def copy_mount(path: str) -> int:
    """A bind mount that is attached nowhere yet, and so can be taken to another namespace."""
    return call("syscall", OPEN_TREE, AT_CWD, path, AS_A_COPY | AT_RECURSIVE | os.O_CLOEXEC)


def attach_mount(mount: int, path: str) -> None:
    call("syscall", MOVE_MOUNT, mount, "", AT_CWD, path, FROM_DESCRIPTOR)


def adopt_orphans() -> None:
    call("prctl", SET_CHILD_SUBREAPER, 1, 0, 0, 0)


def forbid_new_privileges() -> None:
    call("prctl", SET_NO_NEW_PRIVS, 1, 0, 0, 0)


def set_capabilities(effective: int, permitted: int) -> None:
    """What is not permitted cannot be regained, even by running another program."""
    forbid_new_privileges()
    header = ctypes.create_string_buffer(struct.pack("Ii", CAPABILITIES_V3, 0))
    call("capset", header, struct.pack("6I", effective, permitted, 0, 0, 0, 0))


def enforce_landlock(ruleset: int) -> None:
    call("syscall", LANDLOCK_RESTRICT_SELF, ruleset, 0)


def enforce_seccomp(syscall: int, program: bytes, listens: bool) -> int:
    """Gives the descriptor on which the filter's notifications arrive, if it `listens`."""
    code = ctypes.create_string_buffer(program)
    header = struct.pack("HP", len(program) // BPF_INSTRUCTION, ctypes.addressof(code))
    return call("syscall", syscall, SET_FILTER, listens * WITH_LISTENER, header)
