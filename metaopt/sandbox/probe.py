"""A job by which a back end proves itself, before it runs any candidate."""

from __future__ import annotations

import shlex
import socket
from collections.abc import Awaitable, Callable
from pathlib import Path

from metaopt.errors import InputError
from metaopt.sandbox.access import Policy
from metaopt.sandbox.backend import Finished, Job, Unavailable
from metaopt.text import clip

SECONDS = 120  # A container's first start can be slow.
# Reaching the gateway shows that the two failures are the sandbox's doing.
SCRIPT = """\
import _socket, sys
canary, listener, gateway = sys.argv[1:]
def connect(port):
    client = _socket.socket()
    client.settimeout(10)
    client.connect(("127.0.0.1", int(port)))
for name, act, target in (
    ("canary", open, canary), ("listener", connect, listener), ("gateway", connect, gateway)
):
    try:
        act(target)
        print(name)
    except OSError as error:
        print(name, error, file=sys.stderr)
"""


async def probe(
    run: Callable[[Job], Awaitable[Finished]], policy: Policy, canary: Path, folder: Path, port: int
) -> None:
    """`canary` is a path that the policy hides, and `port` is the gateway's."""
    canary.write_text("Only an unconfined process can read this.\n")
    with socket.create_server(("127.0.0.1", 0)) as listener:
        words = [policy.python, "-I", "-S", "-c", SCRIPT, canary, listener.getsockname()[1], port]
        done = await run(Job(folder, "", SECONDS, shlex.join(map(str, words))))
    reached = done.output.split()
    breaches = ["read a hidden file"] if "canary" in reached else []
    if "listener" in reached and not policy.grants.network:
        breaches.append("reached a port that is not the gateway's")
    if breaches:
        raise InputError(
            f"The sandbox does not hold on this machine: its probe {' and '.join(breaches)}."
        )
    if done.failure or "gateway" not in reached:
        cause = done.failure or "it could not reach the gateway"
        raise Unavailable(f"its probe failed: {cause}. {clip(done.log.strip(), 1000)}")
