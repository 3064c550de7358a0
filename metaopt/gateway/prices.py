"""What calls cost."""

from __future__ import annotations

import json
import re
from collections.abc import Mapping
from typing import Any
from urllib.parse import urlsplit

from metaopt.config import ModelConfig, Price
from metaopt.store.calls import Bill

FREE = Price(input=0, output=0)
BYTES_PER_TOKEN = 4
# Only their makers serve these, so the name tells the price even behind a proxy.
CLOSED_MODELS = re.compile(r"gpt-\d|o\d|claude-|gemini-|text-embedding-")


def is_loopback(model: ModelConfig) -> bool:
    host = urlsplit(model.base_url).hostname or ""
    return host in ("localhost", "::1") or bool(re.fullmatch(r"127(\.\d+){3}", host))


def find_price(model: ModelConfig) -> Price | None:
    """None means unknown, which is never taken for free."""
    if model.price or model.local:
        return model.price or FREE
    if is_loopback(model) and not CLOSED_MODELS.match(model.name):
        return None
    from genai_prices import Usage, calc_price

    def per_million(url: str | None, **tokens: Any) -> float:
        cost = calc_price(Usage(**tokens), model.name, provider_api_url=url).total_price
        return float(cost) * 1000

    for url in (model.base_url, *([None] if CLOSED_MODELS.match(model.name) else [])):
        try:
            return Price(
                input=per_million(url, input_tokens=1000),
                output=per_million(url, output_tokens=1000),
                cached_input=per_million(url, input_tokens=1000, cache_read_tokens=1000),
            )
        except LookupError:
            continue
    return None


def tokens_in(text: str) -> int:
    return len(text) // BYTES_PER_TOKEN + 1


def token_counts(request: Mapping[str, Any], response: Mapping[str, Any]) -> tuple[int, int]:
    """Input and output. A reply that reports no usage is estimated, never taken as free."""
    usage = _table(response, "usage")
    sent = _count(usage, "prompt_tokens", "input_tokens")
    # Some providers leave thinking out of the completion count, but not out of the total.
    received = max(
        _count(usage, "completion_tokens", "output_tokens"), _count(usage, "total_tokens") - sent
    )
    if sent or received:
        return sent, received
    written = response.get("choices") or response.get("output")
    return tokens_in(json.dumps(request)), tokens_in(json.dumps(written)) if written else 0


def bill(
    request: Mapping[str, Any], response: Mapping[str, Any], price: Price | None, stated: bool
) -> Bill:
    """A price that the user `stated` wins; next, the cost that the provider itself reports."""
    sent, received = token_counts(request, response)
    usage = _table(response, "usage")
    cost = usage.get("cost")
    if not stated and isinstance(cost, int | float) and cost >= 0:
        return Bill(cost, sent, received)
    price = price or FREE
    details = _table(usage, "prompt_tokens_details") or _table(usage, "input_tokens_details")
    cached = min(_count(details, "cached_tokens"), sent)
    cached_price = price.input if price.cached_input is None else price.cached_input
    dollars = (sent - cached) * price.input + cached * cached_price + received * price.output
    return Bill(dollars / 1e6, sent, received)


def _table(body: Mapping[str, Any], name: str) -> Mapping[str, Any]:
    return found if isinstance(found := body.get(name), dict) else {}


def _count(usage: Mapping[str, Any], *names: str) -> int:
    return max((n for name in names if isinstance(n := usage.get(name), int) and n > 0), default=0)
