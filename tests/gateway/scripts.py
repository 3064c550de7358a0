"""Scripts for a provider, a gateway in front of it, and calls to make through that."""

import socket
from contextlib import asynccontextmanager

from metaopt.budget import Budget
from metaopt.chat import Reply
from metaopt.config import BudgetConfig, ModelConfig, Price
from metaopt.gateway import Caller, open_gateway
from metaopt.gateway.server import Server

HELLO = [{"role": "user", "content": "hello"}]


@asynccontextmanager
async def served(url, store, dollars=None, roles=("default",), caller=None, **model):
    """A gateway in front of `url`. Gives its own address, a live token, and that token's caller."""
    shared = {"base_url": url, "api_key_env": "REAL_KEY", "price": Price(input=1, output=4)} | model
    models = {role: ModelConfig(**{"name": f"{role}-model"} | shared) for role in roles}
    budget = Budget(BudgetConfig(dollars=dollars), store)
    async with open_gateway(models, store, budget) as gateway, Server() as server:
        party = Caller(gateway, "scope", **(caller or {}))
        listener = socket.create_server(("127.0.0.1", 0))
        async with server.listening(listener):
            with server.admit(party) as token:
                yield f"http://127.0.0.1:{listener.getsockname()[1]}", token, party


def in_turn(*replies):
    queue = list(replies)
    return lambda request: queue.pop(0) if len(queue) > 1 else queue[0]


def is_control(request):
    return "Say OK" in str(request)


def unless_control(*replies):
    script = in_turn(*replies)
    return lambda request: "OK" if is_control(request) else script(request)


def own(_, caller):
    return caller.chat("default", HELLO, stream=True)


async def as_agent(_, caller):
    (choice,) = (await caller.request("chat/completions", {"messages": HELLO}))["choices"]
    message = choice["message"]
    return Reply(message["content"], message, choice["finish_reason"] == "length")
