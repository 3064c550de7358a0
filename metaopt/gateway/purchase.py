"""Buys the reply to one request from one endpoint, within the budget."""

from __future__ import annotations

import re

from metaopt.errors import BudgetExhausted, ContextOverflow
from metaopt.gateway.controls import INVALID, OWN_EXTRAS, Controls
from metaopt.gateway.faults import Refusal
from metaopt.gateway.forecast import FIRST_LIMIT, UNSEEN_REPLY, CallHistory, Forecast, RequestSize
from metaopt.gateway.ledger import Ledger, ModelRequest, Receipt
from metaopt.gateway.prices import reported_usage
from metaopt.gateway.protocols import Body, Endpoint, ModelApi
from metaopt.gateway.protocols.base import well_formed, without
from metaopt.gateway.protocols.bridge import translate_reply, translate_request
from metaopt.gateway.protocols.params import unsendable, with_params
from metaopt.gateway.provider import Provider
from metaopt.store.calls import Answer

SLOW_REPLY = 20.0  # seconds; proxies commonly give up on a silent connection after 30 or 60
LEAST_TOKENS = 16  # OpenAI refuses a lower limit.
# The share of the dollars that may stay unspent, for a reply that no token limit can stop.
LARGEST_SPARE = 1 / 3
ABOUT_LENGTH = re.compile("token|context", re.IGNORECASE)


