"""Tells whether a caller read the reply that it was sent."""

from __future__ import annotations

import asyncio
import socket

from metaopt.gateway.caller import Client

WATCHED_SECONDS = 1.0  # A caller that has given up closes its connection well within this.


class Deliveries:
    """A connection that is closed with a reply unread is reset, and one that was read is not.

    The server may close its end first, so a copy of the socket is kept for a moment.
    """

    def __init__(self, caller: Client) -> None:
        self._caller = caller
        self._watched: set[socket.socket] = set()

    def watch(self, transport: asyncio.Transport | None) -> None:
        """Call it just before the reply is written."""
        if transport is None or transport.is_closing():
            self._caller.missed_a_reply = True
            return
        self._watched.add(copy := transport.get_extra_info("socket").dup())
        asyncio.get_running_loop().call_later(WATCHED_SECONDS, self._check, copy)

    def close(self) -> None:
        for copy in list(self._watched):
            self._check(copy)

    def _check(self, copy: socket.socket) -> None:
        if copy not in self._watched:
            return
        self._watched.remove(copy)
        with copy:
            try:
                copy.getpeername()
            except OSError:
                self._caller.missed_a_reply = True
