"""What calls cost. genai-prices reads each protocol's usage, and knows the rates."""

from __future__ import annotations

import json
import re
from collections.abc import Mapping
from contextlib import suppress
from decimal import Decimal
from functools import cache
from typing import TYPE_CHECKING, NamedTuple

from metaopt.config import ModelConfig, Price
from metaopt.gateway.address import is_loopback
from metaopt.gateway.protocols.base import WRONG_SHAPE, Body, Endpoint, lookup
from metaopt.store.calls import Bill

if TYPE_CHECKING:
    from genai_prices.types import PriceCalculation, Usage

FREE = Price(input=0, output=0)
BYTES_PER_TOKEN = 4
# Only their makers serve these, so the name tells the price even behind a proxy.
CLOSED_MODELS = re.compile(r"gpt-\d|o\d|claude-|gemini-|text-embedding-")
# A stated price has no rate for cache writes, so the vendors' usual multiples of `input` apply.
CACHE_WRITE, HOUR_CACHE_WRITE = 1.25, 2.0
RATE_STEP = 1000  # tokens; rates are looked up for prompts that are rounded up to this
PRICE_CONTEXT = ("service_tier", "speed")  # fields that choose among a model's prices


class Rates(NamedTuple):
    """Dollars per token, for a prompt that is not in the cache yet."""

    input: float
    output: float


class Pricing:
    def __init__(self, model: ModelConfig) -> None:
        self.price = find_price(model)
        self._stated = model.price
        self._listed = None if model.price or model.local else _listing(model)
        self._rates = cache(self._look_up_rates)

    def rates(self, endpoint: Endpoint, request: Body, prompt_tokens: int) -> Rates:
        """A long prompt or a faster tier may cost more for each token."""
        if not endpoint.usage_format:
            return Rates(0, 0)
        return self._rates((prompt_tokens // RATE_STEP + 1) * RATE_STEP, _context(request))

    def bill(self, endpoint: Endpoint, request: Body, reply: Body) -> Bill:
        if not endpoint.usage_format:
            return Bill()
        usage = usage_in(endpoint, request, reply)
        dollars = self._dollars(usage, _context(reply) + _context(reply.get("usage")))
        # A router knows best what it charges, but its zero may mean that somebody else does.
        if reported := _reported_cost(reply):
            dollars = max(dollars, reported) if self._stated else reported
        return Bill(dollars, *_totals(usage))

    def _look_up_rates(self, tokens: int, context: tuple[tuple[str, str], ...]) -> Rates:
        from genai_prices import Usage

        reading = self._dollars(Usage(input_tokens=tokens, cache_write_tokens=tokens), context)
        plain = self._dollars(Usage(input_tokens=tokens), context)
        both = self._dollars(Usage(input_tokens=tokens, output_tokens=RATE_STEP), context)
        return Rates((reading if self._listed else plain) / tokens, (both - plain) / RATE_STEP)

    def _dollars(self, usage: Usage, context: tuple[tuple[str, str], ...]) -> float:
        from genai_prices import Usage

        try:
            return self._priced(usage, dict(context))
        except ValueError:  # The parts do not add up to the totals.
            sent, received = _totals(usage)
            return self._priced(Usage(input_tokens=sent, output_tokens=received), dict(context))

    def _priced(self, usage: Usage, context: Mapping[str, str]) -> float:
        from genai_prices.types import ModelPrice

        if listed := self._listed:
            cost = listed.model.calc_price(usage, listed.provider, price_context=context)
            return float(cost.total_price)
        if not (price := self._stated):
            return 0.0
        rates = {
            "input_mtok": price.input,
            "output_mtok": price.output,
            "cache_read_mtok": price.input if price.cached_input is None else price.cached_input,
            "cache_write_mtok": price.input * CACHE_WRITE,
            "cache_write_1h_mtok": price.input * HOUR_CACHE_WRITE,
        }
        table = ModelPrice(**{name: Decimal(str(rate)) for name, rate in rates.items()})
        return float(table.calc_price(usage)["total_price"])


def find_price(model: ModelConfig) -> Price | None:
    """The rates for a short prompt. None means unknown, which is never taken for free."""
    if model.price or model.local:
        return model.price or FREE
    if not (listed := _listing(model)):
        return None
    from genai_prices import Usage

    def per_million(*kinds: str) -> float:
        usage = Usage(**dict.fromkeys(kinds, 1000))
        return float(listed.model.calc_price(usage, listed.provider).total_price) * 1000

    return Price(
        input=per_million("input_tokens"),
        output=per_million("output_tokens"),
        cached_input=per_million("input_tokens", "cache_read_tokens"),
    )


def tokens_in(text: str) -> int:
    return len(text) // BYTES_PER_TOKEN + 1


def reported_usage(endpoint: Endpoint, reply: Body) -> Usage | None:
    from genai_prices import extract_usage

    with suppress(*WRONG_SHAPE):
        if endpoint.usage_format:
            provider, flavor = endpoint.usage_format
            found = extract_usage(endpoint.usage_of(reply), provider_id=provider, api_flavor=flavor)
            return found.usage if any(_totals(found.usage)) else None
    return None


def usage_in(endpoint: Endpoint, request: Body, reply: Body) -> Usage:
    """A reply that reports no usage is estimated, never taken as free."""
    from genai_prices import Usage

    if usage := reported_usage(endpoint, reply):
        return usage
    written = tokens_in(json.dumps(reply.get(endpoint.payload))) if endpoint.choices(request) else 0
    return Usage(input_tokens=tokens_in(json.dumps(request)), output_tokens=written)


def token_counts(endpoint: Endpoint, request: Body, reply: Body) -> tuple[int, int]:
    """Those of the input, cached or not, and of the output, with its reasoning."""
    return _totals(usage_in(endpoint, request, reply)) if endpoint.usage_format else (0, 0)


def _totals(usage: Usage) -> tuple[int, int]:
    return int(usage.reported_value("input_tokens")), int(usage.reported_value("output_tokens"))


def _listing(model: ModelConfig) -> PriceCalculation | None:
    name = model.name.removeprefix("models/")
    closed = CLOSED_MODELS.match(name)
    if is_loopback(model) and not closed:
        return None
    from genai_prices import Usage, calc_price

    for url in (model.base_url, None) if closed else (model.base_url,):
        with suppress(LookupError):
            return calc_price(Usage(input_tokens=1), name, provider_api_url=url)
    return None


def _context(body: object) -> tuple[tuple[str, str], ...]:
    values = ((name, lookup(body, (name,))) for name in PRICE_CONTEXT)
    return tuple((name, value) for name, value in values if isinstance(value, str))


def _reported_cost(reply: Body) -> float:
    """With the user's own key, OpenRouter's `cost` is only its fee."""

    def dollars(*path: str) -> float:
        value = lookup(reply, ("usage", *path))
        return value if isinstance(value, int | float) and value > 0 else 0.0

    cost, upstream = dollars("cost"), dollars("cost_details", "upstream_inference_cost")
    return cost + upstream if lookup(reply, ("usage", "is_byok")) else cost or upstream
