"""CPU per rollout for an agent that imports openai and makes one call, sandboxed and traced.

python benchmarks/rollout_overhead.py [--rollouts 400]

Two runs of different sizes are subtracted, which removes start-up. The scripted provider runs
in this process, so it is not counted.
"""

import argparse
import json
import os
import sys
import tempfile
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))
from support.provider import Provider
from support.toy import AGENT, Toy, make_tasks, write_files

BARE = "import openai\n" + AGENT  # calls through http.client, so nearly all its cost is metaopt's
CALLING = """import sys, openai
def run(text):
    messages = [{"role": "user", "content": text}]
    reply = openai.OpenAI().chat.completions.create(model="default", messages=messages)
    return reply.choices[0].message.content
if __name__ == "__main__":
    print(run(sys.stdin.read()))
"""
COMMAND = {"entry": None, "command": "python agent.py"}


def cpu_seconds(url: str, source: str, agent: dict, val: int) -> tuple[float, int]:
    """Of metaopt and every process under it."""
    with tempfile.TemporaryDirectory() as root:
        toy = Toy.create(Path(root), url, make_tasks(1, val, 1), agent=agent, budget={"edits": 0})
        write_files(toy.root, {"agent/agent.py": source})
        before = os.times()
        output, errors = toy.start("run", "--json").communicate()
        after = os.times()
        assert output, errors
    return sum(after[2:4]) - sum(before[2:4]), json.loads(output)["spent"]["rollouts"]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rollouts", type=int, default=400)
    count = parser.parse_args().rollouts
    with Provider() as provider:
        for label, source, agent, rollouts in (
            ("entry, imports openai, bare call", BARE, {}, count),
            ("entry, calls through openai", CALLING, {}, count),
            ("command, a fresh interpreter", CALLING, COMMAND, count // 50),
        ):
            small, large = (cpu_seconds(provider.url, source, agent, n) for n in (1, 1 + rollouts))
            each = (large[0] - small[0]) / (large[1] - small[1])
            print(f"{label:36}{1000 * each:7.1f} ms", flush=True)


if __name__ == "__main__":
    main()
