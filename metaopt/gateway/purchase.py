"""Buys the reply to one request: by a protocol that the provider serves, and within the budget."""

from __future__ import annotations

import logging
import re
from dataclasses import dataclass, field
from functools import partial

from metaopt.errors import BudgetExhausted, ContextOverflow
from metaopt.gateway import prices
from metaopt.gateway.controls import INVALID, OWN_EXTRAS, Controls, EndpointRefused
from metaopt.gateway.faults import Refusal
from metaopt.gateway.forecast import FIRST_LIMIT, UNSEEN_REPLY, CallHistory, Forecast, RequestSize
from metaopt.gateway.ledger import Ledger, ModelRequest, Receipt
from metaopt.gateway.protocols import CHAT, RESPONSES, Body, Endpoint, ModelApi
from metaopt.gateway.protocols.base import well_formed, without
from metaopt.gateway.protocols.bridge import translate_reply, translate_request
from metaopt.gateway.protocols.params import unsendable, with_params
from metaopt.gateway.provider import Provider
from metaopt.store.calls import Answer

log = logging.getLogger("metaopt")

SLOW_REPLY = 20.0  # seconds; proxies commonly give up on a silent connection after 30 or 60
LEAST_TOKENS = 16  # OpenAI refuses a lower limit.
TRANSLATING = "models.%s does not serve /%s, so such requests are translated for /%s."
OPENAI_MODEL = re.compile(r"gpt-\d|o\d")
POINTS_TO_RESPONSES = re.compile(r"/responses|responses api", re.IGNORECASE)


