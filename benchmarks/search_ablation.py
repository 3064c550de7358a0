"""What each mechanism of the pooled strategy's screen is worth, in the arena's simulated worlds.

    python benchmarks/search_ablation.py [--seeds 20] [--first-seed 0] [--only NAME ...]

For speed the screen runs alone, one rollout at a time, with no git, store or gate; the gate's
cost is deducted from the budget. Every row has half the budget and the same seeds.
"""

import argparse
import random
from contextlib import ExitStack
from pathlib import Path
from statistics import mean, stdev
from unittest.mock import patch

import numpy as np
from metaopt.search.pooled.ladder import outcome_of
from search_support import ARENA, Problem, load_worlds

from metaopt.search.pooled import effects, loop, pace, screen, triage
from metaopt.search.pooled.flips import Flips
from metaopt.search.pooled.screen import Screen


def at_random(flips, stakes, values=Flips.values):
    """As many rollouts as before, each for a random task and depth."""
    return np.random.default_rng(stakes.size).permutation(values(flips, stakes).T).T


def one_at_a_time(self, count, edit_price, discount, choose=Screen.worth_running):
    return choose(self, count, edit_price, loop.IDLE_DISCOUNT)


def forgetful(self, edits, drop=Screen.drop):
    with patch.object(screen, "TAINTED", 1e-9):
        drop(self, edits)


ABLATIONS = {
    "everything": [],
    "edits screened one at a time": [(triage, "WAVE", 1), (Screen, "worth_running", one_at_a_time)],
    "rollouts on random tasks": [(Flips, "values", at_random)],
    "evidence lost at each drop": [(Screen, "drop", forgetful)],
    "kinds of edit not learned": [(effects, "PRIOR_WEIGHT", 1e6)],
}


class Trial:
    """An edit is the lines that it adds, which is all that the arena's edits do."""

    def __init__(self, problem):
        self.problem, self.added = problem, {}
        gates = 2 if problem.repeatable else 3
        self.budget = problem.budget - gates * len(problem.val)
        self.screen = Screen(min(len(problem.train), self.budget // 4), problem.repeatable)
        self.rng = random.Random(problem.seed)

    def files(self, edits):
        return {"": "".join(self.added[edit] for edit in edits)}

    def kept(self):
        pairs = zip(self.screen.edits, self.screen.kept, strict=True)
        return self.files(edit for edit, kept in pairs if kept)

    def write(self, kept):
        problem = self.problem
        files = {**problem.baseline, **kept}
        for task in self.screen.targets(self.rng, 10):
            if not problem.rollout(files, problem.train[task]):
                break
        edited = problem.edit(files, [problem.train[task]])
        old, new = (set("".join(side.values()).splitlines(True)) for side in (files, edited))
        self.added[len(self.added)] = "".join(new - old)
        return len(self.added) - 1, task

    def run(self):
        problem, screen, price = self.problem, self.screen, self.problem.edit_cost
        last = pace.LAST_SHARE * problem.budget + pace.LAST_SWEEP * screen.tasks
        batch = max(4, int(loop.BATCH * screen.tasks))
        widest = max(min(triage.WAVE, self.budget // price // loop.FEWEST_WAVES), 1)
        while (left := self.budget - problem.spent) > 0:
            screen.fit()
            if hopeless := screen.hopeless(price, left > last):
                screen.drop(hopeless)
            discount = 1 if left > last else loop.IDLE_DISCOUNT
            probes = screen.worth_running(min(batch, left), price, discount)
            for depth, task in probes:
                passed = problem.rollout(self.files(screen.edits[:depth]), problem.train[task])
                screen.tell(screen.ask(task, depth), outcome_of(passed, 0))
            if left > last and len(probes) < loop.STARVED * batch:
                kept = self.kept()
                wave = range(min(widest, int(left - last) // (price + 1) + 1))
                for edit, task in [self.write(kept) for _ in wave]:
                    screen.add(edit, task)
            elif not probes:
                break
        screen.fit()
        return self.kept()


def rates(worlds, changes):
    with ExitStack() as stack:
        for change in changes:
            stack.enter_context(patch.object(*change))
        return [100 * w.true_rate(Trial(Problem(w, w.budget // 2)).run()) for w in worlds]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--worlds", type=Path, default=ARENA / "worlds.json")
    parser.add_argument("--seeds", type=int, default=20)
    parser.add_argument("--first-seed", type=int, default=0)
    parser.add_argument("--only", nargs="+", choices=ABLATIONS, default=list(ABLATIONS))
    args = parser.parse_args()
    worlds = load_worlds(range(args.first_seed, args.first_seed + args.seeds), args.worlds)
    print(f"{'':32}", *(f"{name:>8}" for name in worlds), "  change")
    whole = None
    for name in args.only:
        table = [rates(group, ABLATIONS[name]) for group in worlds.values()]
        whole = whole or table
        changes = np.subtract(table, whole).ravel().tolist()
        change = f"{mean(changes):+.1f} ± {stdev(changes) / len(changes) ** 0.5:.1f}"
        print(f"{name:32}", *(f"{mean(row):8.1f}" for row in table), f"  {change}", flush=True)


if __name__ == "__main__":
    main()
