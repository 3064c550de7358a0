"""Whole runs on a simulated agent whose true pass rate is known.

python benchmarks/honesty.py [--runs 200] [--test-tasks 25] [--strategy pooled]

With no effect, it counts false `improved` verdicts. With a known effect, it counts the
intervals that hold the true gain of whichever candidate was chosen.
"""

import argparse
import logging
import random
import sys
import tempfile
from statistics import fmean

import metaopt

START, CEILING = 0.4, 0.9


def play(seed: int, effect: float, args: argparse.Namespace) -> tuple[dict, float]:
    """The report, and the true gain. Half of the edits add `effect` to the chance of a pass."""
    rng = random.Random(f"{effect} {seed}")

    def chance(files):
        return min(START + effect * sum(text == "helps" for text in files.values()), CEILING)

    def editor(files, brief):
        return {**files, f"edit{brief.attempt.id}": rng.choice(["helps", "idles"])}

    with tempfile.TemporaryDirectory() as directory:
        result = metaopt.optimize(
            agent=lambda files, text: rng.random() < chance(files),
            fitness=lambda task, answer: answer == "true",
            editor=editor,
            files={"prompt": "draft"},
            train=[f"train {n}" for n in range(25)],
            val=[f"val {n}" for n in range(25)],
            test=[f"test {n}" for n in range(args.test_tasks)],
            search={"strategy": args.strategy, "workers": 1, "seed": seed},
            budget={"rollouts": 500},
            directory=directory,
        )
    return result.report, chance(result.files) - START


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=200)
    parser.add_argument("--test-tasks", type=int, default=25)
    parser.add_argument("--strategy", default="pooled")
    args = parser.parse_args()
    logging.disable()

    idle = [play(seed, 0.0, args)[0] for seed in range(args.runs)]
    false = fmean(report["verdict"] == "improved" for report in idle)
    on_val = fmean(report["best"]["val"] - report["baseline"]["val"] for report in idle)
    chosen = sum(report["accepted"] > 0 for report in idle)
    print(f"no effect: {false:.1%} say improved; {chosen} runs accepted a mutant;")
    print(f"  the val scores alone would claim {100 * on_val:+.1f} points on average", flush=True)

    real = [play(seed, 0.15, args) for seed in range(args.runs)]
    covered = fmean(r["gain"]["low"] <= truth <= r["gain"]["high"] for r, truth in real)
    print(f"known effect: {covered:.1%} of intervals hold the true gain,")
    print(f"  which averages {100 * fmean(truth for _, truth in real):+.1f} points")
    return int(false > 0.05 or covered < 0.93)


if __name__ == "__main__":
    sys.exit(main())
