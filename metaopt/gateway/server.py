"""The gateway's HTTP face: each vendor's API, for callers that hold a live token."""

from __future__ import annotations

import asyncio
import json
import secrets
import socket
import time
from collections.abc import AsyncIterator, Iterator
from contextlib import asynccontextmanager, closing, contextmanager, suppress
from typing import NamedTuple, Self

from aiohttp import web

from metaopt.errors import ContextOverflow, RequestRejected
from metaopt.gateway.caller import Client, Overrun
from metaopt.gateway.delivery import Deliveries
from metaopt.gateway.faults import Refusal
from metaopt.gateway.protocols import CHAT, ENDPOINTS, GEMINI, MESSAGES, Body, Endpoint, ModelApi
from metaopt.gateway.protocols.base import HEADERS, well_formed, without
from metaopt.gateway.protocols.gemini import GeminiEndpoint

LARGEST_REQUEST = 64 * 2**20
LONG_WAIT = 0.5  # seconds; a replayed call takes far less
KEEP_ALIVE = 10.0  # seconds between signs of life to a caller that waits for a stream
PASSED_HEADERS = ("anthropic-beta", "anthropic-version", "openai-beta", "x-openai-internal-")
PASSED_STATUSES = (403, 404, 413, 422)  # An SDK would retry some of the others.
STREAM_HEADERS = {"Content-Type": "text/event-stream"}


class Admission(NamedTuple):
    caller: Client
    network: bool
    deliveries: Deliveries


class Server:
    def __init__(self) -> None:
        self._admitted: dict[str, Admission] = {}
        app = web.Application(client_max_size=LARGEST_REQUEST)
        by_method = [name for name, each in ENDPOINTS.items() if isinstance(each, GeminiEndpoint)]
        by_path = "{endpoint:" + "|".join(ENDPOINTS.keys() - by_method) + "}"
        method = "{endpoint:" + "|".join([*by_method, "streamGenerateContent"]) + "}"
        for root in ("/v1", "/openai", "/openai/v1", "/openai/deployments/{model}"):
            app.router.add_post(f"{root}/{by_path}", self._post)
        for root in ("/v1", "/v1beta", "/v1alpha"):
            app.router.add_post(f"{root}/models/{{model:.+}}:{method}", self._post)
            app.router.add_get(f"{root}/models", self._models)
            app.router.add_get(f"{root}/models/{{model:.+}}", self._models)
        app.router.add_route("*", "/{path:.*}", self._unknown)
        self._runner = web.AppRunner(
            app, access_log=None, handler_cancellation=True, shutdown_timeout=0.1
        )

    async def __aenter__(self) -> Self:
        await self._runner.setup()
        return self

    async def __aexit__(self, *_: object) -> None:
        await self._runner.cleanup()

    @asynccontextmanager
    async def listening(self, listener: socket.socket) -> AsyncIterator[None]:
        """The socket may belong to a sandbox's own network. It is closed after the block."""
        site = web.SockSite(self._runner, listener, backlog=1024)
        await site.start()
        try:
            yield
        finally:
            await site.stop()

    @contextmanager
    def admit(self, caller: Client, network: bool = False) -> Iterator[str]:
        """A token that lives as long as the block. With `network`, hosted tools are open too."""
        token = f"sk-metaopt-{secrets.token_hex(16)}"
        with closing(Deliveries(caller)) as deliveries:
            self._admitted[token] = Admission(caller, network, deliveries)
            try:
                yield token
            finally:
                del self._admitted[token]

    def _identify(self, request: web.Request, endpoint: Endpoint) -> Admission:
        names = ("Authorization", "x-api-key", "x-goog-api-key", "api-key")
        tokens = [request.headers.get(name, "").removeprefix("Bearer ") for name in names]
        for token in (*tokens, request.query.get("key", "")):
            if token in self._admitted:
                return self._admitted[token]
        body = json.dumps(endpoint.error_body(401, "metaopt gateway: this key is not live"))
        raise web.HTTPUnauthorized(text=body, content_type="application/json")

    async def _models(self, request: web.Request) -> web.Response:
        names = self._identify(request, _api_of(request)).caller.model_names()
        if name := request.match_info.get("model"):  # Any name is served, by some table.
            return web.json_response(_model_card(name))
        cards = [_model_card(name) for name in names]
        page = {"object": "list", "data": cards, "has_more": False}
        return web.json_response({"models": cards} if _api_of(request) is GEMINI else page)

    async def _unknown(self, request: web.Request) -> web.Response:
        if "Upgrade" in request.headers:  # On this status, Codex turns to HTTP at once.
            return web.Response(status=426)
        api = _api_of(request)
        refusal = Refusal(f"{request.method} {request.path} is not served", 404)
        status, body = _refuse(self._identify(request, api).caller, api, refusal)
        return web.json_response(body, status=status)

    async def _post(self, request: web.Request) -> web.StreamResponse:
        endpoint = ENDPOINTS.get(request.match_info["endpoint"], GEMINI)
        caller, network, deliveries = self._identify(request, endpoint)
        started, stream = time.monotonic(), web.StreamResponse(headers=STREAM_HEADERS)
        try:
            body = _parse(request, await request.read(), endpoint, network)
            as_list = endpoint is GEMINI and body.get("stream") and "alt" not in request.query
            if body.get("stream") and isinstance(endpoint, ModelApi) and not as_list:
                async with _KeepAlive(request, stream, endpoint):
                    reply = await caller.request(endpoint.name, body)
                with well_formed("the provider's reply"):
                    text, kind = endpoint.as_stream(body, reply), "text/event-stream"
            else:
                reply = await caller.request(endpoint.name, body)
                text, kind = json.dumps([reply] if as_list else reply), "application/json"
        except (web.HTTPException, ConnectionError):
            raise
        except Exception as error:
            status, refusal = _refuse(caller, endpoint, error)
            if not (stream.prepared and isinstance(endpoint, ModelApi)):
                return web.json_response(refusal, status=status)
            text = endpoint.error_event(refusal)
        if time.monotonic() - started > LONG_WAIT:
            deliveries.watch(request.transport)
        if not stream.prepared:
            return web.Response(text=text, content_type=kind)
        await stream.write_eof(text.encode())
        return stream


