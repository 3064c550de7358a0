"""Peak memory and CPU time of `metaopt data generate`, by the size of the corpus.

    python benchmarks/autodata_memory.py [DOCUMENTS ...]

The models are scripted, and the agent makes one draft and asks for one trial, so the figures are
metaopt's own overhead. Each document is about 6 kB.
"""

import json
import random
import sys
import tempfile
import time
from collections import deque
from contextlib import suppress
from pathlib import Path

import psutil

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))

from autodata import world
from support.provider import Provider
from support.toy import Toy, write_files


def measure(root: Path, url: str, documents: int) -> str:
    write_files(root, {"agent/agent.py": world.SMALL_AGENT})
    rng = random.Random(0)
    with (root / "corpus.jsonl").open("w") as corpus:
        for number in range(documents):
            text = f"topic{number} {rng.randbytes(2700).hex(' ', 4)}"
            print(json.dumps({"text": text}), file=corpus)
    free = {"price": {"input": 0, "output": 0}}
    project = Toy(root, {}).configure(
        agent={"repo": "agent", "entry": "agent:run"},
        fitness={"kind": "autodata", "mode": "verifiable", "weak_samples": 1, "strong_samples": 1},
        models={role: table | free for role, table in world.model_tables(url).items()},
    )
    job = project.start("data", "generate", "corpus.jsonl", "--json", stderr=None)
    process, peak, seconds = psutil.Process(job.pid), 0, 0.0
    while job.poll() is None:
        with suppress(psutil.NoSuchProcess):
            peak, seconds = max(peak, process.memory_info().rss), sum(process.cpu_times()[:2])
        time.sleep(0.05)
    written = json.load(job.stdout)["methods"]["agentic"]["written"]
    return f"{documents:>9,} {written:>8,} {peak / 2**20:>8.0f} {seconds:>6.1f}"


if __name__ == "__main__":
    print("documents examples peak MiB  CPU s")
    with Provider(world.script()) as provider:
        provider.requests = deque(maxlen=0)
        for size in map(int, sys.argv[1:] or (100, 1000, 10_000)):
            with tempfile.TemporaryDirectory() as folder:
                print(measure(Path(folder), provider.url, size), flush=True)
