"""Sends one try at a request, and keeps the record of what it cost."""

from __future__ import annotations

import asyncio
import time
from typing import Any, NamedTuple

from metaopt.budget import Budget
from metaopt.errors import MetaoptError
from metaopt.gateway.faults import CUT_BY_A_PROXY, Outage, Refusal, Unreachable
from metaopt.gateway.protocols import Body, Endpoint
from metaopt.gateway.provider import Provider
from metaopt.store.calls import Bill, CallKey, CallLog

AT_ONCE = 1.0  # seconds; a try that fails this soon never reached a model


class ModelRequest(NamedTuple):
    """What a caller asks for, in its own protocol."""

    key: CallKey
    endpoint: Endpoint
    body: Body
    tokens: int  # going by the length of its text
    own: bool  # It is metaopt's, and not another program's.
    streamed: bool  # The caller asked for a stream.


class Receipt(NamedTuple):
    """A reply that is paid for, and not yet recorded."""

    call: int
    reply: Body
    bill: Bill
    seconds: float


class Ledger:
    def __init__(self, calls: CallLog, budget: Budget) -> None:
        self.calls = calls
        self.budget = budget
        self.on_the_wire: set[asyncio.Task[Any] | None] = set()

    async def send(
        self,
        provider: Provider,
        asked: ModelRequest,
        route: Endpoint,
        request: Body,
        likely: float,
        cut_tries: list[int],
    ) -> Receipt:
        """A try that a model worked on may well be billed, even if its reply never came.

        Its charge stands, and its number is added to `cut_tries`.
        """
        call, started = self.calls.begin(asked.key, likely), time.monotonic()
        self.on_the_wire.add(asyncio.current_task())
        try:
            reply = await provider.post(route, request, asked.own)
        except (MetaoptError, Outage) as fault:
            if _was_worked_on(fault, time.monotonic() - started):
                cut_tries.append(call)
            else:
                self.calls.refund(call)
            raise
        finally:
            self.on_the_wire.discard(asyncio.current_task())
        bill = provider.pricing.bill(route, request, reply)
        return Receipt(call, reply, bill, time.monotonic() - started)


def _was_worked_on(fault: Exception, seconds: float) -> bool:
    if isinstance(fault, Outage | Refusal) and fault.began:
        return True
    if not isinstance(fault, Outage) or isinstance(fault, Unreachable):
        return False
    return fault.status in (None, *CUT_BY_A_PROXY) and seconds >= AT_ONCE