class _KeepAlive:
    """A reply is passed on only when it is whole, so that a try that breaks is retried unseen.

    Meanwhile, the caller's own timeout must not take the silence for a dead connection.
    """

    def __init__(self, request: web.Request, stream: web.StreamResponse, api: ModelApi) -> None:
        self._request, self._stream, self._api = request, stream, api

    async def __aenter__(self) -> None:
        self._task = asyncio.create_task(self._run())

    async def __aexit__(self, *_: object) -> None:
        self._task.cancel()

    async def _run(self) -> None:
        with suppress(ConnectionError):
            while True:
                await asyncio.sleep(KEEP_ALIVE)
                await self._stream.prepare(self._request)
                await self._stream.write(self._api.keep_alive.encode())


def _api_of(request: web.Request) -> ModelApi:
    """For a path that does not say which vendor's it is."""
    if "x-goog-api-key" in request.headers or "key" in request.query:
        return GEMINI
    return MESSAGES if "anthropic-version" in request.headers else CHAT


def _model_card(name: str) -> Body:
    """It has the fields that each vendor's SDK requires."""
    openai = {"id": name, "object": "model", "created": 0, "owned_by": "metaopt"}
    anthropic = {"type": "model", "display_name": name, "lifecycle": "active"}
    return openai | anthropic | {"created_at": "1970-01-01T00:00:00Z", "name": f"models/{name}"}


def _parse(request: web.Request, raw: bytes, endpoint: Endpoint, network: bool) -> Body:
    with well_formed("the request"):
        body = without(json.loads(raw), HEADERS)
        hosted = endpoint.hosted_tools(body)
    if hosted and not network:
        raise RequestRejected(f"{hosted[0]} reaches the network; grant it with `network = true`")
    if "model" in request.match_info:
        body["model"] = request.match_info["model"]
    if endpoint is GEMINI:
        body["stream"] = request.match_info["endpoint"] != GEMINI.name
    names = [name for name in map(str.lower, request.headers) if name.startswith(PASSED_HEADERS)]
    passed = {name: ",".join(request.headers.getall(name)) for name in names}
    return body | {HEADERS: passed} if passed else body


def _refuse(caller: Client, endpoint: Endpoint, error: Exception) -> tuple[int, Body]:
    """A refused request is the caller's to handle. Anything else ends its process."""
    if isinstance(error, RequestRejected):
        caller.rejection = str(error)
    ends_it = isinstance(error, Overrun) or not isinstance(error, RequestRejected)
    if ends_it and not caller.fault.done():
        caller.fault.set_result(error)
    status, theirs = (error.status, error.body) if isinstance(error, Refusal) else (400, None)
    status = status if status in PASSED_STATUSES else 400
    overflow = isinstance(error, ContextOverflow)
    ours = endpoint.error_body(status, f"metaopt gateway: {error}", overflow)
    # A caller may act on the provider's own words, such as the length of a prompt.
    if isinstance(theirs, dict) and isinstance(theirs.get("error"), dict):
        code = {"code": ours["error"]["code"]} if overflow and "code" in ours["error"] else {}
        return status, ours | theirs | {"error": theirs["error"] | code}
    return status, ours
