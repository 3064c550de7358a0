"""Reads a provider's reply, whether it comes as a stream of events or whole."""

from __future__ import annotations

import json
from collections.abc import Collection, Mapping

from metaopt.gateway.faults import Outage, fault_in, reports_error
from metaopt.gateway.protocols.base import Body, Endpoint, ModelApi, are_tables
from metaopt.text import scrub

OTHER_STREAM_LINES = (b"event:", b"id:", b"retry:", b":")


class ReplyReader:
    """No line of JSON starts as a stream's do, so the reply's content type is not needed."""

    def __init__(self, endpoint: Endpoint, secrets: Collection[str]) -> None:
        self.began = False  # An event has come, so the model is at work.
        self._endpoint = endpoint
        self._secrets = secrets
        self._assembler = endpoint.assembler() if isinstance(endpoint, ModelApi) else None
        self._line = bytearray()
        self._data: list[bytes] = []
        self._whole = bytearray()
        self._closed = False

    def feed(self, chunk: bytes) -> None:
        self._line += chunk
        if b"\n" in chunk:
            *lines, rest = bytes(self._line).split(b"\n")
            self._line = bytearray(rest)
            for line in lines:
                self._read_line(line.removesuffix(b"\r"))

    def add(self, event: Body) -> None:
        if reports_error(event):
            raise fault_in(200, {}, json.dumps(event))
        if self._assembler and event.get("type") != "ping":
            self.began = True
            self._assembler.add(event)

    def finish(self, status: int, headers: Mapping[str, str]) -> Body:
        """The whole reply. Raises the fault that came in its place."""
        self.feed(b"\n\n")
        text = self._text(self._whole)
        reply = self._reply(text) if status == 200 else None
        if reply and not reports_error(reply) and self._endpoint.is_complete(reply):
            return reply
        raise fault_in(status, headers, json.dumps(reply) if reply else text)

    def _reply(self, text: str) -> Body | None:
        if not self.began:
            try:
                whole = json.loads(text)
            except ValueError:
                return None
            if not are_tables(whole):
                return whole if isinstance(whole, dict) else None
            for event in whole:  # Gemini's other form of a stream
                self.add(event)
        reply = self._assembler.reply(self._closed) if self._assembler else None
        if reply is None and self.began:
            raise Outage("the stream ended before the reply did")
        return reply

    def _read_line(self, line: bytes) -> None:
        if line.startswith(b"data:"):
            self._data.append(line[5:])
        elif not line and self._data:
            data, self._data = self._text(b"\n".join(self._data)).strip(), []
            if data == "[DONE]":
                self._closed = True
            elif data:
                self.add(json.loads(data))
        elif not line.startswith(OTHER_STREAM_LINES):
            self._whole += line

    def _text(self, data: bytes | bytearray) -> str:
        return scrub(data.decode(errors="replace"), self._secrets)
