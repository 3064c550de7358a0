"""With simulated judges: the calls that skipping saves, and the error rates of a ranking.

python benchmarks/coeval_panel.py

An answer has a quality, and each rating is that quality plus noise, rounded to a level.
"""

import asyncio
import json

import numpy as np

from metaopt.chat import Reply
from metaopt.coeval.ranking import compare
from metaopt.config import ModelConfig
from metaopt.fitness.judges.panel import Criterion, JudgeInput, Panel

CRITERIA = [Criterion(f"c{number}", "") for number in range(4)]
JUDGES, THRESHOLD = ["a", "b", "c"], 0.8
ANSWERS, CONTESTS = 500, 1000
rng = np.random.default_rng(0)


def ratings(quality):
    """Judges and criteria are the two last axes."""
    noise = rng.normal(0, 0.2, (*np.shape(quality), len(JUDGES), len(CRITERIA)))
    return np.round(2 * np.clip(np.asarray(quality)[..., None, None] + noise, 0, 1)) / 2


class Judges:
    def __init__(self, quality):
        self.ratings, self.calls = dict(zip(JUDGES, ratings(quality), strict=True)), 0

    def config(self, role):
        return ModelConfig(name=role)

    async def chat(self, role, messages, **fields):
        self.calls += 1
        levels = [["Low", "Medium", "High"][int(2 * rating)] for rating in self.ratings[role]]
        return Reply(json.dumps({f"c{n}": level for n, level in enumerate(levels)}), {}, False)


async def skipping(skill):
    passes = calls = changed = 0
    panel, material = Panel(JUDGES), JudgeInput("request", "answer", CRITERIA)
    for quality in rng.normal(skill, 0.25, ANSWERS):
        judges = Judges(quality)
        passed = (await panel.score(judges, material, THRESHOLD)).reaches(THRESHOLD)
        passes, calls = passes + passed, calls + judges.calls
        changed += passed != (await panel.score(judges, material)).reaches(THRESHOLD)
    saved = 1 - calls / ANSWERS / len(JUDGES)
    print(f"pass rate {passes / ANSWERS:.0%}: {saved:.0%} of calls saved, {changed} passes changed")


def ranking(students, items):
    truth = ratings(rng.normal(0.7, 0.25, 200_000)).mean()
    covered = parted = 0
    for _ in range(CONTESTS):
        quality = 0.7 + rng.normal(0, 0.15, items) + rng.normal(0, 0.2, (students, items))
        standings = compare(ratings(quality).mean((-1, -2)), np.arange(items))
        covered += standings[0]["score"]["low"] <= truth <= standings[0]["score"]["high"]
        parted += any(student["behind_leader"]["low"] > 0 for student in standings)
    print(
        f"{students} equal students, {items} items: a score's interval covers"
        f" {covered / CONTESTS:.1%}, and one is told from the leader in {parted / CONTESTS:.1%}"
    )


if __name__ == "__main__":
    for skill in (0.5, 0.8, 1.0):
        asyncio.run(skipping(skill))
    for students, items in ((2, 30), (6, 30), (6, 100)):
        ranking(students, items)
