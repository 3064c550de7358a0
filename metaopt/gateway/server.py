"""The gateway's HTTP face: the OpenAI API, for callers that hold a live token."""

from __future__ import annotations

import json
import secrets
import socket
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any, Self

from aiohttp import web

from metaopt.errors import ContextOverflow, RequestRejected
from metaopt.gateway.caller import Client, Overrun
from metaopt.gateway.faults import CHAT, EMBEDDINGS, RESPONSES
from metaopt.gateway.streams import chat_stream, response_stream

LARGEST_REQUEST = 64 * 2**20
LOCAL_TOOLS = ("function", "custom", "local_shell", "apply_patch", "namespace")


class Server:
    def __init__(self) -> None:
        self._callers: dict[str, tuple[Client, bool]] = {}
        app = web.Application(client_max_size=LARGEST_REQUEST)
        app.router.add_post(f"/v1/{{endpoint:{CHAT}|{RESPONSES}|{EMBEDDINGS}}}", self._post)
        app.router.add_get("/v1/models", self._models)
        self._runner = web.AppRunner(
            app, access_log=None, handler_cancellation=True, shutdown_timeout=0.1
        )

    async def __aenter__(self) -> Self:
        await self._runner.setup()
        return self

    async def __aexit__(self, *_: object) -> None:
        await self._runner.cleanup()

    async def listen(self, listener: socket.socket) -> None:
        """The socket may belong to a sandbox's own network."""
        await web.SockSite(self._runner, listener, backlog=1024).start()

    @contextmanager
    def admit(self, caller: Client, network: bool = False) -> Iterator[str]:
        """A token that lives as long as the block. With `network`, hosted tools are open too."""
        token = f"sk-metaopt-{secrets.token_hex(16)}"
        self._callers[token] = caller, network
        try:
            yield token
        finally:
            del self._callers[token]

    def _identify(self, request: web.Request) -> tuple[Client, bool]:
        token = request.headers.get("Authorization", "").removeprefix("Bearer ")
        if token not in self._callers:
            body = _error_body("this key is not live", "invalid_api_key")
            raise web.HTTPUnauthorized(text=body, content_type="application/json")
        return self._callers[token]

    async def _models(self, request: web.Request) -> web.Response:
        caller, _ = self._identify(request)
        names = caller.model_names()
        models = [{"id": n, "object": "model", "created": 0, "owned_by": "metaopt"} for n in names]
        return web.json_response({"object": "list", "data": models})

    async def _post(self, request: web.Request) -> web.Response:
        caller, network = self._identify(request)
        endpoint = request.match_info["endpoint"]
        try:
            body = _parse(await request.read(), network)
            response = await caller.request(endpoint, body)
        except (web.HTTPException, ConnectionError):
            raise
        except Exception as error:
            return _refuse(caller, error)
        if not body.get("stream") or endpoint == EMBEDDINGS:
            return web.json_response(response)
        events = chat_stream(body, response) if endpoint == CHAT else response_stream(response)
        return web.Response(text=events, content_type="text/event-stream")


def _parse(raw: bytes, network: bool) -> Mapping[str, Any]:
    try:
        body = json.loads(raw)
        hosted = [t["type"] for t in body.get("tools") or [] if t["type"] not in LOCAL_TOOLS]
        (body.get("stream_options") or {}).get("include_usage")
    except (ValueError, RecursionError, AttributeError, KeyError, TypeError):
        raise RequestRejected("the body is not a well-formed API request") from None
    hosted += [name for name in ("web_search_options", "plugins") if name in body]
    if hosted and not network:
        raise RequestRejected(f"{hosted[0]} reaches the network; grant it with `network = true`")
    return dict(body)


def _refuse(caller: Client, error: Exception) -> web.Response:
    """A refused request is the caller's to handle. Anything else ends its process."""
    if isinstance(error, RequestRejected):
        caller.rejection = str(error)
    if (isinstance(error, Overrun) or not isinstance(error, RequestRejected)) and (
        not caller.fault.done()
    ):
        caller.fault.set_result(error)
    code = "context_length_exceeded" if isinstance(error, ContextOverflow) else None
    return web.Response(
        status=400, text=_error_body(str(error), code), content_type="application/json"
    )


def _error_body(message: str, code: str | None) -> str:
    error = {"message": f"metaopt gateway: {message}", "type": "invalid_request_error"}
    return json.dumps({"error": error | {"code": code}})
