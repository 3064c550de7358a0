"""Tells a provider's reply from an outage, a dead account and a request that it will never take."""

from __future__ import annotations

import json
import re
import time
from collections.abc import Mapping
from contextlib import suppress
from email.utils import parsedate_to_datetime
from typing import Any

from metaopt.errors import ContextOverflow, ProviderError, RequestRejected
from metaopt.text import clip

CHAT, RESPONSES, EMBEDDINGS = "chat/completions", "responses", "embeddings"
PAYLOAD = {CHAT: "choices", RESPONSES: "output", EMBEDDINGS: "data"}

NO_CREDIT = re.compile(
    r"insufficient_quota|credit_balance_exhausted|billing_not_active|spend_limit_exceeded"
    r"|credit balance is too low|insufficient (credits|balance)",
    re.IGNORECASE,
)
BAD_KEY = re.compile(r"api[ _]key[ _](not valid|invalid)|(invalid|incorrect)[ _]api[ _]key", re.I)
NO_MODEL = re.compile(r"model_not_found|not a valid model|invalid model", re.IGNORECASE)
OVERFLOW = re.compile(
    r"context[ _](length|size|window)|prompt is too long|request too large|too many tokens"
    r"|exceeds the maximum number of tokens|input is too (long|large)|string_above_max_length",
    re.IGNORECASE,
)
# Under a status that asks for patience, "too many tokens" is about the minute, not the request.
SURE_OVERFLOW = re.compile(r"request too large|exceed_context_size|maximum context length", re.I)
MODERATED = re.compile(r"moderation|flagged|content[ _](policy|filter)", re.IGNORECASE)


class Outage(Exception):
    """Worth waiting out."""

    def __init__(self, cause: str, status: int | None = None, wait: float | None = None) -> None:
        super().__init__(cause)
        self.status = status  # None: no reply at all
        self.wait = wait


class EndpointMissing(RequestRejected):
    """The provider serves chat, but not this API."""


def read_reply(endpoint: str, status: int, headers: Mapping[str, str], text: str) -> dict[str, Any]:
    try:
        body = json.loads(text)
    except ValueError:
        body = None
    if status == 200 and isinstance(body, dict) and _is_whole(endpoint, body):
        return body
    cause = f"HTTP {status}: {clip(text.strip(), 600) or 'an empty reply'}"
    if status == 200:
        status = _inner_status(body)
    raise _fault(endpoint, status, cause, _retry_after(headers))


def _fault(endpoint: str, status: int, cause: str, wait: float | None) -> Exception:
    if NO_CREDIT.search(cause) or (status == 402 and wait is None):
        return ProviderError(f"the account's quota or credit is used up ({cause})")
    if status == 413 or (OVERFLOW if status < 429 else SURE_OVERFLOW).search(cause):
        return ContextOverflow(cause)
    if status in (400, 403) and MODERATED.search(cause):
        return RequestRejected(cause)
    if status in (401, 403) or BAD_KEY.search(cause):
        return ProviderError(f"the API key was refused ({cause})")
    if status in (404, 405, 501) and endpoint != CHAT:
        return EndpointMissing(cause)
    if status in (404, 405) or 300 <= status < 400 or NO_MODEL.search(cause):
        return ProviderError(f"`name` or `base_url` is wrong ({cause})")
    if 400 <= status < 500 and status not in (402, 408, 409, 425, 429, 499):
        return RequestRejected(cause)
    return Outage(cause, status, wait)


def _is_whole(endpoint: str, body: Mapping[str, Any]) -> bool:
    payload = body.get(PAYLOAD[endpoint])
    if body.get("error") or not isinstance(payload, list):
        return False
    if not all(isinstance(item, dict) for item in payload):
        return False
    if endpoint == CHAT:
        return bool(payload) and all(
            isinstance(choice.get("message"), dict)
            and not choice.get("error")
            and choice.get("finish_reason") != "error"
            for choice in payload
        )
    return body.get("status") != "failed"


def _inner_status(body: Any) -> int:
    """Some providers send the real status inside an HTTP 200."""
    with suppress(TypeError, KeyError, ValueError):
        return int(body["error"]["code"])
    return 200


def _retry_after(headers: Mapping[str, str]) -> float | None:
    with suppress(KeyError, ValueError):
        return float(headers["retry-after-ms"]) / 1000
    with suppress(KeyError, ValueError):
        return float(headers["retry-after"])
    with suppress(KeyError, ValueError):
        return parsedate_to_datetime(headers["retry-after"]).timestamp() - time.time()
    return None
