"""Tells a provider's reply from an outage, a dead account and a refusal."""

from __future__ import annotations

import json
import re
import time
from collections.abc import Mapping
from contextlib import suppress
from email.utils import parsedate_to_datetime
from typing import Any

from metaopt.errors import ContextOverflow, ProviderError, RequestRejected
from metaopt.gateway.protocols.base import Body, lookup
from metaopt.text import clip

NO_CREDIT = re.compile(
    r"insufficient_quota|credit_balance_exhausted|billing_not_active|spend_limit_exceeded"
    r"|credit balance is too low|insufficient (credits|balance)|usage limits",
    re.IGNORECASE,
)
BAD_KEY = re.compile(r"api[ _]key[ _](not valid|invalid)|(invalid|incorrect)[ _]api[ _]key", re.I)
NO_MODEL = re.compile(r"model_not_found|not a valid model|invalid model", re.IGNORECASE)
OVERFLOW = re.compile(
    r"context[ _](length|size|window|limit)|prompt is too long|request too large|too many tokens"
    r"|exceeds the maximum number of tokens|input is too (long|large)|string_above_max_length",
    re.IGNORECASE,
)
# Under a status that asks for patience, "too many tokens" is about the minute, not the request.
SURE_OVERFLOW = re.compile(r"request too large|exceed_context_size|maximum context length", re.I)
RETRY_DELAY = re.compile(r'"retryDelay":\s*"(\d+(?:\.\d+)?)s"')  # Gemini's Retry-After
TEMPORARY = (402, 408, 409, 425, 429, 499)
# What a proxy answers when it gives up on a model that may still be writing.
CUT_BY_A_PROXY = (408, 499, 502, 504, 520, 524)
# An error inside an HTTP 200 has a name in place of a status.
NAMED_STATUSES = (
    (re.compile("rate_limit|quota|RESOURCE_EXHAUSTED"), 429),
    (re.compile("overloaded"), 529),
    (re.compile("invalid|policy|filter|image|context|tool_use_failed|too_large|mismatch"), 400),
)


class Outage(Exception):
    """A failure that is worth waiting out."""

    began = False  # Part of the reply had come.

    def __init__(self, cause: str, status: int | None = None, wait: float | None = None) -> None:
        super().__init__(cause)
        self.status = status  # None: no reply at all
        self.wait = wait


class Unreachable(Outage):
    """No connection was made, so nothing can have been billed."""


class Refusal(RequestRejected):
    """The provider's own refusal. Only a control request tells whether the request is to blame."""

    began = False

    def __init__(self, cause: str, status: int = 400, body: Any = None) -> None:
        super().__init__(cause)
        self.status = status
        self.body = body  # as the provider sent it

    def diagnosis(self) -> str:
        """What it means if every request is refused like this."""
        cause = str(self)
        if NO_CREDIT.search(cause):
            return no_credit(cause)
        if self.status in (401, 403) or BAD_KEY.search(cause):
            return f"the API key was refused ({cause})"
        if self.status < 400 or self.status in (404, 405, 501) or NO_MODEL.search(cause):
            return f"`name` or `base_url` is wrong, or `api` is ({cause})"
        return f"it refuses even the plainest request, so check `params` and the account ({cause})"


class OverflowRefusal(Refusal, ContextOverflow):
    """The provider says that the prompt is too long."""


def no_credit(cause: str) -> str:
    return f"the account's quota or credit is used up ({cause})"


def reports_error(body: Body) -> bool:
    return bool(body.get("error")) or body.get("type") == "error"


def fault_in(status: int, headers: Mapping[str, str], text: str) -> Exception:
    """What a reply means that is not the model's answer."""
    try:
        body = json.loads(text)
    except ValueError:
        body = None
    body = body[0] if isinstance(body, list) and body else body
    if status == 200 and lookup(body, ("status",)) == "failed":  # The rest repeats the request.
        text = json.dumps(body := {"error": body.get("error")})
    cause = f"HTTP {status}: {clip(text.strip(), 600) or 'an empty reply'}"
    status = _inner_status(body) if status == 200 else status
    wait = _retry_after(headers, text)
    if (status == 402 and wait is None) or (status == 429 and NO_CREDIT.search(cause)):
        return ProviderError(no_credit(cause))
    if status == 413 or (OVERFLOW if status < 429 else SURE_OVERFLOW).search(cause):
        return OverflowRefusal(cause, status, body)
    lasting = status == 501 or (300 <= status < 500 and status not in TEMPORARY)
    return Refusal(cause, status, body) if lasting else Outage(cause, status, wait)


def _inner_status(body: Any) -> int:
    if not isinstance(body, dict) or not reports_error(body):
        return 200
    error = body["error"] if isinstance(body.get("error"), dict) else body
    with suppress(TypeError, KeyError, ValueError):
        return int(error["code"])
    names = " ".join(str(error.get(field)) for field in ("code", "type", "status"))
    return next((status for name, status in NAMED_STATUSES if name.search(names)), 200)


def _retry_after(headers: Mapping[str, str], text: str) -> float | None:
    with suppress(KeyError, ValueError):
        return float(headers["retry-after-ms"]) / 1000
    with suppress(KeyError, ValueError):
        return float(headers["retry-after"])
    with suppress(KeyError, ValueError):
        return parsedate_to_datetime(headers["retry-after"]).timestamp() - time.time()
    return float(found[1]) if (found := RETRY_DELAY.search(text)) else None
