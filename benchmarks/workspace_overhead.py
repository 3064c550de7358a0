"""The time that a workspace adds to a rollout, in a folder and in a container.

python benchmarks/workspace_overhead.py [--repeats 9]

Set-up and tear-down is a rollout in which nothing runs. A whole one also runs an agent and tests
that end at once. Images are built beforehand. Containers need podman and a static busybox.
"""

import argparse
import shutil
import sys
import tempfile
import time
from pathlib import Path
from statistics import median

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))
from support.workspaces import DOCKERFILE, busybox_image, open_bench, write_task

from metaopt.records import Assignment


def milliseconds(bench, order, repeats):
    times = []
    for _ in range(repeats + 1):  # The first also builds the image.
        started = time.perf_counter()
        bench.runner.run(bench.agent.run(bench.tree, ": > done", None, order))
        times.append(1000 * (time.perf_counter() - started))
    return median(times[1:])


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--repeats", type=int, default=9)
    repeats = parser.parse_args().repeats
    places = {"folder": {}}
    if shutil.which("podman") and busybox_image():
        places["container"] = {"environment/Dockerfile": DOCKERFILE}
    print("| Workspace | Files | Set-up and tear-down | Whole rollout |\n|---|---|---|---|")
    with tempfile.TemporaryDirectory() as root, open_bench(Path(root), {}) as bench:
        for place, definition in places.items():
            for size in (10, 10_000):
                files = {f"environment/{n // 50}/{n}.py": f"x = {n}\n" * 200 for n in range(size)}
                folder = write_task(Path(root, f"tasks/{place}{size}"), files=files | definition)
                workspace = bench.read(folder).workspace
                orders = Assignment(workspace, (), "nobody"), Assignment(workspace, {"tests"})
                bare, whole = (milliseconds(bench, order, repeats) for order in orders)
                print(f"| {place} | {size:,} | {bare:,.0f} ms | {whole:,.0f} ms |")


if __name__ == "__main__":
    main()
