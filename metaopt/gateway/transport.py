"""The connections to one provider. Other programs' requests are sent over them as they are."""

from __future__ import annotations

import json
from collections.abc import AsyncIterator, Iterator, Mapping
from contextlib import contextmanager

import aiohttp

from metaopt.gateway.address import Address
from metaopt.gateway.faults import Outage, Unreachable
from metaopt.gateway.protocols import Body, Endpoint
from metaopt.gateway.reader import ReplyReader

CONNECT_SECONDS = 20


class Transport:
    """Makes one try, with no retry and no redirect, which could take the key elsewhere."""

    def __init__(self, address: Address) -> None:
        self._address = address
        self._session = aiohttp.ClientSession(
            connector=aiohttp.TCPConnector(limit=0, ssl=address.certificates),
            timeout=aiohttp.ClientTimeout(sock_connect=CONNECT_SECONDS),
            proxy=address.proxy,
        )

    async def post(self, endpoint: Endpoint, request: Body, reader: ReplyReader) -> Body:
        """Raises an Outage or a Refusal in place of a reply."""
        url, headers = (
            self._address.url(endpoint, request),
            self._address.headers(endpoint, request),
        )
        async with await self.open(url, headers, encode(endpoint, request)) as reply:
            async for chunk in chunks_of(reply):
                reader.feed(chunk)
        return reader.finish(reply.status, reply.headers)

    async def open(
        self, url: str, headers: Mapping[str, str], body: bytes
    ) -> aiohttp.ClientResponse:
        with _network_errors():
            data = aiohttp.BytesPayload(body)
            return await self._session.post(url, data=data, headers=headers, allow_redirects=False)

    async def close(self) -> None:
        await self._session.close()


def encode(endpoint: Endpoint, request: Body) -> bytes:
    return json.dumps(endpoint.wire_body(request)).encode()


async def chunks_of(reply: aiohttp.ClientResponse) -> AsyncIterator[bytes]:
    with _network_errors():
        async for chunk in reply.content.iter_any():
            yield chunk


@contextmanager
def _network_errors() -> Iterator[None]:
    try:
        yield
    except aiohttp.ClientHttpProxyError as error:
        raise Unreachable(f"the proxy answered HTTP {error.status}") from None
    except aiohttp.ClientConnectorCertificateError as error:
        raise Unreachable(
            f"cannot connect ({error}); for a private CA, set SSL_CERT_FILE"
        ) from None
    except (aiohttp.ClientConnectorError, aiohttp.ConnectionTimeoutError) as error:
        raise Unreachable(f"cannot connect ({error})") from None
    except aiohttp.ClientError as error:
        raise Outage(f"the connection dropped ({type(error).__name__})") from None