@dataclass
class Purchase:
    asked: ModelRequest
    provider: Provider
    controls: Controls
    history: CallHistory
    ledger: Ledger
    _sent: Body = field(default_factory=dict)  # in the last try
    _our_limit: int | None = None  # in the last try, if the request had none
    _refused_limit: int | None = None
    _cut_tries: list[int] = field(default_factory=list)

    async def answer(self) -> Answer:
        asked, provider = self.asked, self.provider
        routes = provider.routes(asked.endpoint, asked.own)
        refused: dict[Endpoint, EndpointRefused] = {}
        for route in routes:
            try:
                answer = await self._by_route(route)
            except (Refusal, EndpointRefused) as refusal:
                if self._needs_responses(route, refusal):
                    return await self._move_to_responses(refusal)
                if isinstance(refusal, Refusal) or route in provider.served:
                    raise
                refused[route] = refusal
            else:
                for missing in refused.keys() - provider.missing:
                    provider.missing.add(missing)
                    log.info(TRANSLATING, provider.role, missing.name, route.name)
                return answer
        if refused and (provider.api in refused or not await self._own_api_works()):
            raise refused.get(provider.api) or refused[routes[0]]
        provider.missing.update(refused)
        what = getattr(asked.endpoint, "title", asked.endpoint.name)
        raise Refusal(
            f"models.{provider.role} does not serve {what}. Give the model that does a [models]"
            " table, with its `base_url` or `api`.",
            404,
        )

    async def _own_api_works(self) -> bool:
        return await self.controls.passes(self.provider.api, self.asked.own)

    def _needs_responses(self, route: Endpoint, refusal: Exception) -> bool:
        """Behind a proxy, nothing but a refusal shows that the model is one of OpenAI's latest."""
        asked, provider = self.asked, self.provider
        if (
            not asked.own
            or route is not CHAT
            or provider.model.api
            or RESPONSES in provider.missing
        ):
            return False
        for_tools = "tools" in asked.body and "tool" in str(refusal).lower()
        likely = for_tools and OPENAI_MODEL.match(provider.model.name)
        return bool(likely or POINTS_TO_RESPONSES.search(str(refusal)))

    async def _move_to_responses(self, refusal: Exception) -> Answer:
        try:
            answer = await self._by_route(RESPONSES)
        except EndpointRefused:
            self.provider.missing.add(RESPONSES)
            raise refusal from None
        if self.provider.api is not RESPONSES:
            self.provider.api = RESPONSES
            log.info("models.%s needs %s, which is now used.", self.provider.role, RESPONSES.title)
        return answer

    async def _by_route(self, route: Endpoint) -> Answer:
        request, doubted = self._translated(route), False
        while True:
            try:
                return await self.provider.persist(
                    partial(self._try, route, request), partial(self._control, route)
                )
            except Refusal as refusal:
                if not isinstance(refusal, ContextOverflow):
                    if await self.controls.examine(route, self._sent, self.asked.own, refusal):
                        continue
                    # A key or a route that works again may have been missing only for a moment.
                    if refusal.status not in INVALID and not doubted:
                        doubted = True
                        continue
                if self._our_limit and re.search("token|context", str(refusal), re.IGNORECASE):
                    self._refused_limit = self._our_limit
                    continue
                if route is not self.asked.endpoint:  # The caller could not read this error.
                    refusal.body = None
                raise

    async def _control(self, route: Endpoint, real: bool) -> bool:
        """A provider in trouble may still answer a trivial request, so a real one has the say."""
        if not real:
            return await self.controls.passes(route, self.asked.own)
        if known := self.history.last_answered:
            return await self.controls.passes(known[0], self.asked.own, known[1])
        return True

    def _translated(self, route: Endpoint) -> Body:
        asked, params = self.asked, self.provider.model.params
        if not isinstance(route, ModelApi):
            return asked.body
        if names := unsendable(route, params):
            self.provider.warn_once(f"{route.title} has no {', '.join(names)}, which `params` set.")
        if route is asked.endpoint and not asked.own:
            return asked.body
        with well_formed("the request"):
            request = translate_request(asked.endpoint, route, asked.body)
            return request if route is asked.endpoint else with_params(route, request, params)

    async def _try(self, route: Endpoint, request: Body) -> Answer:
        # Under a dollar cap, the first call goes alone, to learn what such calls cost.
        if self.ledger.budget.limits.dollars and not self.history.output_tokens.count:
            async with self.history.first_call:
                if not self.history.output_tokens.count:
                    return await self._within_budget(route, request)
        return await self._within_budget(route, request)

    async def _within_budget(self, route: Endpoint, request: Body) -> Answer:
        """The money set aside for a call also sets its token limit, so it cannot cost more."""
        budget, history = self.ledger.budget, self.history
        while True:
            size = self._size(route, request)
            prompt_tokens = int(size.prompt_tokens * history.input_ratio.value)
            rates = self.provider.pricing.rates(route, request, prompt_tokens)
            expected = history.forecast(size, rates, budget.left()["dollars"])
            async with budget.allowance(expected.likely, expected.worst) as allowed:
                tokens = expected.affordable(allowed)
                # With no limit, the money must at least cover the longest reply so far.
                least = (
                    size.thinking_budget + LEAST_TOKENS
                    if size.takes_limit
                    else history.longest_reply
                )
                if tokens < min(least, expected.tokens):
                    raise BudgetExhausted("dollars")
                is_needed = size.takes_limit and (tokens < expected.tokens or not expected.enforced)
                if answer := await self._send(
                    route, request, expected, tokens if is_needed else None
                ):
                    return answer
                if tokens < expected.tokens:
                    raise BudgetExhausted("dollars")

    def _size(self, route: Endpoint, request: Body) -> RequestSize:
        size = RequestSize(self.asked.tokens, route.choices(request))
        if not isinstance(route, ModelApi) or self._refused_limit:
            return size
        if route.limit_fields and not self.provider.limit_field(route, request):
            return size
        return RequestSize(
            size.prompt_tokens,
            size.choices,
            route.stated_limit(request),
            route.thinking_budget(request),
            True,
        )

    async def _send(
        self, route: Endpoint, request: Body, expected: Forecast, limit: int | None
    ) -> Answer | None:
        """None if our limit cut the reply short: it is paid for, but never used or replayed."""
        asked, calls = self.asked, self.ledger.calls
        self._sent = sent = self._fitted(route, request, limit)
        stated = isinstance(route, ModelApi) and route.stated_limit(request)
        self._our_limit = None if stated else limit
        cut_before = len(self._cut_tries)
        try:
            paid = await self.ledger.send(
                self.provider, asked, route, sent, expected.likely, self._cut_tries
            )
        finally:
            if cut_now := self._cut_tries[cut_before:]:
                length = self.history.longest_reply or UNSEEN_REPLY
                calls.charge(cut_now, expected.cost_of(min(length, limit or length)))
                self.history.is_slow = True
        self._learn(route, paid, limit)
        answer = None
        try:
            if not (limit and _was_cut_by(limit, route, paid)):
                answer = Answer(self._in_callers_protocol(route, paid), paid.bill.dollars)
                # The tries that were cut off were most likely as long as this one.
                calls.charge(self._cut_tries, paid.bill.dollars)
        finally:
            calls.finish(paid.call, asked.body, answer, paid.bill, paid.seconds)
        return answer

    def _fitted(self, route: Endpoint, request: Body, limit: int | None) -> Body:
        """The request with our limit and our wish for a stream, as this provider takes them."""
        if not isinstance(route, ModelApi):
            return request
        provider, refused = self.provider, self.provider.refused_fields[route]
        ours = self.asked.own or route is not self.asked.endpoint
        name = provider.limit_field(route, request if not ours or provider.model.params else {})
        stated = route.stated_limit(request)
        if (tokens := limit or stated) and (name or not route.limit_fields):
            request = route.with_limit(request, tokens, name)
            if stated and not ours and name and name not in self.asked.body:
                provider.warn_once(f"the agent's token limit works here only as `{name}`.")
        elif ours:
            request = without(request, *refused.intersection(route.limit_fields))
        if self._streams(stated) and "stream" not in refused:
            request = request | without(route.stream_fields, *refused)
        return without(request, *refused.intersection(OWN_EXTRAS)) if self.asked.own else request

    def _streams(self, stated_limit: int | None) -> bool:
        """A stream costs CPU for every token, so a reply that seems to be short comes whole."""
        is_long = self.asked.streamed or self.history.is_slow or (stated_limit or 0) > FIRST_LIMIT
        return bool(self._cut_tries) or (is_long and not self.provider.streams_lack_usage)

    def _learn(self, route: Endpoint, paid: Receipt, limit: int | None) -> None:
        provider, history, sent = self.provider, self.history, self._sent
        if not isinstance(route, ModelApi):
            if route.usage_format:
                history.learn(self.asked.tokens, paid.bill)
            return
        history.learn(self.asked.tokens, paid.bill)
        history.is_slow |= paid.seconds > SLOW_REPLY
        history.last_answered = route, sent
        history.refused_limit = min(
            history.refused_limit, self._refused_limit or history.refused_limit
        )
        if sent.get("stream") and not prices.reported_usage(route, paid.reply):
            provider.streams_lack_usage = True  # Hidden reasoning would go uncounted.
        if limit and paid.bill.output_tokens > 2 * limit * route.choices(sent):  # It was ignored.
            provider.note_refused(route, set(route.limit_fields) & sent.keys())

    def _in_callers_protocol(self, route: Endpoint, paid: Receipt) -> Body:
        asked = self.asked
        if route is asked.endpoint or not isinstance(route, ModelApi):
            return paid.reply
        tokens = paid.bill.input_tokens, paid.bill.output_tokens
        with well_formed("the provider's reply"):
            return translate_reply(asked.endpoint, route, asked.body, paid.reply, tokens)


def _was_cut_by(limit: int, route: Endpoint, paid: Receipt) -> bool:
    """A reply that ends far short of the limit has met the end of the model's context."""
    is_cut_off = isinstance(route, ModelApi) and route.is_cut_off(paid.reply)
    return is_cut_off and 2 * paid.bill.output_tokens >= limit
