"""Buys each reply once, within the budget, and records it."""

from __future__ import annotations

import asyncio
import json
import time
from collections import defaultdict
from collections.abc import AsyncIterator, Mapping
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from typing import Any, NamedTuple

from metaopt.budget import Budget
from metaopt.concurrency import cancel_all
from metaopt.config import ModelConfig
from metaopt.errors import BudgetExhausted, InputError, MetaoptError, RequestRejected
from metaopt.gateway import prices
from metaopt.gateway.faults import CHAT, RESPONSES, Outage
from metaopt.gateway.forecast import TOKEN_LIMITS, CostHistory
from metaopt.gateway.provider import Provider, Unreachable, find_key
from metaopt.local import LocalServer, serve
from metaopt.store import Store
from metaopt.store.calls import Answer, Bill, CallKey

AT_ONCE = 1.0  # seconds; a connection that drops this soon never reached a model
GRACE = 5.0  # seconds for which a stopping run waits for replies that it is paying for anyway


class CutShort(Exception):
    """By our limit and not the caller's: the reply is paid for, but never used or replayed."""


class Order(NamedTuple):
    """A request to buy. It may hold megabytes, so it is made into text once."""

    key: CallKey
    request: Mapping[str, Any]
    text: str

    @classmethod
    def of(cls, key: CallKey, request: Mapping[str, Any]) -> Order:
        return cls(key, request, json.dumps(request))


class Gateway:
    def __init__(self, providers: Mapping[str, Provider], store: Store, budget: Budget) -> None:
        self.providers = providers
        self._store = store
        self._budget = budget
        self._costs: dict[str, CostHistory] = defaultdict(CostHistory)
        self._in_flight: dict[object, asyncio.Task[Answer]] = {}
        self._left_behind: dict[str, list[asyncio.Task[Answer]]] = defaultdict(list)
        self._on_the_wire: set[asyncio.Task[Any] | None] = set()

    def provider(self, role: str) -> Provider:
        if found := self.providers.get(role) or self.providers.get("default"):
            return found
        raise InputError(f"No model serves `{role}`. Add a [models.default] table with its `name`.")

    async def answer(self, key: CallKey, request: Mapping[str, Any]) -> Answer:
        """From the record where there is one. A caller that leaves does not cancel the purchase."""
        calls = self._store.calls
        if recorded := calls.replay(key):
            return recorded
        name = key.shared_key or key
        answer = calls.shared(key.shared_key) if key.shared_key else None
        if answer is None:
            if name not in self._in_flight:
                self._in_flight[name] = task = asyncio.create_task(self._buy(key, request))
                task.add_done_callback(lambda _: self._landed(name))
            purchase = self._in_flight[name]
            try:
                answer = await asyncio.shield(purchase)
            except asyncio.CancelledError:
                self._left_behind[key.scope].append(purchase)
                raise
        if key.shared_key:
            self.note(key, request, answer)
        return answer

    def note(self, key: CallKey, request: Mapping[str, Any], answer: Answer) -> None:
        """Puts a reply that cost nothing in its caller's trace."""
        calls = self._store.calls
        if not calls.replay(key):
            calls.finish(calls.begin(key, 0), request, answer, Bill(), 0)

    async def settle(self, *scopes: str) -> bool:
        """Waits for the calls that `scopes` hung up on, and says whether there were any.

        Its outcome then reflects the provider's delay, so it must be run again.
        """
        await asyncio.sleep(0)  # lets the server notice a connection that has just closed
        purchases = [task for scope in scopes for task in self._left_behind.pop(scope, [])]
        for purchase in purchases:
            with suppress(RequestRejected):
                await asyncio.shield(purchase)
        return bool(purchases)

    async def drain(self, grace: float = 0) -> None:
        """Drops the calls that were not sent yet, and gives the others `grace` seconds."""
        await cancel_all(set(self._in_flight.values()) - self._on_the_wire)
        if grace and self._in_flight:
            await asyncio.wait(self._in_flight.values(), timeout=grace)
        await cancel_all(self._in_flight.values())

    def _landed(self, name: object) -> None:
        task = self._in_flight.pop(name)
        if not task.cancelled():
            task.exception()  # whoever asked may have gone, and asyncio would complain

    async def _buy(self, key: CallKey, request: Mapping[str, Any]) -> Answer:
        provider, costs = self.provider(key.role), self._costs_of(key)
        order = Order.of(key, request)

        async def send() -> Answer:
            # Under a dollar cap, the first call goes alone, to learn what such calls cost.
            if self._budget.limits.dollars and not costs.output_tokens.count:
                async with costs.first_call:
                    if not costs.output_tokens.count:
                        return await self._send_within_budget(order)
            return await self._send_within_budget(order)

        async def probe() -> Answer:
            plain = {
                "model": provider.model.name,
                "messages": [{"role": "user", "content": "Say OK"}],
            }
            own = CallKey("probe", "", None, key.role, CHAT)
            return await self._send_within_budget(Order.of(own, plain))

        return await provider.persist(send, probe)

    async def _send_within_budget(self, order: Order) -> Answer:
        """The money set aside for a call also sets its token limit, so it cannot cost more."""
        key, request, text = order
        costs, price = self._costs_of(key), self.provider(key.role).price or prices.FREE
        while True:
            left = self._budget.left()["dollars"]
            expected = costs.forecast(key.endpoint, request, prices.tokens_in(text), price, left)
            async with self._budget.allowance(expected.likely, expected.worst) as allowed:
                tokens = expected.affordable(allowed)
                if expected.enforced and tokens == expected.tokens:
                    return await self._send(order, expected.likely)
                try:
                    return await self._send(order, expected.likely, max(tokens, 16))
                except CutShort:
                    if tokens < expected.tokens:
                        raise BudgetExhausted("dollars") from None
                except RequestRejected:  # perhaps for our limit alone
                    answer = await self._send(order, expected.likely)
                    costs.refused_limit = tokens
                    return answer

    async def _send(self, order: Order, likely: float, limit: int | None = None) -> Answer:
        key, request, text = order
        provider, calls, started = self.provider(key.role), self._store.calls, time.monotonic()
        sent = text
        if limit:
            usual = "max_output_tokens" if key.endpoint == RESPONSES else provider.token_limit_field
            names = [name for name in TOKEN_LIMITS if name in request] or [usual]
            sent = json.dumps({**request, **dict.fromkeys(names, limit)})
        call = calls.begin(key, likely)
        self._on_the_wire.add(asyncio.current_task())
        try:
            response = await provider.post(key.endpoint, sent)
        except (MetaoptError, Outage) as error:
            # A call that was worked on and never answered may well be billed, so its charge stands.
            answered = getattr(error, "status", 0) is not None
            if answered or isinstance(error, Unreachable) or time.monotonic() - started < AT_ONCE:
                calls.refund(call)
            raise
        finally:
            self._on_the_wire.discard(asyncio.current_task())
        bill = prices.bill(request, response, provider.price, stated=bool(provider.model.price))
        self._costs_of(key).learn(prices.tokens_in(text), bill)
        answer = Answer(response, bill.dollars)
        cut_short = limit and is_cut_off(response) and 2 * bill.output_tokens >= limit
        calls.finish(call, text, None if cut_short else answer, bill, time.monotonic() - started)
        if cut_short:
            raise CutShort
        return answer

    def _costs_of(self, key: CallKey) -> CostHistory:
        return self._costs[
            f"{key.role} {key.scope.partition(':')[0]}" if ":" in key.scope else key.role
        ]


