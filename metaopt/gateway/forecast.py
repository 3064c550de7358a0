"""What a call is likely to cost, and the most that it can."""

from __future__ import annotations

import asyncio
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from metaopt.budget import RunningMean
from metaopt.config import Price
from metaopt.gateway.faults import CHAT, EMBEDDINGS
from metaopt.store.calls import Bill

TOKEN_LIMITS = ("max_tokens", "max_completion_tokens", "max_output_tokens")
UNLIMITED = 128_000  # tokens; what a reply with no limit is taken to be able to reach
FIRST_LIMIT, LEAST_LIMIT = 16_384, 1024
SEASONED = 8  # calls after which their lengths are a guide
AMPLE = 64  # a budget that covers this many unlimited replies sends no limit


class Forecast(NamedTuple):
    likely: float
    worst: float
    reading: float  # dollars for the input
    per_token: float  # of the reply
    tokens: int  # the reply's length in the worst case
    enforced: bool  # that length needs no limit of ours

    def affordable(self, dollars: float) -> int:
        if dollars >= self.worst or not self.per_token:
            return self.tokens
        return min(int((dollars - self.reading) / self.per_token), self.tokens)


@dataclass
class CostHistory:
    """Of one kind of caller on one model: an agent's short replies say nothing of an editor's."""

    output_tokens: RunningMean = field(default_factory=RunningMean)
    input_ratio: RunningMean = field(default_factory=lambda: RunningMean(1.0))  # real / estimated
    longest_reply: int = 0
    costliest: float = 0.0
    refused_limit: int = UNLIMITED  # the model cannot write this much anyway
    first_call: asyncio.Lock = field(default_factory=asyncio.Lock)

    def learn(self, estimated: int, bill: Bill) -> None:
        self.output_tokens.add(bill.output_tokens)
        self.input_ratio.add(bill.input_tokens / estimated)
        self.longest_reply = max(self.longest_reply, bill.output_tokens)
        self.costliest = max(self.costliest, bill.dollars)

    def forecast(
        self, endpoint: str, request: Mapping[str, Any], estimated: int, price: Price, left: float
    ) -> Forecast:
        """`estimated` is the request's length in tokens, going by its text."""
        reading = estimated * self.input_ratio.value * price.input / 1e6
        writing = 0 if endpoint == EMBEDDINGS else price.output / 1e6
        per_token = writing * ((request.get("n") or 1) if endpoint == CHAT else 1)
        # Some servers take -1 or 0 for no limit at all.
        stated = (n for name in TOKEN_LIMITS if isinstance(n := request.get(name), int) and n > 0)
        tokens = natural = min((*stated, self.refused_limit))
        if left < AMPLE * natural * per_token:
            least = LEAST_LIMIT if self.output_tokens.count >= SEASONED else FIRST_LIMIT
            tokens = min(natural, max(least, 4 * self.longest_reply))
        likely = reading + min(self.output_tokens.value, tokens) * writing
        worst = max(2 * reading + tokens * per_token, self.costliest)
        return Forecast(likely, worst, reading, per_token, tokens, tokens == natural)
