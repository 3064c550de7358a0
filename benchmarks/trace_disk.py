"""Measures the disk that a rollout takes, on real runs of an agent that makes several calls.

python benchmarks/trace_disk.py [CALLS ...]

The model is scripted. Prompts, tool results and replies are passages of Python's manual, so they
compress as prose does. Each call sends the whole conversation again, as a tool loop does.
"""

import json
import random
import sys
import tempfile
from pathlib import Path
from pydoc_data.topics import topics

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))
from support import toy as toys
from support.provider import Provider

MANUAL = "\n".join(dict.fromkeys(" ".join(text.split()) for text in topics.values()))
PROMPT, TOOL_RESULT, REPLY = 6000, 4000, 1000  # characters
LOOP = """
def run(text):
    messages = [{{"role": "system", "content": open("prompt.md").read() + open("rules.md").read()}}]
    messages.append({{"role": "user", "content": text}})
    manual, draw = open("manual.md").read(), random.Random(text)
    for _ in range({calls} - 1):
        messages.append({{"role": "assistant", "content": ask(text, messages=messages, user="a")}})
        start = draw.randrange(len(manual) - {size})
        messages.append({{"role": "user", "content": manual[start : start + {size}]}})
    return ask(text, messages=[*messages, {{"role": "user", "content": text}}])
"""


def model(request):
    start = random.Random(json.dumps(request["messages"])).randrange(len(MANUAL) - REPLY)
    return MANUAL[start : start + REPLY] if "user" in request else toys.model(request)


def on_disk(root):
    return sum(path.stat().st_size for path in root.glob("runs/*/run.db*"))


def measure(calls):
    with tempfile.TemporaryDirectory() as folder, Provider(model) as provider:
        root, tasks = Path(folder), toys.make_tasks(8, 40, 12)
        toy = toys.Toy.create(root, provider.url, tasks, budget={"edits": 2})
        agent = f"import random\n{toys.AGENT}{LOOP.format(calls=calls, size=TOOL_RESULT)}"
        files = {"agent.py": agent, "rules.md": MANUAL[:PROMPT], "manual.md": MANUAL}
        toys.write_files(root / "agent", files)
        report, before = toy.run(), on_disk(root)
        toy.cli("gc")
        assert report["accepted"], report
        rollouts = report["spent"]["rollouts"]
        print(
            f"{calls:5}{rollouts:10}{before / rollouts / 1e3:16.1f}{on_disk(root) / before:14.0%}"
        )


if __name__ == "__main__":
    print("calls  rollouts  kB per rollout  left by `gc`")
    for calls in map(int, sys.argv[1:] or (1, 5, 10)):
        measure(calls)
