import asyncio

import openai
import pytest
from gateway.scripts import served
from gateway.vendors import KEY, Vendor
from support.provider import Provider

from metaopt.gateway import provider as providers
from metaopt.store import Store


@pytest.fixture(autouse=True)
def quick(monkeypatch):
    monkeypatch.setattr(providers, "FIRST_PAUSE", 0.001)
    monkeypatch.setattr(providers, "LONGEST_PAUSE", 0.02)
    monkeypatch.setenv("REAL_KEY", KEY)


@pytest.fixture
def store(tmp_path):
    return Store(tmp_path / "run.db")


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
