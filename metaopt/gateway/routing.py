"""Finds the protocol by which a provider serves a request."""

from __future__ import annotations

import logging
import re
from collections.abc import Awaitable, Callable
from dataclasses import dataclass

from metaopt.gateway.address import VENDOR_NAMES
from metaopt.gateway.controls import Controls, EndpointRefused
from metaopt.gateway.faults import Refusal
from metaopt.gateway.ledger import ModelRequest
from metaopt.gateway.protocols import CHAT, RESPONSES, Endpoint, ModelApi
from metaopt.gateway.protocols.bridge import TRANSLATABLE
from metaopt.gateway.provider import Provider
from metaopt.store.calls import Answer

log = logging.getLogger("metaopt")

TRANSLATING = "models.%s does not serve /%s, so such requests are translated for /%s."
POINTS_TO_RESPONSES = re.compile(r"/responses|responses api", re.IGNORECASE)


@dataclass
class Router:
    asked: ModelRequest
    provider: Provider
    controls: Controls
    buy: Callable[[Endpoint], Awaitable[Answer]]

    async def answer(self) -> Answer:
        """An endpoint counts as missing only if it has never answered, and another one does."""
        provider = self.provider
        refused: dict[Endpoint, EndpointRefused] = {}
        for route in self._routes():
            try:
                answer = await self.buy(route)
            except (Refusal, EndpointRefused) as refusal:
                if route is CHAT and self._needs_responses(refusal):
                    return await self._move_to_responses(refusal)
                if isinstance(refusal, Refusal) or route in provider.served:
                    raise
                refused[route] = refusal
            else:
                for missing in refused.keys() - provider.missing:
                    provider.missing.add(missing)
                    log.info(TRANSLATING, provider.role, missing.name, route.name)
                return answer
        if provider.api in refused:
            raise refused[provider.api]
        if refused and not await self.controls.passes(provider.api, self.asked.own):
            raise next(iter(refused.values()))
        provider.missing.update(refused)
        endpoint = self.asked.endpoint
        what = endpoint.title if isinstance(endpoint, ModelApi) else f"/{endpoint.name}"
        raise Refusal(
            f"models.{provider.role} does not serve {what}. Give the model that does a [models]"
            " table, with its `base_url` or `api`.",
            404,
        )

    def _routes(self) -> list[Endpoint]:
        """The best comes first. Another program's request goes untranslated where it can."""
        asked, stated, api = self.asked.endpoint, self.provider.model.api, self.provider.api
        same_vendor = asked is CHAT and api is RESPONSES
        routes: list[Endpoint] = [asked]
        if asked in TRANSLATABLE:
            routes = [api] if self.asked.own or (stated and not same_vendor) else [asked, api]
            routes += [CHAT] if api is RESPONSES and not stated else []
        return [route for route in dict.fromkeys(routes) if route not in self.provider.missing]

    def _needs_responses(self, refusal: Exception) -> bool:
        """Behind a proxy, nothing but a refusal shows that the model is one of OpenAI's latest."""
        model = self.provider.model
        if not self.asked.own or model.api or RESPONSES in self.provider.missing:
            return False
        for_tools = "tools" in self.asked.body and "tool" in str(refusal).lower()
        is_likely = for_tools and re.match(VENDOR_NAMES[RESPONSES], model.name)
        return bool(is_likely or POINTS_TO_RESPONSES.search(str(refusal)))

    async def _move_to_responses(self, refusal: Exception) -> Answer:
        try:
            answer = await self.buy(RESPONSES)
        except EndpointRefused:
            self.provider.missing.add(RESPONSES)
            raise refusal from None
        if self.provider.api is not RESPONSES:
            self.provider.api = RESPONSES
            log.info("models.%s needs %s, which is now used.", self.provider.role, RESPONSES.title)
        return answer
