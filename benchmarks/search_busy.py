"""How busy a run keeps a loopback provider whose calls take 1 s, with a long tail.

    python benchmarks/search_busy.py [--workers 64] [--world prompt] [--rollouts 3000]

The clock is real. The agent is a sandboxed `entry` and the editor an outside command. Both call the
provider through the gateway, and it plays one of the arena's worlds. Busy is the mean number of
calls in flight, over the number of workers, from the call of `optimize` to its return.
"""

import argparse
import asyncio
import json
import random
import shlex
import sys
import threading
import time
from tempfile import TemporaryDirectory

from aiohttp import web
from search_support import ARENA, Problem, latency, load_worlds

from metaopt import optimize

AGENT = """\
import json, os
from http.client import HTTPConnection
from pathlib import Path


def run(task):
    files = {str(path): path.read_text() for path in Path("prompts").iterdir()}
    messages = [{"role": "user", "content": json.dumps(part)} for part in (files, task)]
    link = HTTPConnection(os.environ["OPENAI_BASE_URL"].split("/")[2])
    key = {"Authorization": "Bearer " + os.environ["OPENAI_API_KEY"]}
    link.request("POST", "/v1/chat/completions", json.dumps({"messages": messages}), key)
    return json.load(link.getresponse())["choices"][0]["message"]["content"]
"""
EDITOR = """\
from agent import Path, json, os, run

table = Path(os.environ["METAOPT_EVIDENCE"], "failures.tsv").read_text().splitlines()
for files in json.loads(run([row.split("\\t")[1] for row in table[1:] if "\\t" in row])):
    for path, text in files.items():
        Path(path).write_text(text)
    os.system("git commit --quiet --all --message 'Add a rule'")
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
        files, task = (json.loads(turn["content"]) for turn in (await request.json())["messages"])
        await self.wait()
        play = self.problem.changes if isinstance(task, list) else self.problem.rollout
        message = {"role": "assistant", "content": json.dumps(play(files, task))}
        choice = {"index": 0, "message": message, "finish_reason": "stop"}
        usage = {"prompt_tokens": 100, "completion_tokens": 1, "total_tokens": 101}
        return web.json_response({"choices": [choice], "usage": usage})


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--workers", type=int, default=64)
    parser.add_argument("--world", default="prompt")
    parser.add_argument("--rollouts", type=int, default=3000)
    args = parser.parse_args()
    (world,) = (load_worlds([0]) | load_worlds([0], ARENA / "strong_editor.json"))[args.world]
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
            editor={"command": shlex.join([sys.executable, "-B", "-S", "-c", EDITOR])},
            train=train,
            val=val,
            models={"default": {"name": "x", "base_url": f"http://127.0.0.1:{provider.port}/v1"}},
            repeatable=problem.repeatable,
            budget={"rollouts": args.rollouts},
            search={"workers": args.workers},
            directory=directory,
        )
        took = time.monotonic() - started
    before, after = (world.true_rate(files) for files in (problem.baseline, result.files))
    print(f"{len(provider.waits)} calls in {took:.0f} s; pass rate {before:.1%} to {after:.1%}")
    print(f"busy: {sum(provider.waits) / args.workers / took:.1%}")


if __name__ == "__main__":
    main()
