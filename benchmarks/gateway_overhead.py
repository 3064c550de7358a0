"""The gateway's CPU for one call in each protocol, and its memory with many calls in flight.

python benchmarks/gateway_overhead.py [--calls 1024] [--in-flight 256] [--prompt 4000]

The provider and the agent run in other processes, so only the gateway is counted: reading the
request, the budget, the call, pricing and the record. A stream comes in 50 events.
"""

import argparse
import asyncio
import json
import multiprocessing
import socket
import sys
import tempfile
import time
from itertools import product
from pathlib import Path

import aiohttp
import psutil
from aiohttp import web

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))
from gateway.scripts import served

from metaopt.gateway.protocols import APIS
from metaopt.store import Store

EVENTS, ROUNDS = 50, 4
PATHS = {"gemini": "/v1beta/models/m:generateContent"}
STREAM_PATHS = {"gemini": "/v1beta/models/m:streamGenerateContent?alt=sse"}


def provide(listener: socket.socket) -> None:
    from gateway.vendors import PROTOCOLS, Said, Seen, stream

    replies = {}
    for api, protocol in PROTOCOLS.items():
        seen = Seen(
            api, "", {}, {"model": "m", "messages": [], "stream_options": {"include_usage": True}}
        )
        reply = protocol.reply(seen, Said("word " * EVENTS))
        events = [event for event in protocol.events(seen, reply) if event.get("type") != "ping"]
        place = max((n for n, e in enumerate(events[:-1]) if "word" in str(e)), default=0)
        delta = {"type": "response.output_text.delta", "delta": "word "}
        events[place:place] = [delta if api == "responses" else events[place]] * (
            EVENTS - len(events)
        )
        replies[api] = json.dumps(reply), stream(events).body

    async def answer(request: web.Request) -> web.Response:
        streamed = (await request.json()).get("stream") or "alt" in request.query
        await asyncio.sleep(0.05)
        return web.Response(text=replies[request.match_info["api"]][bool(streamed)])

    app = web.Application(client_max_size=2**26)
    app.router.add_post("/{api}/{rest:.*}", answer)
    web.run_app(app, sock=listener, backlog=1024, print=None)


async def act_as_agents(url: str, token: str, body: dict, calls: int, in_flight: int) -> None:
    headers, connector = {"Authorization": f"Bearer {token}"}, aiohttp.TCPConnector(limit=in_flight)
    async with aiohttp.ClientSession(headers=headers, connector=connector) as session:

        async def call() -> None:
            async with session.post(url, json=body, raise_for_status=True) as reply:
                await reply.read()

        await asyncio.gather(*(call() for _ in range(calls)))


def run_agents(*arguments: object) -> None:
    asyncio.run(act_as_agents(*arguments))


async def measure(
    provider: str, api: str, own: bool, streamed: bool, options: argparse.Namespace, pool
) -> str:
    messages = [{"role": "user", "content": "x" * options.prompt}]
    body = APIS[api].from_chat({"model": "m", "messages": messages, "max_tokens": 1000})
    body |= {"stream": True} if streamed else {}
    path = (STREAM_PATHS if streamed else PATHS).get(api, f"/v1/{APIS[api].name}")
    model = {"api": api, "name": "gpt-6-luna", "price": None, "dollars": 1000.0}
    with tempfile.TemporaryDirectory() as folder:
        store, memory, cpu = Store(Path(folder, "run.db")), [], []
        async with served(f"{provider}/{api}", store, **model) as (origin, token, caller):
            slots = asyncio.Semaphore(options.in_flight)

            async def own_call() -> None:
                async with slots:
                    await caller.chat("default", messages, max_tokens=1000, stream=streamed)

            for _ in range(ROUNDS):
                started, calls = time.process_time(), options.calls
                if own:
                    await asyncio.gather(*(own_call() for _ in range(calls)))
                else:
                    arguments = origin + path, token, body, calls, options.in_flight
                    await asyncio.to_thread(pool.apply, run_agents, arguments)
                cpu.append((time.process_time() - started) / calls)
                memory.append(psutil.Process().memory_info().rss / 2**20)
        assert store.spent().calls == ROUNDS * options.calls
    each = 1000 * sum(cpu[1:]) / (ROUNDS - 1)  # The first round pays for imports.
    sizes = " ".join(f"{megabytes:.0f}" for megabytes in memory)
    how = ("metaopt's, " if own else "an agent's, ") + ("streamed" if streamed else "whole")
    return f"{api:10}{how:21}{each:5.2f} ms   MB after each round: {sizes}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--calls", type=int, default=1024, help="in each of four rounds")
    parser.add_argument("--in-flight", type=int, default=256)
    parser.add_argument("--prompt", type=int, default=4000, help="characters")
    options = parser.parse_args()
    listener = socket.create_server(("127.0.0.1", 0))
    multiprocessing.Process(target=provide, args=[listener], daemon=True).start()
    provider = f"http://127.0.0.1:{listener.getsockname()[1]}"
    with multiprocessing.Pool(1) as pool:
        for own, streamed, api in product((False, True), (False, True), APIS):
            print(asyncio.run(measure(provider, api, own, streamed, options, pool)), flush=True)


if __name__ == "__main__":
    main()
