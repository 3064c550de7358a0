"""Wall time against GEPA with parallel proposals, at equal slots and latency. Needs `gepa`.

    python benchmarks/search_race.py [--seeds 5] [--slots 64]

GEPA runs each setting on the full budget. metaopt gets half the time of the setting that ends
highest. Waits are skipped and added to a simulated clock. metaopt's CPU time is added to it too;
GEPA's is not.
"""

import argparse
import asyncio
import heapq
import os
import random
import selectors
import time
from contextlib import contextmanager
from statistics import mean
from tempfile import TemporaryDirectory
from types import SimpleNamespace
from unittest.mock import patch

from search_support import Problem, latency, load_worlds

from metaopt import optimize

SETTINGS = [(n, parents) for n in (8, 16, 32) for parents in ("pareto", "current_best")]


def race_gepa(world, slots, proposals, parents):
    """Its true pass rate and its time."""
    import gepa
    from gepa.proposer.reflective_mutation.reflection_lm import ReflectionProposal
    from gepa.strategies.proposal_sampling import IndependentSampling
    from peers import GepaAdapter

    problem, rng, waits = Problem(world, world.budget), random.Random(world.seed), []

    def in_parallel(calls):
        ends = [0.0] * slots
        for _ in range(calls):
            heapq.heapreplace(ends, ends[0] + latency(rng))
        waits.append(max(ends))

    class Adapter(GepaAdapter):
        propose_new_texts = None  # GEPA would call it for one proposal at a time

        def evaluate(self, batch, candidate, capture_traces=False):
            return self.batch_evaluate([(candidate, batch)])[0]

        def batch_evaluate(self, items):
            before = problem.spent
            results = [GepaAdapter.evaluate(self, batch, files, True) for files, batch in items]
            in_parallel(round(problem.spent - before))
            return results

        def reflect_many(self, jobs):
            in_parallel(len(jobs))
            edits = [GepaAdapter.propose_new_texts(self, *job) for job in jobs]
            return [(ReflectionProposal(edit), self) for edit in edits]

        def reflect(self, *job):
            return self.reflect_many([job])[0]

    adapter = Adapter(problem)
    result = gepa.optimize(
        problem.baseline,
        problem.train,
        problem.val,
        adapter=adapter,
        reflection_strategy=adapter,
        sampling_strategy=IndependentSampling(proposals),
        candidate_selection_strategy=parents,
        module_selector="all",
        stop_callbacks=lambda _: problem.spent >= problem.budget,
        logger=SimpleNamespace(log=lambda _: None),
        track_best_outputs=False,
        seed=problem.seed,
    )
    return 100 * world.true_rate(result.best_candidate), sum(waits)


@contextmanager
def skipping_waits():
    """Time is the CPU time so far, plus every wait that the event loop would have made."""
    skipped, select = 0.0, selectors.DefaultSelector.select

    def skip(self, timeout=None):
        nonlocal skipped
        ready = select(self, None if timeout is None else 0)
        skipped += 0 if ready else timeout or 0
        return ready

    def now():
        return skipped + time.process_time() + sum(os.times()[2:4])

    with patch.object(selectors.DefaultSelector, "select", skip), patch("time.monotonic", now):
        yield


def race_metaopt(world, slots, budget):
    """Its true pass rate, its time, and the share of slots that were busy."""
    problem, rng, waits = Problem(world, world.budget), random.Random(world.seed), []
    provider = asyncio.Semaphore(slots)

    async def call(answer, *args):
        async with provider:
            waits.append(latency(rng))
            await asyncio.sleep(waits[-1])
        return answer(*args)

    async def fitness(task, answer):
        return answer == "True"

    async def agent(files, task):
        # Any other answer than text is read in a thread, which the simulated clock would outrun.
        return str(await call(problem.rollout, files, task))

    async def editor(files, brief):
        return await call(problem.edit, files, [failure.task.input for failure in brief.failures])

    with TemporaryDirectory() as directory, skipping_waits():
        started = time.monotonic()
        result = optimize(
            files=problem.baseline,
            agent=agent,
            fitness=fitness,
            editor=editor,
            train=problem.train,
            val=problem.val,
            repeatable=problem.repeatable,
            rollout_cost=1,
            edit_cost=problem.edit_cost,
            budget=budget,
            search={"workers": slots, "seed": problem.seed},
            directory=directory,
        )
        took = time.monotonic() - started
    return 100 * world.true_rate(result.files), took, sum(waits) / slots / took


def averaged(results):
    return [mean(column) for column in zip(*results, strict=True)]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, default=5)
    parser.add_argument("--first-seed", type=int, default=0)
    parser.add_argument("--slots", type=int, default=64)
    args = parser.parse_args()
    for name, worlds in load_worlds(range(args.first_seed, args.first_seed + args.seeds)).items():
        print(name)
        results = []
        for setting in SETTINGS:
            rate, took = averaged(race_gepa(world, args.slots, *setting) for world in worlds)
            print(f"  {'gepa, {} proposals, {}'.format(*setting):36}{rate:5.1f} in {took:4.0f} s")
            results.append((rate, took))
        allowed = {"dollars": worlds[0].budget, "hours": max(results)[1] / 2 / 3600}
        rate, took, busy = averaged(race_metaopt(world, args.slots, allowed) for world in worlds)
        print(f"  {'metaopt':36}{rate:5.1f} in {took:4.0f} s, {busy:.0%} busy", flush=True)


if __name__ == "__main__":
    main()
