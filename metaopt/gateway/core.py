"""Buys each reply once, and replays it from the record after that."""

from __future__ import annotations

import asyncio
from collections import defaultdict
from collections.abc import AsyncIterator, Mapping
from contextlib import AsyncExitStack, asynccontextmanager, suppress

from metaopt.budget import Budget
from metaopt.concurrency import cancel_all
from metaopt.config import ModelConfig
from metaopt.errors import InputError, RequestRejected
from metaopt.gateway import prices
from metaopt.gateway.address import find_key
from metaopt.gateway.controls import Controls
from metaopt.gateway.forecast import CallHistory
from metaopt.gateway.ledger import Ledger, ModelRequest
from metaopt.gateway.protocols import Body, Endpoint
from metaopt.gateway.provider import Provider
from metaopt.gateway.purchase import Purchase
from metaopt.gateway.routing import Router
from metaopt.local import LocalServer, serve
from metaopt.store import Store
from metaopt.store.calls import Answer, Bill, CallKey

GRACE = 5.0  # seconds for which a stopping run waits for replies that it is paying for anyway


class Gateway:
    def __init__(self, providers: Mapping[str, Provider], store: Store, budget: Budget) -> None:
        self.providers = providers
        self._calls = store.calls
        self._ledger = Ledger(store.calls, budget)
        self._controls = {role: Controls(each, self._ledger) for role, each in providers.items()}
        self._histories: dict[tuple[str, str, str], CallHistory] = defaultdict(CallHistory)
        self._in_flight: dict[object, asyncio.Task[Answer]] = {}
        self._left_behind: dict[str, list[asyncio.Task[Answer]]] = defaultdict(list)

    def provider(self, role: str) -> Provider:
        if found := self.providers.get(role) or self.providers.get("default"):
            return found
        raise InputError(f"No model serves `{role}`. Add a [models.default] table with its `name`.")

    async def answer(self, asked: ModelRequest) -> Answer:
        """From the record where there is one. A caller that leaves does not cancel the purchase."""
        key, calls = asked.key, self._calls
        if recorded := calls.replay(key):
            return recorded
        name = key.shared_key or key
        answer = calls.shared(key.shared_key) if key.shared_key else None
        if answer is None:
            if name not in self._in_flight:
                self._in_flight[name] = task = asyncio.create_task(self._buy(asked))
                task.add_done_callback(lambda _: self._landed(name))
            purchase = self._in_flight[name]
            try:
                answer = await asyncio.shield(purchase)
            except asyncio.CancelledError:
                self._left_behind[key.scope].append(purchase)
                raise
        if key.shared_key:
            self.note(key, asked.body, answer)
        return answer

    def note(self, key: CallKey, request: Body, answer: Answer) -> None:
        """Puts a reply that cost nothing in its caller's trace."""
        calls = self._calls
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
        await cancel_all(set(self._in_flight.values()) - self._ledger.on_the_wire)
        if grace and self._in_flight:
            await asyncio.wait(self._in_flight.values(), timeout=grace)
        await cancel_all(self._in_flight.values())

    def _landed(self, name: object) -> None:
        task = self._in_flight.pop(name)
        if not task.cancelled():
            task.exception()  # whoever asked may have gone, and asyncio would complain

    async def _buy(self, asked: ModelRequest) -> Answer:
        key, provider = asked.key, self.provider(asked.key.role)
        kind = key.scope.partition(":")[0] if ":" in key.scope else ""
        history = self._histories[key.role, kind, key.endpoint]
        controls = self._controls[provider.role]

        async def buy(route: Endpoint) -> Answer:
            return await Purchase(asked, route, provider, controls, history, self._ledger).answer()

        return await Router(asked, provider, controls, buy).answer()


def require_prices(models: Mapping[str, ModelConfig]) -> None:
    for role, model in models.items():
        if prices.find_price(model) is None:
            raise InputError(
                f"models.{role}.price: the price of {model.name!r} is not known, so a dollar cap"
                " cannot be kept. Add `price = { input = 1.0, output = 4.0 }` with its dollars per"
                " million tokens (zeros if it is free), or set `dollars = inf` under [budget]."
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
            providers[role] = Provider(role, model, keys[role], store.spent().calls > 0)
            store.secrets.update(providers[role].address.secrets)
            stack.push_async_callback(providers[role].close)
        gateway = Gateway(providers, store, budget)
        stack.push_async_callback(gateway.drain, GRACE)
        yield gateway
