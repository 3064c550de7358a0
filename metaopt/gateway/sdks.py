"""Sends metaopt's own calls through the vendors' SDKs. Each is imported when it is first needed."""

from __future__ import annotations

import asyncio
import importlib
import json
from collections.abc import AsyncIterator
from functools import cached_property
from typing import TYPE_CHECKING, Any

import aiohttp
import httpx2

from metaopt.gateway.address import OPENAI_HOST, Address
from metaopt.gateway.faults import Outage, fault_in
from metaopt.gateway.protocols import GEMINI, MESSAGES, Body, Endpoint
from metaopt.gateway.protocols.base import without
from metaopt.gateway.protocols.gemini import root_and_version
from metaopt.gateway.reader import ReplyReader
from metaopt.gateway.transport import Transport, chunks_of, encode
from metaopt.text import scrub

if TYPE_CHECKING:
    from google import genai

NO_KEY = "none"  # The SDKs insist on a key, and would otherwise look for one in the environment.
SDK_HEADERS = ("accept", "user-agent", "x-stainless")


class SdkClients:
    """They share the transport's connections, and so its proxy and its certificates."""

    def __init__(self, address: Address, transport: Transport) -> None:
        self._address = address
        self._clients: dict[str, tuple[Any, Any]] = {}  # by package: the module and its client
        self._http = httpx2.AsyncClient(transport=_Connections(transport), trust_env=False)

    async def post(self, endpoint: Endpoint, request: Body, reader: ReplyReader) -> Body:
        """Raises an Outage or a Refusal in place of a reply."""
        if endpoint is GEMINI:
            return await self._generate_content(request, reader)
        return await self._post(endpoint, request, reader)

    async def _post(self, endpoint: Endpoint, request: Body, reader: ReplyReader) -> Body:
        """The reply is left untyped, since the SDKs' types would drop or refuse others' fields."""
        sdk, client = await self._client("anthropic" if endpoint is MESSAGES else "openai")
        # The SDKs take headers from the environment, which are meant for their own vendor alone.
        is_vendor = OPENAI_HOST.fullmatch(self._address.host)
        usual = {*client.default_headers, *client.auth_headers, "Authorization"}
        ours = self._address.headers(endpoint, request)
        headers: dict[str, Any] = {
            name: ours.pop(name.lower(), sdk.omit)
            for name in usual
            if name.lower() in ours or not (is_vendor or name.lower().startswith(SDK_HEADERS))
        }
        try:
            reply = await client.post(
                self._address.url(endpoint, request),
                cast_to=httpx2.Response,
                content=encode(endpoint, request),
                options={"headers": headers | ours},
                stream=True,
            )
        except sdk.APIStatusError as error:
            raise self._fault(error.response.status_code, error.response, error.body) from None
        except sdk.APIConnectionError as error:
            raise error.__cause__ or Outage(str(error)) from None
        try:
            async for chunk in reply.aiter_bytes():
                reader.feed(chunk)
        finally:
            await reply.aclose()
        return reader.finish(reply.status_code, reply.headers)

    async def _client(self, package: str) -> tuple[Any, Any]:
        if package not in self._clients:
            # The import takes a second, for which other calls need not stand still.
            sdk = await asyncio.to_thread(importlib.import_module, package)
            kind = sdk.AsyncOpenAI if package == "openai" else sdk.AsyncAnthropic
            client = kind(
                api_key=self._address.key or NO_KEY,
                base_url=self._address.base._replace(query="").geturl(),
                http_client=self._http,
                max_retries=0,
            )
            self._clients[package] = sdk, client
        return self._clients[package]

    async def _generate_content(self, request: Body, reader: ReplyReader) -> Body:
        """This goes through the SDK's layer for untyped requests.

        Its typed one drops fields that it does not know, takes 0.1 ms for each event, and continues
        a long reply with requests of its own, which the budget would not see.
        """
        from google.genai import errors

        client = self._gemini._api_client
        arguments = "post", GEMINI.method_path(request), GEMINI.wire_body(request)
        try:
            if request.get("stream"):
                async for event in await client.async_request_streamed(*arguments):
                    reader.feed(f"data: {event.body}\n\n".encode())
            else:
                reader.feed(((await client.async_request(*arguments)).body or "").encode())
        except errors.APIError as error:
            raise self._fault(error.code, error.response, error.details) from None
        return reader.finish(200, {})

    @cached_property
    def _gemini(self) -> genai.Client:
        from google import genai

        root, version = root_and_version(self._address.base)
        options = genai.types.HttpOptions(
            base_url=self._address.base._replace(path=root).geturl(),
            api_version=version,
            headers=self._address.extra_headers,
            httpx_async_client=self._http,
            retry_options=genai.types.HttpRetryOptions(attempts=1),
        )
        key = self._address.key or NO_KEY
        return genai.Client(api_key=key, vertexai=False, http_options=options)

    def _fault(self, status: int, response: Any, body: object) -> Exception:
        read = isinstance(response, httpx2.Response) and response.is_error
        text = response.text if read else json.dumps(body)
        return fault_in(
            status, getattr(response, "headers", {}), scrub(text, self._address.secrets)
        )


class _Connections(httpx2.AsyncBaseTransport):
    def __init__(self, transport: Transport) -> None:
        self._transport = transport

    async def handle_async_request(self, request: httpx2.Request) -> httpx2.Response:
        # The transport asks for the compression that it can undo, and undoes it.
        headers = without(request.headers, "accept-encoding")
        reply = await self._transport.open(str(request.url), headers, await request.aread())
        kept = [pair for pair in reply.raw_headers if pair[0].lower() != b"content-encoding"]
        return httpx2.Response(reply.status, headers=kept, stream=_ReplyBody(reply))


class _ReplyBody(httpx2.AsyncByteStream):
    def __init__(self, reply: aiohttp.ClientResponse) -> None:
        self._reply = reply

    def __aiter__(self) -> AsyncIterator[bytes]:
        return chunks_of(self._reply)

    async def aclose(self) -> None:
        self._reply.release()
