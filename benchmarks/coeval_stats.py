"""Times `metaopt coeval stats` on simulated tables of 50,000 rows, in CPU seconds.

python benchmarks/coeval_stats.py
"""

import csv
import resource
import subprocess
import sys
import tempfile
import time
from itertools import product
from pathlib import Path
from random import Random

from metaopt.coeval.diagnostics import diagnose
from metaopt.coeval.table import read_table

MODELS = ["gpt", "claude", "gemini", "qwen", "llama"]
# items, students, judges, criteria
SHAPES = [(5, 5, 4, 5), (500, 5, 4, 5), (12_500, 1, 4, 1), (500, 5, 10, 2), (250, 5, 40, 1)]
REPEATS = 3


def write_table(path, items, students, judges, criteria):
    rng = Random(0)
    with path.open("w", newline="") as file:
        table = csv.writer(file)
        table.writerow(["item", "student", "judge", "criterion", "score", "length", "truth"])
        for item, student in product(range(items), MODELS[:students]):
            quality, length = rng.random(), rng.randrange(20, 900)
            for judge, criterion in product(range(judges), range(criteria)):
                score = round(2 * min(max(rng.gauss(quality, 0.3), 0), 1)) / 2
                name = f"{MODELS[judge % len(MODELS)]}-{judge}"
                table.writerow([item, student, name, criterion, score, length, round(quality)])


def command_seconds(path):
    before = resource.getrusage(resource.RUSAGE_CHILDREN)
    command = [sys.executable, "-m", "metaopt", "coeval", "stats", path, "--json"]
    subprocess.run(command, check=True, stdout=subprocess.DEVNULL)
    after = resource.getrusage(resource.RUSAGE_CHILDREN)
    return after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime


def python_seconds(path):
    started = time.process_time()
    diagnose(read_table(path))
    return time.process_time() - started


if __name__ == "__main__":
    print("items students judges criteria  command  Python")
    with tempfile.TemporaryDirectory() as folder:
        for shape in SHAPES:
            write_table(path := Path(folder, "scores.csv"), *shape)
            best = [min(f(path) for _ in range(REPEATS)) for f in (command_seconds, python_seconds)]
            print("{:>5} {:>8} {:>6} {:>8} {:>8.2f} {:>7.2f}".format(*shape, *best), flush=True)
