"""What Ray adds to a rollout, and how many rollouts a second one driver sustains.

python benchmarks/ray_dispatch.py [--rollouts 1000] [--workers 4]

It starts a cluster of two nodes in a network of its own. The head has the driver and no slot.
The agent does next to nothing, and is sandboxed, traced, graded and recorded as in a run.
The scripted provider has a process of its own. CPU is by process, so it holds on a busy machine;
times and rates need an idle one.
"""

import argparse
import asyncio
import multiprocessing
import os
import statistics
import sys
import tempfile
import time
from contextlib import suppress
from pathlib import Path

import psutil

from metaopt.config import BudgetConfig
from metaopt.run.engine import start_engine
from metaopt.run.project import load_project
from metaopt.run.runs import choose_run

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))
from sandbox.ray.nodes import in_own_network, is_isolated, running_cluster
from support import toy as toys
from support.provider import Provider

AGENT = toys.AGENT.replace("return ask(text)", "return [ask(PADDING + text) for _ in range(CALLS)]")
PROMPT_BYTES = 4000
COLUMNS = ("calls", "alone ms", "per s", "driver ms", "its loop ms", "all ms")


def cpu_seconds(provider: int) -> tuple[float, float, float]:
    """Of the driver, of the thread of its event loop, and of everything but the provider."""
    others = 0.0
    for process in psutil.Process().children(recursive=True):
        with suppress(psutil.NoSuchProcess):
            others += sum(process.cpu_times()[:4]) * (process.pid != provider)
    return time.process_time(), time.thread_time(), time.process_time() + others


async def measure(toy: toys.Toy, provider: int) -> list[float]:
    project = load_project(toy.file)
    tasks, workers = project.splits.val, project.config.search.workers
    with choose_run(project, True) as run:
        async with start_engine(project, run) as engine:
            evaluator, tree = await engine.evaluator(BudgetConfig()), run.baseline.tree
            await evaluator.evaluate(tree, "val", tasks[:workers], "start")
            await asyncio.sleep(3)  # until every slot is up
            await evaluator.evaluate(tree, "val", tasks[: 10 * workers], "warm")
            alone = [await evaluator.evaluate(tree, "val", [t], "alone") for t in tasks[:100]]
            before, started = cpu_seconds(provider), time.monotonic()
            rollouts = await evaluator.evaluate(tree, "val", tasks, "together")
            rate, after = len(tasks) / (time.monotonic() - started), cpu_seconds(provider)
    assert not any(rollout.crashed for rollout in rollouts)
    median = statistics.median(rollout.seconds for (rollout,) in alone)
    cpu = [1000 * (end - start) / len(tasks) for start, end in zip(before, after, strict=True)]
    return [1000 * median, rate, *cpu]


def table(label: str, search: dict, url: str, provider: int, folder: Path, count: int) -> None:
    for calls in (0, 1, 5):
        root, tasks = folder / f"{label}{calls}", toys.make_tasks(1, count, 1)
        toy = toys.Toy.create(root, url, tasks, search=search)
        source = f"CALLS, PADDING = {calls}, 'x' * {PROMPT_BYTES}\n{AGENT}"
        toys.write_files(root, {"agent/agent.py": source})
        figures = asyncio.run(measure(toy, provider))
        print(f"{label:8}{calls:12}", *(f"{n:11.1f}" for n in figures), flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rollouts", type=int, default=1000)
    parser.add_argument("--workers", type=int, default=4)
    options = parser.parse_args()
    if not is_isolated():
        os.execvp("unshare", in_own_network(sys.executable, *sys.argv))
    os.environ["TOY_KEY"] = toys.KEY
    provider = Provider()
    serving = multiprocessing.get_context("fork").Process(
        target=provider.serve_forever, daemon=True
    )
    serving.start()
    print(f"{'runner':8}", *(f"{name:>11}" for name in COLUMNS))
    with tempfile.TemporaryDirectory() as folder:
        shared = provider.url, serving.pid, Path(folder), options.rollouts
        table("local", {"workers": options.workers}, *shared)
        with running_cluster(Path(folder), head_cpus=0) as cluster:
            cluster.add_node("far", options.workers)
            table("ray", {"workers": options.workers, "ray": "auto"}, *shared)


if __name__ == "__main__":
    main()
