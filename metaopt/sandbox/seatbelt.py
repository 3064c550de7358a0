"""macOS: each job is a fresh program under `sandbox-exec`. This has not been run on a Mac."""

from __future__ import annotations

import json
import os
from collections.abc import Iterable
from contextlib import AsyncExitStack
from pathlib import Path

from metaopt.sandbox.access import DEVICES, without
from metaopt.sandbox.backend import Launch, Unavailable
from metaopt.sandbox.forking import Confinement, Forking

SANDBOX_EXEC = "/usr/bin/sandbox-exec"
# What is not allowed is denied. A path's existence and size stay visible, as under Landlock.
BASE = """\
(version 1)
(deny default)
(allow process-exec process-fork)
(allow signal process-info* (target same-sandbox))
(allow sysctl-read)
(deny sysctl-read (sysctl-name-prefix "kern.procargs"))
(allow file-read-metadata)
(allow file-read-data (literal "/"))
(allow ipc-posix-sem)
(allow mach-lookup (global-name "com.apple.system.opendirectoryd.libinfo"))
(allow pseudo-tty)
(allow file-read* file-write* file-ioctl (literal "/dev/ptmx") (literal "/dev/tty") (subpath "/dev/fd"))
(allow file-read* file-write* file-ioctl
  (require-all (regex #"^/dev/ttys[0-9]+") (extension "com.apple.sandbox.pty")))
"""  # noqa: E501
NETWORK = """\
(allow network-outbound (remote ip) (literal "/private/var/run/mDNSResponder"))
(allow network-bind network-inbound (local ip))
(allow system-socket)
(allow mach-lookup
  (global-name "com.apple.SystemConfiguration.DNSConfiguration")
  (global-name "com.apple.SystemConfiguration.configd")
  (global-name "com.apple.networkd")
  (global-name "com.apple.trustd.agent"))
"""


class Seatbelt(Forking):
    name = "seatbelt"
    isolation = "files"

    async def open(self) -> None:
        if not os.access(SANDBOX_EXEC, os.X_OK):
            raise Unavailable(f"it needs {SANDBOX_EXEC}.")
        await super().open()
        self.can_fork = False

    async def confine(self, launch: Launch, stack: AsyncExitStack) -> Confinement:
        job = launch.job
        readable = [*self._readable, *without([job.folder, *job.read], [])]
        writable = [*self._writable, *without([launch.scratch, *job.write], [])]
        text = profile(readable, writable, None if launch.network else self.port)
        return Confinement(wrapper=[SANDBOX_EXEC, "-p", text])


def profile(readable: Iterable[Path], writable: Iterable[Path], port: int | None) -> str:
    """With a `port`, that is the only one that may be reached. Paths must hold no links."""
    own = _under(writable)
    rules = [
        f"(allow file-read* file-map-executable {_under(readable)} {own})",
        f"(allow file-read* file-write* {own} {_under(map(Path, DEVICES))})",
        "(allow system-socket (socket-domain AF_UNIX))",
        f"(allow network-bind network-outbound {own})",  # Unix sockets in its own folders
        f'(allow network-outbound (remote tcp "localhost:{port}"))' if port else NETWORK,
    ]
    return BASE + "\n".join(rules)


def _under(paths: Iterable[Path]) -> str:
    return " ".join(f"(subpath {json.dumps(str(path), ensure_ascii=False)})" for path in paths)
