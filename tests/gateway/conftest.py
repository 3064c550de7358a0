import asyncio
import socket
from contextlib import asynccontextmanager

import openai
import pytest
from gateway.vendors import KEY, Vendor
from support.provider import Provider

from metaopt.budget import Budget
from metaopt.config import BudgetConfig, ModelConfig, Price
from metaopt.gateway import Caller, open_gateway
from metaopt.gateway import provider as providers
from metaopt.gateway.server import Server
from metaopt.store import Store


@pytest.fixture(autouse=True)
def quick(monkeypatch):
    monkeypatch.setattr(providers, "FIRST_PAUSE", 0.001)
    monkeypatch.setattr(providers, "LONGEST_PAUSE", 0.02)
    monkeypatch.setenv("REAL_KEY", KEY)


@pytest.fixture
def store(tmp_path):
    return Store(tmp_path / "run.db")


@asynccontextmanager
async def served(url, store, dollars=None, roles=("default",), caller=None, **model):
    """A gateway in front of `url`. Gives its own address, a live token, and that token's caller."""
    shared = {"base_url": url, "api_key_env": "REAL_KEY", "price": Price(input=1, output=4)} | model
    models = {role: ModelConfig(**{"name": f"{role}-model"} | shared) for role in roles}
    budget = Budget(BudgetConfig(dollars=dollars), store)
    async with open_gateway(models, store, budget) as gateway, Server() as server:
        party = Caller(gateway, "scope", **(caller or {}))
        listener = socket.create_server(("127.0.0.1", 0))
        await server.listen(listener)
        with server.admit(party) as token:
            yield f"http://127.0.0.1:{listener.getsockname()[1]}", token, party


@pytest.fixture
def through(store):
    """Runs `use(client, caller)` against a gateway in front of `script`."""

    def run(script, use, **setup):
        async def main():
            async with served(upstream.url, store, **setup) as (origin, token, party):
                options = {"base_url": f"{origin}/v1", "api_key": token, "max_retries": 0}
                async with openai.AsyncOpenAI(**options) as client:
                    return await use(client, party)

        with Provider(script) as upstream:
            run.requests = upstream.requests
            return asyncio.run(main())

    run.store = store
    return run


@pytest.fixture
def strictly(store):
    """Runs an agent, or our own code, against a gateway in front of a strict vendor.

    An agent is `use(origin, token)`, and runs in a thread. Our own code is `async use(caller)`.
    """

    def run(model, use, api=None, serves=None, streams=True, **setup):
        async def main():
            url = vendor.origin if api in ("anthropic", "gemini") else vendor.url
            async with served(url, store, api=api, **setup) as (origin, token, run.caller):
                if asyncio.iscoroutinefunction(use):
                    return await use(run.caller)
                return await asyncio.to_thread(use, origin, token)

        with Vendor(model, serves or [api], streams) as vendor:
            run.seen, run.refusals = vendor.seen, vendor.refusals
            return asyncio.run(main())

    return run
