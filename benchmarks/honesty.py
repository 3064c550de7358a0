"""Whole runs on a simulated agent whose true pass rate is known, through simulated bad nights.

python benchmarks/honesty.py [--runs 200] [--calm] [--test-tasks 25] [--strategy pooled]

With no true effect, it counts false `improved` verdicts. Such edits still help on train and val, as
an overfitted one does, so that nearly every run opens the test split. With a large effect, it
counts `worse` verdicts, and the intervals that hold the true gain of the chosen candidate.
"""

import argparse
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

import metaopt
from metaopt.errors import ProviderError
from metaopt.evaluation import outages

START, EFFECT, CEILING = 0.4, 0.25, 0.9
TASKS, ROLLOUTS = 25, 400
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

    def spoil(self, text: str, answer: bool | str, rng: random.Random) -> bool | str:
        number = int(text.split()[1])
        hit = {"crashes": True, "some tasks crash": number % 2, "one task crashes": number == 3}
        if hit.get(self.kind):
            raise ConnectionError("the tool is down")
        spoiled = {"empty": "", "wrong": False, "worse": answer and rng.random() < 0.5}
        return spoiled.get(self.kind, answer)


class Night:
    """A few disturbances at random moments of the run, and one at a random moment of the test."""

    current: "Night"  # An agent that closed over it would seem changed, and its run would be stale.

    def __init__(self, rng: random.Random, args: argparse.Namespace) -> None:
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

    def answer(self, text: str, passes: bool) -> bool | str:
        self.rollouts.update(["any", text.split()[0]])
        begun = self._begun()
        answer: bool | str = passes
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
    truth: float
    stops: int


def play(seed: int, effect: float, args: argparse.Namespace) -> Played:
    """Half of the edits add EFFECT to the pass rate on train and val, and `effect` on test."""
    rng = random.Random(f"{effect} {seed}")
    Night.current = Night(random.Random(f"night {effect} {seed}"), args)

    def chance(files, gain):
        return min(START + gain * sum(text == "helps" for text in files.values()), CEILING)

    def agent(files, text):
        gain = effect if text.startswith("test") else EFFECT
        return Night.current.answer(text, rng.random() < chance(files, gain))

    def editor(files, brief):
        return {**files, f"edit{brief.attempt.id}": rng.choice(["helps", "idles"])}

    # Half of the runs wait outages out. The others stop at once, and are continued.
    search = {"strategy": args.strategy, "workers": 1, "seed": seed}
    search["patience"] = 1e-9 if seed % 2 else 600.0
    with tempfile.TemporaryDirectory() as directory:
        for stops in range(MOST_STOPS):
            with suppress(ProviderError):
                result = metaopt.optimize(
                    agent=agent,
                    fitness=lambda task, answer: answer == "true",
                    editor=editor,
                    files={"prompt": "draft"},
                    train=[f"train {n}" for n in range(TASKS)],
                    val=[f"val {n}" for n in range(TASKS)],
                    test=[f"test {n}" for n in range(args.test_tasks)],
                    search=search,
                    budget={"rollouts": ROLLOUTS},
                    directory=directory,
                )
                return Played(result.report, chance(result.files, effect) - START, stops)
            Night.current.wait()
    raise RuntimeError(f"seed {seed} was still stopping after {MOST_STOPS} tries")


def show(title: str, runs: list[Played]) -> Counter[str]:
    tested = [run for run in runs if run.report["best"]["id"] != run.report["baseline"]["id"]]
    verdicts = Counter(run.report["verdict"] for run in runs)
    gains = [(run.report["gain"], run.truth) for run in tested if run.report["gain"]]
    covered = fmean(gain["low"] <= truth <= gain["high"] for gain, truth in gains)
    print(f"{title}: {', '.join(f'{n} {verdict}' for verdict, n in verdicts.most_common())}")
    print(f"  {len(tested)} chose a mutant, of {100 * fmean(r.truth for r in tested):+.0f} points;")
    print(f"  {covered:.1%} of their intervals hold the gain that they have on a calm night;")
    print(f"  {sum(run.stops > 0 for run in runs)} stopped for an outage, and were continued")
    sys.stdout.flush()
    return verdicts


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=200)
    parser.add_argument("--calm", action="store_true", help="no disturbances")
    parser.add_argument("--test-tasks", type=int, default=25)
    parser.add_argument("--strategy", default="pooled")
    args = parser.parse_args()
    logging.disable()
    outages.LONGEST_PAUSE = 0  # A simulated outage is counted in rollouts, and not in seconds.

    idle = show("no effect", [play(seed, 0, args) for seed in range(args.runs)])
    real = show("large effect", [play(seed, EFFECT, args) for seed in range(args.runs)])
    return int(idle["improved"] > 0.05 * args.runs or real["worse"] > 0)


if __name__ == "__main__":
    sys.exit(main())
