"""Whole runs on simulated agents whose true gain is known, through simulated bad nights.

python benchmarks/honesty.py [WORLD...] [--runs 200] [--calm] [--test-tasks 25] [--strategy pooled]

The worlds, one or two for each objective, are in honesty_worlds.py. With no true effect, it counts
false `improved` verdicts. With a large effect, it counts `worse` verdicts too, and the intervals
that hold the true gain of the chosen candidate.
"""

import argparse
import json
import logging
import math
import random
import sys
import tempfile
from collections import Counter
from contextlib import suppress
from dataclasses import dataclass
from statistics import fmean
from typing import NamedTuple

from honesty_worlds import WORLDS, PassRate

import metaopt
from metaopt.errors import InputError, ProviderError
from metaopt.evaluation import outages

TASKS, ROLLOUTS = 25, 350  # the latter for all but the final test
CHECKS = 150  # more rollouts, for must-pass tasks
KINDS = ("crashes", "empty", "wrong", "some tasks crash", "one task crashes", "worse")
MOST_DISTURBANCES, LONGEST = 3, 80  # in the search; rollouts
LASTING = 0.3  # the chance that a provider stays worse
MOST_STOPS = 20


@dataclass
class Disturbance:
    kind: str
    clock: str  # it starts at the `start`th rollout of "any" split, or of "test"
    start: int
    left: float  # rollouts

    def spoil(self, text: str, answer: float | str, rng: random.Random) -> float | str:
        number = int(text.split()[1])
        hit = {"crashes": True, "some tasks crash": number % 2, "one task crashes": number == 3}
        if hit.get(self.kind):
            raise ConnectionError("the tool is down")
        spoiled = {"empty": "", "wrong": False, "worse": answer and rng.random() < 0.5 and answer}
        return spoiled.get(self.kind, answer)


class Night:
    """A few disturbances at random moments of the run, and one at a random moment of the test."""

    current: "Night"  # An agent that closed over it would seem changed, and its run would be stale.

    def __init__(self, world: PassRate, rng: random.Random, args: argparse.Namespace) -> None:
        self.world = world
        self.rollouts: Counter[str] = Counter()
        self._rng = rng
        spans = [("any", ROLLOUTS)] * rng.randint(1, MOST_DISTURBANCES)
        spans.append(("test", 2 * args.test_tasks))
        self._disturbances = [] if args.calm else [self._draw(*span) for span in spans]

    def _draw(self, clock: str, span: int) -> Disturbance:
        kind, length = self._rng.choice(KINDS), float(self._rng.randint(2, LONGEST))
        if kind == "one task crashes" or (kind == "worse" and self._rng.random() < LASTING):
            length = math.inf
        # An agent that is broken from its first rollout is refused, which is another promise.
        return Disturbance(kind, clock, self._rng.randint(2, span), length)

    def answer(self, text: str, quality: float) -> float | str:
        self.rollouts.update(["any", text.split()[0]])
        begun = self._begun()
        answer: float | str = quality
        for disturbance in begun:
            disturbance.left -= 1
        for disturbance in begun:
            answer = disturbance.spoil(text, answer, self._rng)
        return answer

    def wait(self) -> None:
        """The time between a stop and the next start, in which all that can pass does."""
        for disturbance in self._begun():
            if disturbance.left < math.inf:
                disturbance.left = 0

    def _begun(self) -> list[Disturbance]:
        return [d for d in self._disturbances if self.rollouts[d.clock] >= d.start and d.left > 0]


class Played(NamedTuple):
    report: dict
    truth: float | None  # the gain in quality
    is_better: bool
    stops: int


def agent(files, text):
    night, world = Night.current, Night.current.world
    return world.answer(files, text, night.answer(text, world.quality(files, text)))


def editor(files, brief):
    return {**files, f"edit{brief.attempt.id}": Night.current.world.edit()}


def play(name: str, seed: int, is_real: bool, args: argparse.Namespace) -> Played:
    world = WORLDS[name](seed, is_real, random.Random(f"{is_real} {seed}"))
    Night.current = Night(world, random.Random(f"night {is_real} {seed}"), args)
    sizes = {"train": TASKS, "val": TASKS, "test": args.test_tasks}
    splits = {split: [world.row(split, n) for n in range(size)] for split, size in sizes.items()}
    budget = {"rollouts": ROLLOUTS + CHECKS * (name == "must_pass") + 2 * args.test_tasks}
    budget = {"edits": args.edits} if args.edits else budget
    # Half of the runs wait outages out. The others stop at once, and are continued.
    search = {"strategy": args.strategy, "workers": 1, "seed": seed}
    search["patience"] = 1e-9 if seed % 2 else 600.0
    with tempfile.TemporaryDirectory() as directory:
        for stops in range(MOST_STOPS):
            with suppress(ProviderError, InputError):  # An outage can make a baseline look useless.
                result = metaopt.optimize(
                    agent=agent,
                    fitness=lambda task, answer: json.loads(answer or "0"),
                    editor=editor,
                    files={"prompt": "draft"},
                    **splits,
                    objective=world.objective,
                    search=search,
                    budget=budget,
                    directory=directory,
                )
                files = result.files
                return Played(result.report, world.gain(files), world.is_better(files), stops)
            Night.current.wait()
    raise RuntimeError(f"seed {seed} was still stopping after {MOST_STOPS} tries")


def show(title: str, runs: list[Played]) -> Counter[str]:
    tested = [run for run in runs if run.report["gain"]]
    verdicts = Counter(run.report["verdict"] for run in runs)
    print(f"{title}: {', '.join(f'{n} {verdict}' for verdict, n in verdicts.most_common())}")
    verdicts["false"] = sum(r.report["verdict"] == "improved" and not r.is_better for r in runs)
    print(f"  {verdicts['false']} of {len(runs)} claimed a false gain;")
    print(f"  {len(tested)} tested a mutant, and {sum(r.is_better for r in tested)} a better one;")
    if gains := [(run.report["gain"], run.truth) for run in tested if run.truth is not None]:
        covered = fmean(gain["low"] <= truth <= gain["high"] for gain, truth in gains)
        print(f"  {covered:.1%} of their intervals hold the gain that they have on a calm night;")
    print(f"  {sum(run.report['trials'] > 1 for run in runs)} repeated the test;")
    print(f"  {sum(run.stops > 0 for run in runs)} stopped for an outage, and were continued")
    sys.stdout.flush()
    return verdicts


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("worlds", nargs="*", help=", ".join(WORLDS))
    parser.add_argument("--runs", type=int, default=200)
    parser.add_argument("--real-runs", type=int, help="with a large effect; default: --runs")
    parser.add_argument("--calm", action="store_true", help="no disturbances")
    parser.add_argument("--test-tasks", type=int, default=25)
    parser.add_argument("--edits", type=int, help="the budget, which then allows repeated trials")
    parser.add_argument("--strategy", default="pooled")
    args = parser.parse_args()
    logging.disable()
    outages.LONGEST_PAUSE = 0  # A simulated outage is counted in rollouts, and not in seconds.

    is_honest, real_runs = True, args.runs if args.real_runs is None else args.real_runs
    for name in args.worlds or WORLDS:
        idle = show(f"{name}, no effect", [play(name, n, False, args) for n in range(args.runs)])
        real = show(f"{name}, large effect", [play(name, n, True, args) for n in range(real_runs)])
        is_honest &= idle["false"] <= 0.05 * args.runs and real["false"] <= 0.05 * real_runs
        is_honest &= not real["worse"]
    return int(not is_honest)


if __name__ == "__main__":
    sys.exit(main())