class Purchase:
    def __init__(
        self,
        asked: ModelRequest,
        route: Endpoint,
        provider: Provider,
        controls: Controls,
        history: CallHistory,
        ledger: Ledger,
    ) -> None:
        self._asked, self._route, self._provider = asked, route, provider
        self._controls, self._history, self._ledger = controls, history, ledger
        self._api = route if isinstance(route, ModelApi) else None
        self._is_translated = route is not asked.endpoint
        self._request = self._in_providers_protocol()
        self._stated_limit = self._api.stated_limit(self._request) if self._api else None
        self._refused_fields = provider.refused_fields[route]
        self._refused_limit: int | None = None
        self._cut_tries: list[int] = []
        # Of the last try: its request, our limit in it, and the refused fields known by then.
        self._sent, self._limit, self._avoided = self._request, 0, set[str]()

    async def answer(self) -> Answer:
        was_doubted = False
        while True:
            try:
                return await self._provider.persist(self._try, self._control)
            except Refusal as refusal:
                if not isinstance(refusal, ContextOverflow):
                    if self._refused_fields == self._avoided:
                        own = self._asked.own
                        await self._controls.examine(self._route, self._sent, own, refusal)
                    if self._refused_fields != self._avoided:
                        continue
                    # A key or a route that works again may have been missing only for a moment.
                    if refusal.status not in INVALID and not was_doubted:
                        was_doubted = True
                        continue
                if self._limit and not self._stated_limit and ABOUT_LENGTH.search(str(refusal)):
                    self._refused_limit = self._limit  # It may be more than the model can write.
                    continue
                if self._is_translated:  # The caller could not read the provider's error.
                    refusal.body = None
                raise

    async def _control(self, real: bool) -> bool:
        """A provider in trouble may still answer a trivial request, so a real one has the say."""
        if not real:
            return await self._controls.passes(self._route, self._asked.own)
        known = self._history.last_answered
        return not known or await self._controls.passes(known[0], self._asked.own, known[1])

    async def _try(self) -> Answer:
        # Under a dollar cap, the first call goes alone, to learn what such calls cost.
        if self._ledger.budget.limits.dollars and not self._history.output_tokens.count:
            async with self._history.first_call:
                if not self._history.output_tokens.count:
                    return await self._within_budget()
        return await self._within_budget()

    async def _within_budget(self) -> Answer:
        """The money set aside for a call also sets its token limit, so it cannot cost more."""
        budget, history = self._ledger.budget, self._history
        while True:
            size = self._size()
            prompt_tokens = int(size.prompt_tokens * history.input_ratio.value)
            rates = self._provider.pricing.rates(self._route, self._request, prompt_tokens)
            expected = history.forecast(size, rates, budget.left()["dollars"])
            async with budget.allowance(expected.likely, expected.worst) as allowed:
                tokens = expected.affordable(allowed)
                is_short = tokens < expected.tokens
                if is_short and tokens < self._least_tokens(size, expected):
                    raise BudgetExhausted("dollars")
                self._limit = (
                    tokens if size.takes_limit and (is_short or not expected.enforced) else 0
                )
                if answer := await self._send(expected):
                    return answer
                if is_short:
                    raise BudgetExhausted("dollars")

    def _least_tokens(self, size: RequestSize, expected: Forecast) -> int:
        """How long a reply the money must cover, for the request to be sent."""
        if size.takes_limit:
            return size.thinking_budget + LEAST_TOKENS
        spare = expected.affordable(LARGEST_SPARE * (self._ledger.budget.limits.dollars or 0))
        return max(min(spare, self._refused_limit or spare), self._history.longest_reply)

    def _size(self) -> RequestSize:
        api, request = self._api, self._request
        size = RequestSize(self._asked.tokens, self._route.choices(request))
        if not api or self._refused_limit:
            return size
        if api.limit_fields and not self._provider.limit_field(api, request):
            return size
        budget = api.thinking_budget(request)
        return size._replace(
            stated_limit=self._stated_limit, thinking_budget=budget, takes_limit=True
        )

    async def _send(self, expected: Forecast) -> Answer | None:
        """None if our limit cut the reply short: it is paid for, but never used or replayed."""
        asked, calls, cut_before = self._asked, self._ledger.calls, len(self._cut_tries)
        self._sent, self._avoided = self._fitted(), set(self._refused_fields)
        try:
            paid = await self._ledger.send(
                self._provider, asked, self._route, self._sent, expected.likely, self._cut_tries
            )
        finally:
            if cut_now := self._cut_tries[cut_before:]:
                length = self._history.longest_reply or UNSEEN_REPLY
                calls.charge(cut_now, expected.cost_of(min(length, self._limit or length)))
                self._history.is_slow = True
        self._learn(paid)
        answer = None
        try:
            if not self._met_our_limit(paid):
                answer = Answer(self._in_callers_protocol(paid), paid.bill.dollars)
                # The tries that were cut off were most likely as long as this one.
                calls.charge(self._cut_tries, paid.bill.dollars)
        finally:
            calls.finish(paid.call, asked.body, answer, paid.bill, paid.seconds)
        return answer

    def _fitted(self) -> Body:
        """The request with our limit and our wish for a stream, as this provider takes them."""
        api, request, provider = self._api, self._request, self._provider
        if not api:
            return request
        refused, is_ours = self._refused_fields, self._asked.own or self._is_translated
        name = provider.limit_field(api, request if not is_ours or provider.model.params else {})
        if (tokens := self._limit or self._stated_limit) and (name or not api.limit_fields):
            if self._stated_limit and not is_ours and name and name not in request:
                provider.warn_once(f"the agent's token limit works here only as `{name}`.")
            request = api.with_limit(request, tokens, name)
        elif is_ours:
            request = without(request, *refused.intersection(api.limit_fields))
        if self._streams() and "stream" not in refused:
            request = request | without(api.stream_fields, *refused)
        return without(request, *refused.intersection(OWN_EXTRAS)) if self._asked.own else request

    def _streams(self) -> bool:
        """A stream costs CPU for every token, so a reply that seems to be short comes whole."""
        may_be_long = self._history.is_slow or (self._stated_limit or 0) > FIRST_LIMIT
        is_wanted = (self._asked.streamed or may_be_long) and not self._provider.streams_lack_usage
        return is_wanted or bool(self._cut_tries)

    def _learn(self, paid: Receipt) -> None:
        route, history, sent = self._route, self._history, self._sent
        history.learn(self._asked.tokens, paid.bill)
        history.is_slow |= paid.seconds > SLOW_REPLY
        history.last_answered = route, sent
        if self._refused_limit:
            history.refused_limit = min(history.refused_limit, self._refused_limit)
        if sent.get("stream") and not reported_usage(route, paid.reply):
            self._provider.streams_lack_usage = True  # Hidden reasoning would go uncounted.
        if 0 < 2 * self._limit * route.choices(sent) < paid.bill.output_tokens:  # It was ignored.
            self._provider.note_refused(route, set(route.limit_fields) & sent.keys())

    def _met_our_limit(self, paid: Receipt) -> bool:
        """A reply that is cut off far short of the limit has met the end of the model's context."""
        is_near = 0 < self._limit <= 2 * paid.bill.output_tokens
        return bool(is_near and self._api and self._api.is_cut_off(paid.reply))

    def _in_providers_protocol(self) -> Body:
        api, asked, params = self._api, self._asked, self._provider.model.params
        if api and (names := unsendable(api, params)):
            self._provider.warn_once(f"{api.title} has no {', '.join(names)}, which `params` set.")
        if not api or not (self._is_translated or asked.own):
            return asked.body
        with well_formed("the request"):
            request = translate_request(asked.endpoint, api, asked.body)
            return with_params(api, request, params) if self._is_translated else request

    def _in_callers_protocol(self, paid: Receipt) -> Body:
        if not (self._api and self._is_translated):
            return paid.reply
        asked, tokens = self._asked, (paid.bill.input_tokens, paid.bill.output_tokens)
        with well_formed("the provider's reply"):
            return translate_reply(asked.endpoint, self._api, asked.body, paid.reply, tokens)
