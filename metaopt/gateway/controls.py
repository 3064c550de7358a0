"""Control requests, which tell whose fault an error is without reading its text."""

from __future__ import annotations

import asyncio
import json
import time
from contextlib import suppress
from typing import NamedTuple

from metaopt.errors import ProviderError
from metaopt.gateway.faults import Outage, Refusal
from metaopt.gateway.ledger import Ledger, ModelRequest
from metaopt.gateway.prices import tokens_in
from metaopt.gateway.protocols import Body, Endpoint, ModelApi
from metaopt.gateway.protocols.base import without
from metaopt.gateway.protocols.params import with_params
from metaopt.gateway.provider import Provider
from metaopt.store.calls import CallKey

CONTROL_TOKENS = 1024  # enough for a reasoning model to say OK
TRIES = 3  # for a control that meets an outage
# metaopt's own requests do as well without these.
OWN_EXTRAS = ("temperature", "top_p", "seed", "cache_control", "include")
INVALID = (400, 422)


class EndpointRefused(ProviderError):
    """The control request was refused too, so the request was not to blame."""


class ControlResult(NamedTuple):
    sent_at: float
    fault: Outage | Refusal | None


class Controls:
    """One provider's. Requests that fail together share a control."""

    def __init__(self, provider: Provider, ledger: Ledger) -> None:
        self._provider = provider
        self._ledger = ledger
        self._one_at_a_time = asyncio.Lock()
        self._latest: dict[str, ControlResult] = {}

    async def passes(self, route: Endpoint, own: bool, request: Body | None = None) -> bool:
        """Whether `request`, or else a trivial one, is answered now."""
        if request:
            return not await self._send(route, request, own)
        field = self._provider.limit_field(route, {})
        fault = await self._send(route, self._trivial(route, self._limit(field)), own)
        if isinstance(fault, Refusal):  # That may be for its token limit alone.
            with suppress(EndpointRefused):
                culprits = await self._culprits(route, fault, {}, field, own)
                self._provider.note_refused(route, culprits)
                return True
        return not fault

    async def examine(self, route: Endpoint, sent: Body, own: bool, refusal: Refusal) -> None:
        """Notes any field for which `sent` was refused, and which it can do without.

        Raises EndpointRefused if no request works. Otherwise the request itself was to blame.
        """
        provider = self._provider
        optional = [*route.stream_fields, *(OWN_EXTRAS if own else ())]
        suspects = {n: sent[n] for n in optional if n in sent and n not in provider.model.params}
        named = [name for name in route.limit_fields if name in sent]
        field = named[0] if named else provider.limit_field(route, {})
        fault = await self._ask(route, suspects | self._limit(field), own)
        if isinstance(fault, Outage) and refusal.status not in INVALID:
            raise provider.stopped(refusal.diagnosis())
        if isinstance(fault, Refusal):
            provider.note_refused(route, await self._culprits(route, fault, suspects, field, own))

    async def _culprits(
        self, route: Endpoint, refusal: Refusal, suspects: Body, field: str | None, own: bool
    ) -> set[str]:
        """The fields for which a control with `suspects`, and a limit in `field`, was refused."""
        culprits: set[str] = set()
        fault: Outage | Refusal | None = refusal
        for name in dict.fromkeys([field, *route.limit_fields, None]):
            accepted = self._limit(name)
            if refusal.status in INVALID and (suspects or name != field):
                fault = await self._ask(route, accepted, own)
            if not isinstance(fault, Refusal):
                break
            if name is None or fault.status not in INVALID:
                raise EndpointRefused(str(self._provider.stopped(fault.diagnosis())))
            culprits.add(name)
        for suspect, value in suspects.items():
            if isinstance(await self._ask(route, accepted | {suspect: value}, own), Refusal):
                culprits.add(suspect)
            else:
                accepted[suspect] = value
        return culprits

    def _limit(self, field: str | None) -> Body:
        return {field: CONTROL_TOKENS} if field else {}

    def _trivial(self, route: Endpoint, fields: Body) -> Body:
        model = self._provider.model
        request = route.pin(route.control, model.name)
        if not isinstance(route, ModelApi):
            return request
        request = with_params(route, request, model.params)
        limit = route.stated_limit(request) or CONTROL_TOKENS + route.thinking_budget(request)
        if not route.limit_fields:
            return route.with_limit(request, limit) | fields
        limits = {name: limit for name in fields if name in route.limit_fields}
        return without(request, *route.limit_fields) | fields | limits

    async def _ask(self, route: Endpoint, fields: Body, own: bool) -> Outage | Refusal | None:
        for tries in range(TRIES):
            fault = await self._send(route, self._trivial(route, fields), own)
            if not isinstance(fault, Outage):
                break
            await asyncio.sleep(self._provider.backoff(tries + 1, fault))
        return fault

    async def _send(self, route: Endpoint, request: Body, own: bool) -> Outage | Refusal | None:
        provider, ledger, asked_at = self._provider, self._ledger, time.monotonic()
        text = json.dumps([route.name, request])
        key = CallKey("control", "", None, provider.role, route.name)
        control = ModelRequest(key, route, request, tokens_in(text), own, streamed=False)
        rates = provider.pricing.rates(route, request, control.tokens)
        likely = control.tokens * rates.input
        limit = route.stated_limit(request) if isinstance(route, ModelApi) else None
        worst = likely + (limit or CONTROL_TOKENS) * rates.output
        async with self._one_at_a_time:
            if (latest := self._latest.get(text)) and latest.sent_at >= asked_at:
                return latest.fault
            sent_at, fault = time.monotonic(), None
            try:
                async with provider.window.place(), ledger.budget.allowance(likely, worst):
                    paid = await ledger.send(provider, control, route, request, likely, [])
                    ledger.calls.finish(paid.call, request, None, paid.bill, paid.seconds)
            except (Outage, Refusal) as error:
                fault = error
            if control.tokens < CONTROL_TOKENS:  # Real requests are too many to keep.
                self._latest[text] = ControlResult(sent_at, fault)
            return fault
