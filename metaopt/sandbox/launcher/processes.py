"""Finds, measures and ends the processes that jobs started."""

from __future__ import annotations

import os
import signal
import sys
from collections import defaultdict
from contextlib import suppress
from typing import NamedTuple

PAGE = os.sysconf("SC_PAGE_SIZE")


class Table(NamedTuple):
    children: dict[int, list[int]]
    resident: dict[int, int]  # bytes

    def family(self, root: int) -> list[int]:
        found = [root]
        for pid in found:
            found += self.children.pop(pid, [])
        return found


def table() -> Table:
    found = Table(defaultdict(list), defaultdict(int))
    for pid, parent, resident in _read_proc() if sys.platform == "linux" else _ask_ps():
        found.children[parent].append(pid)
        found.resident[pid] = resident
    return found


def own_children() -> list[int]:
    """Asked after every job, so it reads one file where the kernel has it."""
    try:
        with open(f"/proc/self/task/{os.getpid()}/children", "rb") as listed:
            return [int(pid) for pid in listed.read().split()]
    except FileNotFoundError:  # Only Linux hands a job's orphans to the launcher.
        return table().children[os.getpid()] if sys.platform == "linux" else []


def kill(pid: int) -> None:
    with suppress(OSError):
        os.killpg(pid, signal.SIGKILL)
    with suppress(OSError):
        os.kill(pid, signal.SIGKILL)


def _read_proc() -> list[tuple[int, int, int]]:
    rows = []
    for name in filter(str.isdigit, os.listdir("/proc")):
        with suppress(OSError, IndexError), open(f"/proc/{name}/stat", "rb") as stat:
            fields = stat.read().rpartition(b")")[2].split()
            rows.append((int(name), int(fields[1]), int(fields[21]) * PAGE))
    return rows


def _ask_ps() -> list[tuple[int, int, int]]:
    with os.popen("ps -A -o pid= -o ppid= -o rss=") as listed:
        rows = [line.split() for line in listed]
    return [(int(pid), int(parent), int(kilobytes) * 1024) for pid, parent, kilobytes in rows]
