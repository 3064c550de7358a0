"""How busy a run keeps a loopback provider whose calls take 1 s, with a long tail.

    python benchmarks/search_busy.py [--workers 64] [--world prompt]

The clock is real. The agent is a sandboxed `entry` that calls the provider through the gateway, and
the provider plays one of the arena's worlds. Busy is the mean number of calls in flight, over the
number of workers, from the call of `optimize` to its return.
"""

import argparse
import asyncio
import json
import random
import threading
import time
from tempfile import TemporaryDirectory

from aiohttp import web
from search_support import Problem, latency, load_worlds

from metaopt import optimize

AGENT = """\
import json, os
from http.client import HTTPConnection
from pathlib import Path


def run(task):
    prompt = "".join(path.read_text() for path in Path("prompts").iterdir())
    messages = [{"role": "system", "content": prompt}, {"role": "user", "content": task}]
    link = HTTPConnection(os.environ["OPENAI_BASE_URL"].split("/")[2])
    key = {"Authorization": "Bearer " + os.environ["OPENAI_API_KEY"]}
    link.request("POST", "/v1/chat/completions", json.dumps({"messages": messages}), key)
    return json.load(link.getresponse())["choices"][0]["message"]["content"]
"""


class Provider:
    def __init__(self, problem):
        self.problem, self.rng, self.waits = problem, random.Random(0), []
        self.loop = asyncio.new_event_loop()
        self.port = self.loop.run_until_complete(self.listen())
        threading.Thread(target=self.loop.run_forever, daemon=True).start()

    async def listen(self):
        app = web.Application()
        app.router.add_post("/v1/chat/completions", self.answer)
        await (runner := web.AppRunner(app)).setup()
        await web.TCPSite(runner, "127.0.0.1", 0).start()
        return runner.addresses[0][1]

    async def wait(self):
        self.waits.append(seconds := latency(self.rng))
        await asyncio.sleep(seconds)

    async def answer(self, request):
        prompt, task = (message["content"] for message in (await request.json())["messages"])
        await self.wait()
        passed = self.problem.rollout({"": prompt}, task)
        message = {"role": "assistant", "content": json.dumps(passed)}
        choice = {"index": 0, "message": message, "finish_reason": "stop"}
        usage = {"prompt_tokens": 100, "completion_tokens": 1, "total_tokens": 101}
        return web.json_response({"choices": [choice], "usage": usage})

    async def edit(self, files, brief):
        await self.wait()
        return self.problem.edit(files, [failure.task.input for failure in brief.failures])


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--workers", type=int, default=64)
    parser.add_argument("--world", default="prompt")
    args = parser.parse_args()
    (world,) = load_worlds([0])[args.world]
    problem = Problem(world, world.budget)
    provider = Provider(problem)
    train, val = (
        [{"input": task, "expected": "true"} for task in tasks]
        for tasks in (problem.train, problem.val)
    )
    with TemporaryDirectory() as directory:
        started = time.monotonic()
        result = optimize(
            files={**problem.baseline, "agent.py": AGENT},
            agent={"entry": "agent:run"},
            editor=provider.edit,
            train=train,
            val=val,
            models={"default": {"name": "x", "base_url": f"http://127.0.0.1:{provider.port}/v1"}},
            repeatable=problem.repeatable,
            budget={"rollouts": problem.budget},
            search={"workers": args.workers},
            directory=directory,
        )
        took = time.monotonic() - started
    before, after = (world.true_rate(files) for files in (problem.baseline, result.files))
    print(f"{len(provider.waits)} calls in {took:.0f} s; pass rate {before:.1%} to {after:.1%}")
    print(f"busy: {sum(provider.waits) / args.workers / took:.1%}")


if __name__ == "__main__":
    main()
