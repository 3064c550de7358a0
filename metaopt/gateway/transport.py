"""Sends a request's bytes as they are. This is the road for other programs' calls."""

from __future__ import annotations

import json
from abc import ABC, abstractmethod

from metaopt.gateway.address import Address
from metaopt.gateway.faults import Outage, Unreachable
from metaopt.gateway.protocols import Body, Endpoint
from metaopt.gateway.reader import ReplyReader

CONNECT_SECONDS = 20


class Transport(ABC):
    """Makes one try, with no retry and no redirect, which could take the key elsewhere."""

    @abstractmethod
    async def post(self, endpoint: Endpoint, request: Body, reader: ReplyReader) -> Body:
        """Raises an Outage or a Refusal in place of a reply."""

    @abstractmethod
    async def close(self) -> None: ...


class PlainTransport(Transport):
    def __init__(self, address: Address) -> None:
        import aiohttp  # A run with no model does without it.

        self._address = address
        self._session = aiohttp.ClientSession(
            connector=aiohttp.TCPConnector(limit=0, ssl=address.certificates),
            timeout=aiohttp.ClientTimeout(sock_connect=CONNECT_SECONDS),
            proxy=address.proxy,
        )

    async def post(self, endpoint: Endpoint, request: Body, reader: ReplyReader) -> Body:
        import aiohttp

        try:
            async with self._session.post(
                self._address.url(endpoint, request),
                data=aiohttp.BytesPayload(encode(endpoint, request)),
                headers=self._address.headers(endpoint, request),
                allow_redirects=False,
            ) as reply:
                async for chunk in reply.content.iter_any():
                    reader.feed(chunk)
        except aiohttp.ClientHttpProxyError as error:
            raise Unreachable(f"the proxy answered HTTP {error.status}") from None
        except (aiohttp.ClientConnectorError, aiohttp.ConnectionTimeoutError) as error:
            raise cannot_connect(error) from None
        except aiohttp.ClientError as error:
            raise dropped(error) from None
        return reader.finish(reply.status, reply.headers)

    async def close(self) -> None:
        await self._session.close()


def encode(endpoint: Endpoint, request: Body) -> bytes:
    return json.dumps(endpoint.wire_body(request)).encode()


def cannot_connect(error: BaseException) -> Unreachable:
    untrusted = "CERTIFICATE_VERIFY_FAILED" in str(error)
    hint = "; for a private CA, set SSL_CERT_FILE" if untrusted else ""
    return Unreachable(f"cannot connect ({error or type(error).__name__}){hint}")


def dropped(error: BaseException) -> Outage:
    return Outage(f"the connection dropped ({type(error).__name__})")
