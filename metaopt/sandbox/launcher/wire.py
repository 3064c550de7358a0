"""Messages between metaopt and a launcher: JSON, with named file descriptors beside it."""

from __future__ import annotations

import json
import socket
import struct
from collections.abc import Mapping
from typing import Any

LENGTH = struct.Struct("I")
MOST_DESCRIPTORS = 16
NOT_STARTED = b"\0launcher: "  # opens a job's log when the fault is not the job's

Message = dict[str, Any]


def send(channel: socket.socket, message: Message, fds: Mapping[str, int] | None = None) -> None:
    fds = fds or {}
    data = json.dumps({**message, "fds": list(fds)}, default=str).encode()
    data = LENGTH.pack(len(data)) + data
    if rest := data[socket.send_fds(channel, [data], list(fds.values())) :]:
        channel.sendall(rest)


def receive(channel: socket.socket) -> Message:
    """The next message, with its descriptors under "fds". Raises EOFError at the end."""
    header, descriptors, _, _ = socket.recv_fds(channel, LENGTH.size, MOST_DESCRIPTORS)
    if not header:
        raise EOFError
    data, (length,) = b"", LENGTH.unpack(header)
    while len(data) < length:
        if not (chunk := channel.recv(length - len(data))):
            raise EOFError
        data += chunk
    message: Message = json.loads(data)
    return {**message, "fds": dict(zip(message["fds"], descriptors))}  # noqa: B905  (Python 3.9)
