"""What a call is likely to cost, and the most that it can."""

from __future__ import annotations

import asyncio
from dataclasses import dataclass, field
from typing import NamedTuple

from metaopt.budget import RunningMean
from metaopt.gateway.prices import Rates
from metaopt.gateway.protocols import Body, Endpoint
from metaopt.store.calls import Bill

UNLIMITED = 128_000  # tokens; what a reply with no limit is taken to be able to reach
FIRST_LIMIT, LEAST_LIMIT = 16_384, 1024
UNSEEN_REPLY = 4096  # tokens; what a reply that was cut is taken for, before any has come whole
SEASONED = 8  # calls after which their lengths are a guide
AMPLE = 64  # A budget that covers this many unlimited replies sends no limit.


class RequestSize(NamedTuple):
    prompt_tokens: int  # going by the length of its text
    choices: int
    stated_limit: int | None = None
    thinking_budget: int = 0  # Any limit must be higher than this.
    takes_limit: bool = False  # A limit of ours can be sent, and is obeyed.


class Forecast(NamedTuple):
    likely: float
    worst: float
    reading: float  # dollars for the input
    per_token: float  # of the reply
    tokens: int  # the reply's length in the worst case
    enforced: bool  # That length needs no limit of ours.

    def cost_of(self, tokens: int) -> float:
        return self.reading + min(tokens, self.tokens) * self.per_token

    def affordable(self, dollars: float) -> int:
        if dollars >= self.worst or not self.per_token:
            return self.tokens
        return min(int((dollars - self.reading) / self.per_token), self.tokens)


@dataclass
class CallHistory:
    """Of one kind of caller on one model: an agent's short replies say nothing of an editor's."""

    output_tokens: RunningMean = field(default_factory=RunningMean)
    input_ratio: RunningMean = field(default_factory=lambda: RunningMean(1.0))  # real / estimated
    longest_reply: int = 0
    costliest: float = 0.0
    refused_limit: int = UNLIMITED  # The model cannot write this much anyway.
    is_slow: bool = False  # Some reply took so long that a proxy might cut it off.
    last_answered: tuple[Endpoint, Body] | None = None  # a request that is known to work
    first_call: asyncio.Lock = field(default_factory=asyncio.Lock)

    def learn(self, estimated: int, bill: Bill) -> None:
        self.output_tokens.add(bill.output_tokens)
        self.input_ratio.add(bill.input_tokens / estimated)
        self.longest_reply = max(self.longest_reply, bill.output_tokens)
        self.costliest = max(self.costliest, bill.dollars)

    def forecast(self, size: RequestSize, rates: Rates, left: float) -> Forecast:
        """`left` is what the budget still allows, in dollars."""
        estimated, choices, stated, thinking, takes_limit = size
        reading = estimated * self.input_ratio.value * rates.input
        per_token = rates.output * choices
        tokens = natural = stated or self.refused_limit
        # A modest limit of the caller's own is left as it is.
        lowerable = takes_limit and not (stated and stated <= FIRST_LIMIT)
        if lowerable and left < AMPLE * natural * per_token:
            usual = LEAST_LIMIT if self.output_tokens.count >= SEASONED else FIRST_LIMIT
            tokens = min(natural, max(usual, 4 * self.longest_reply) + thinking)
        likely = reading + min(self.output_tokens.value, tokens) * per_token
        worst = max(2 * reading + tokens * per_token, self.costliest)
        return Forecast(likely, worst, reading, per_token, tokens, tokens == natural)
