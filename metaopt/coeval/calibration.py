"""Reliability weights for a search, found without labels before it begins."""

from __future__ import annotations

from collections.abc import Sequence
from random import Random

import numpy as np

from metaopt.chat import Models
from metaopt.coeval.measures import reliability_weights
from metaopt.coeval.ranking import bare_answer, judge_scores
from metaopt.coeval.settings import CoevalSettings
from metaopt.concurrency import map_limited
from metaopt.fitness.judges.asking import Scoped
from metaopt.fitness.judges.panel import Panel
from metaopt.records import Task, as_text

TASKS = 20


async def calibrate(
    settings: CoevalSettings,
    panel: Panel,
    train: Sequence[Task],
    student: str | None,
    models: Scoped,
    workers: int,
) -> dict[str, float]:
    """Agreement shows only where quality varies, so each answer is also judged in a damaged form.

    The answers are those of the `student` table, or else the references.
    """
    tasks = Random(0).sample(list(train), min(TASKS, len(train)))

    def scoped(task: Task, step: object) -> Models:
        return models(f"calibrate:{task.id}:{step}")

    async def answer(task: Task) -> str:
        if student is None:
            return as_text(task.expected or task.input)
        return await bare_answer(scoped(task, "answer"), student, settings, task)

    answers = await map_limited(answer, tasks, workers)
    damaged = [
        answers[index - 1] if index % 2 else text[: len(text) // 2]
        for index, text in enumerate(answers)
    ]

    async def judge(index: int) -> list[float]:
        task, text = tasks[index % len(tasks)], [*answers, *damaged][index]
        material = settings.judge_input(task, text)
        ratings = await panel.ratings(scoped(task, index), panel.judges, material, {})
        return judge_scores(panel, panel.judges, material.criteria, ratings)

    scores = np.array(await map_limited(judge, range(2 * len(tasks)), workers))
    return dict(zip(panel.judges, reliability_weights(scores).tolist(), strict=True))
