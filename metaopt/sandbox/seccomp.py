"""The seccomp filter of a job that shares the machine's network."""

from __future__ import annotations

import errno
import functools
import socket
import tempfile

import pyseccomp
from pyseccomp import EQ, ERRNO, GE, GT, MASKED_EQ, NE, NOTIFY, Arg

OPEN_TERMINAL_PEER = 0x5441  # TIOCGPTPEER
SET_DUMPABLE = 4
INTERNET = (socket.AF_INET, socket.AF_INET6)
FAMILIES, TYPES = 64, 16  # A socket's family and type are below these.
# The first could connect unseen, and the others reach what all of a user's processes share.
ABSENT = (
    *("io_uring_setup", "add_key", "request_key", "keyctl", "mq_open", "mq_unlink"),
    *("shmget", "shmat", "shmctl", "msgget", "msgsnd", "msgrcv", "msgctl"),
    *("semget", "semop", "semtimedop", "semctl"),
)
FLAGS_ARGUMENT = {"sendto": 3, "sendmsg": 2, "sendmmsg": 3}


def number(syscall: str) -> int:
    found: int = pyseccomp.resolve_syscall(pyseccomp.Arch.NATIVE, syscall)
    return found


@functools.cache
def program(network: bool, is_confined: bool, is_brokered: bool) -> bytes:
    """`is_confined` closes every way to a socket that does not pass the broker."""
    rules = pyseccomp.SyscallFilter(pyseccomp.ALLOW)
    if is_brokered:
        for syscall in ("bind", "connect", *([] if network else ["listen"])):
            rules.add_rule(NOTIFY, syscall)
        # Codex and others hide their memory so, where the broker must read an address.
        rules.add_rule(ERRNO(0), "prctl", Arg(0, EQ, SET_DUMPABLE))
    if is_brokered and is_confined:
        rules.add_rule(NOTIFY, "ioctl", Arg(1, MASKED_EQ, 2**32 - 1, OPEN_TERMINAL_PEER))
    if is_confined:
        for syscall in ABSENT:
            rules.add_rule(ERRNO(errno.ENOSYS), syscall)
        for syscall, arguments in _denied(network):
            rules.add_rule(ERRNO(errno.EACCES), syscall, *arguments)
    with tempfile.TemporaryFile() as file:
        rules.export_bpf(file)
        file.seek(0)
        return file.read()


def _denied(network: bool) -> list[tuple[str, list[Arg]]]:
    """A datagram can be sent without connecting, so only streams are left."""

    def all_types_but(syscall: str, family: int, *kept: int) -> list[tuple[str, list[Arg]]]:
        types = (Arg(1, MASKED_EQ, TYPES - 1, kind) for kind in range(TYPES) if kind not in kept)
        return [(syscall, [Arg(0, EQ, family), kind]) for kind in types]

    known = (socket.AF_UNIX, socket.AF_NETLINK, *INTERNET)
    others = [Arg(0, GE, FAMILIES), *(Arg(0, EQ, n) for n in range(FAMILIES) if n not in known)]
    denied = [("socket", [family]) for family in others]
    denied += [("socket", [Arg(0, EQ, socket.AF_NETLINK), Arg(2, NE, socket.NETLINK_ROUTE)])]
    denied += [("socketpair", [Arg(0, NE, socket.AF_UNIX)])]
    denied += all_types_but("socket", socket.AF_UNIX, socket.SOCK_STREAM)
    denied += all_types_but("socketpair", socket.AF_UNIX, socket.SOCK_STREAM, socket.SOCK_SEQPACKET)
    if network:
        return denied
    for family in INTERNET:
        denied += all_types_but("socket", family, socket.SOCK_STREAM)
        denied += [("socket", [Arg(0, EQ, family), Arg(2, GT, socket.IPPROTO_TCP)])]
    for syscall, position in FLAGS_ARGUMENT.items():
        denied += [(syscall, [Arg(position, MASKED_EQ, socket.MSG_FASTOPEN, socket.MSG_FASTOPEN)])]
    return denied
