"""metaopt's own CPU time and memory over one long run, with a free agent and editor.

    python benchmarks/search_overhead.py [--edits 10000]

An iteration is one edit with its share of screening, git and the store. CPU time includes git's.
"""

import argparse
import os
import random
import resource
from tempfile import TemporaryDirectory

from search_support import load_worlds

from metaopt import optimize
from metaopt.search.pooled import stopping

ROLLOUTS_PER_EDIT = 25  # enough that the edits run out first


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--edits", type=int, default=10_000)
    edits = parser.parse_args().edits
    (world,) = load_worlds([0])["agentic"]
    stopping.TRIES_PER_FAILURE = edits  # The search would give up long before the end.
    luck = random.Random(0)
    written, rolled_out, last = 0, 0, None

    # The arena's Problem would remember every rollout, and its memory would count as metaopt's.
    def agent(files, task):
        nonlocal rolled_out
        rolled_out += 1
        return world.rollout(files, task, luck)

    def editor(files, brief):
        nonlocal written, last
        written += 1
        if written in (1, 100, 300) or written % 1000 == 0:
            now = written, sum(os.times()[:4]), rolled_out
            if last:
                count, cpu, rollouts = (new - old for new, old in zip(now, last, strict=True))
                peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024
                each = f"{1000 * cpu / count:5.1f} ms and {rollouts / count:4.1f} rollouts each"
                print(f"edits {last[0]:5} to {written:5}: {each}, peak {peak:.0f} MB", flush=True)
            last = now
        return world.edit(files, [failure.task.input for failure in brief.failures], luck)

    with TemporaryDirectory() as directory:
        report = optimize(
            files=world.baseline(),
            agent=agent,
            fitness=lambda task, answer: answer == "true",
            editor=editor,
            train=[f"train{n}" for n in range(world.train)],
            val=[f"val{n}" for n in range(world.val)],
            budget={"edits": edits, "rollouts": ROLLOUTS_PER_EDIT * edits},
            search={"workers": 1},
            directory=directory,
        ).report
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024
    print(f"{report['spent']['edits']} edits, {report['accepted']} accepted, peak {peak:.0f} MB")


if __name__ == "__main__":
    main()