def is_cut_off(response: Mapping[str, Any]) -> bool:
    choices = response.get("choices") or []
    by_length = any(choice.get("finish_reason") == "length" for choice in choices)
    return by_length or response.get("status") == "incomplete"


def require_prices(models: Mapping[str, ModelConfig]) -> None:
    for role, model in models.items():
        if prices.find_price(model) is None:
            raise InputError(
                f"models.{role}.price: the price of {model.name!r} is not known, so a dollar cap"
                " cannot be kept. Add `price = { input = 1.0, output = 4.0 }` with its dollars per"
                " million tokens (zeros if it is free)."
            )


@asynccontextmanager
async def open_gateway(
    models: Mapping[str, ModelConfig], store: Store, budget: Budget
) -> AsyncIterator[Gateway]:
    if budget.limits.dollars:
        require_prices(models)
    keys = {role: find_key(role, model) for role, model in models.items() if not model.local}
    async with AsyncExitStack() as stack:
        servers: dict[str, LocalServer] = {}  # roles that name one model share its server
        providers = {}
        for role, model in models.items():
            if model.local:
                if model.name not in servers:
                    serving = serve(model.name, context=model.context)
                    servers[model.name] = stack.enter_context(serving)
                url, keys[role], slots, context = servers[model.name]
                served = {"base_url": url, "context": context, "concurrency": slots}
                model = model.model_copy(update=served)
            providers[role] = Provider(role, model, keys[role], proven=store.spent().calls > 0)
            stack.push_async_callback(providers[role].close)
        store.secrets.update(keys.values())
        gateway = Gateway(providers, store, budget)
        stack.push_async_callback(gateway.drain, GRACE)
        yield gateway
