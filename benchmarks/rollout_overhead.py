"""CPU per rollout for an agent that imports openai and makes one call, sandboxed and traced.

python benchmarks/rollout_overhead.py [--rollouts 400] [--isolation full]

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
NOT_PRELOADED = "import logging\nlogging.basicConfig()\n" + CALLING
FEWEST = 4  # rollouts; one for each worker, which may have to copy the repo first
COMMAND = {"entry": None, "command": "python agent.py"}
LARGE_REPO = {f"data/{n // 10}/{n}.txt": str(n) for n in range(10_000)}


def cpu_seconds(url: str, files: dict, tables: dict, val: int) -> tuple[float, int]:
    """Of metaopt and every process under it."""
    with tempfile.TemporaryDirectory() as root:
        toy = Toy.create(Path(root), url, make_tasks(1, val, 1), budget={"edits": 0}, **tables)
        write_files(toy.root / "agent", files)
        before = os.times()
        output, errors = toy.start("run", "--json").communicate()
        after = os.times()
        assert output, errors
    return sum(after[2:4]) - sum(before[2:4]), json.loads(output)["spent"]["rollouts"]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rollouts", type=int, default=400)
    parser.add_argument("--isolation", default="full", choices=["full", "files", "off"])
    options = parser.parse_args()
    count, sandbox = options.rollouts, {"isolation": options.isolation}
    with Provider() as provider:
        for label, files, agent, rollouts in (
            ("entry, bare call", {"agent.py": BARE}, {}, count),
            ("entry, bare call, 10,000 files", {"agent.py": BARE, **LARGE_REPO}, {}, 2 * count),
            ("entry, calls through openai", {"agent.py": CALLING}, {}, count),
            ("entry, not preloaded", {"agent.py": NOT_PRELOADED}, {}, count // 50),
            ("command", {"agent.py": CALLING}, COMMAND, count // 50),
        ):
            tables = {"agent": agent, "sandbox": sandbox}
            sizes = (FEWEST, FEWEST + rollouts)
            small, large = (cpu_seconds(provider.url, files, tables, n) for n in sizes)
            each = (large[0] - small[0]) / (large[1] - small[1])
            print(f"{label:36}{1000 * each:7.1f} ms", flush=True)


if __name__ == "__main__":
    main()
