"""Ranks students on the same items, each judged by the judges that are not of its family."""

from __future__ import annotations

import logging
import math
from collections.abc import Awaitable, Callable, Mapping, Sequence
from dataclasses import dataclass
from itertools import product
from typing import Any, NamedTuple

import numpy as np

from metaopt.chat import Models
from metaopt.coeval import measures
from metaopt.coeval.families import family_of
from metaopt.coeval.measures import Floats, interval
from metaopt.coeval.settings import SAME_FAMILY_FIX, CoevalSettings
from metaopt.concurrency import map_limited
from metaopt.config import ModelConfig
from metaopt.errors import InputError, RequestRejected, UnusableReplies
from metaopt.fitness.judges.asking import Scoped, ask_freely
from metaopt.fitness.judges.panel import Criterion, Forfeit, Panel, Rating
from metaopt.records import Task, as_text

log = logging.getLogger(__name__)

LOCAL_TOKENS = 256
FEW_ITEMS = 30
LEAST_WEIGHT = 1e-6  # so that a student whose judges all weigh nothing still has their mean


class Response(NamedTuple):
    text: str  # empty when the student gave no answer, which scores 0
    dollars: float


@dataclass(frozen=True)
class Student:
    name: str
    family: str
    panel: Panel
    respond: Callable[[Task], Awaitable[Response]]


async def bare_answer(models: Models, role: str, settings: CoevalSettings, task: Task) -> str:
    """A model's answer with the description as its only instruction."""
    said = {"system": settings.describe(task), "user": as_text(task.input)}
    messages = [{"role": speaker, "content": text} for speaker, text in said.items() if text]
    try:
        return (await ask_freely(models, role, messages, LOCAL_TOKENS)).text
    except RequestRejected as error:
        log.warning("models.%s gave no answer to task %s: %s", role, task.id, error)
        return ""


def judge_scores(
    panel: Panel, judges: Sequence[str], criteria: Sequence[Criterion], ratings: Sequence[Rating]
) -> list[float]:
    scores = panel.by_judge(criteria, ratings)
    return [scores.get(judge, math.nan) for judge in judges]


def require_linked(panels: Sequence[Panel]) -> None:
    """Refuse students that share no judge, even through others: a gap may be the judges' own."""
    judges = sorted({judge for panel in panels for judge in panel.judges})
    shape = [[0.0 if judge in panel.judges else math.nan for judge in judges] for panel in panels]
    if not measures.leniency(np.array(shape))[1]:
        raise InputError(
            "fitness.judges: once each student's own family is left out, the students have no"
            f" judge in common, so their scores cannot be compared. {SAME_FAMILY_FIX}"
        )


@dataclass(frozen=True)
class Ranking:
    settings: CoevalSettings
    tables: Mapping[str, ModelConfig]
    students: Sequence[Student]
    tasks: Sequence[Task]

    async def run(self, models: Scoped, workers: int) -> tuple[dict[str, Any], list[Any]]:
        """The standings, and the table of every judge's scores."""
        missing: dict[str, str] = {}

        async def score(entry: tuple[Student, Task]) -> tuple[Response, list[Rating]]:
            student, task = entry
            if task is self.tasks[0]:
                log.info("Scoring %s on %d items.", student.name, len(self.tasks))
            response, panel = await student.respond(task), student.panel
            judges = panel.judges if response.text.strip() else []
            judging = models(_judging_scope(student, task))
            material = self.settings.judge_input(task, response.text)
            return response, await panel.ratings(judging, judges, material, missing)

        entries = list(product(self.students, self.tasks))
        responses, ratings = zip(*await map_limited(score, entries, workers), strict=True)
        for judge, fault in missing.items():
            log.warning("models.%s left some answers unscored: %s", judge, fault)
        rows = [
            self._row(student, task, response, rating)
            for (student, task), response, given in zip(entries, responses, ratings, strict=True)
            for rating in given
            if not isinstance(rating, Forfeit)
        ]
        scores = [
            judge_scores(student.panel, self.settings.judges, self.settings.criteria(task), given)
            for (student, task), given in zip(entries, ratings, strict=True)
        ]
        forfeits = [
            [
                any(isinstance(m, Forfeit) and m.judge == j for m in given)
                for j in self.settings.judges
            ]
            for given in ratings
        ]
        return self._standings(np.array(scores), np.array(forfeits), responses), rows

    def _row(
        self, student: Student, task: Task, response: Response, rating: Rating
    ) -> dict[str, Any]:
        return {
            "item": task.id,
            "student": student.name,
            "judge": rating.judge,
            "criterion": rating.criterion,
            "score": rating.score,
            "length": len(response.text.split()),
            "student_family": student.family,
            "judge_family": family_of(self.tables[rating.judge]),
            "reason": rating.reason,
        }

    def _standings(
        self, by_judge: Floats, forfeits: Any, responses: Sequence[Response]
    ) -> dict[str, Any]:
        shape, judges = (len(self.students), len(self.tasks)), self.settings.judges
        weights = np.full(len(judges), 1 / len(judges))
        opinions = np.where(forfeits, np.nan, by_judge)  # A forfeit says nothing of the judge.
        if self.settings.weighting == "reliability":
            weights = measures.reliability_weights(opinions)
        offsets, linked = measures.leniency(opinions)
        counted = np.maximum(weights, LEAST_WEIGHT)
        scores = measures.mean(by_judge - offsets, counted).reshape(shape)
        silent = np.reshape([not response.text.strip() for response in responses], shape)
        # Before lenient judges, Low comes to less than 0, and silence must not beat it.
        lows = [[0 if j in s.panel.judges else math.nan for j in judges] for s in self.students]
        least = measures.mean(np.array(lows) - offsets, counted).clip(max=0)
        scores = np.where(silent, least[:, None], scores)
        shared = ~np.isnan(scores).any(0)
        if not (shared.any() and linked):
            raise UnusableReplies(
                "The judges scored too few answers to compare the students. Try again, or use"
                " other judges.",
                scopes=[_judging_scope(*entry) for entry in product(self.students, self.tasks)],
            )
        if shared.sum() < FEW_ITEMS:
            log.warning("With under %d items, the intervals are too narrow to trust.", FEW_ITEMS)
        groups = [f"group {task.group}" if task.group else task.id for task in self.tasks]
        clusters = np.unique(np.array(groups)[shared], return_inverse=True)[1]
        words = np.reshape([len(response.text.split()) for response in responses], shape)
        dollars = np.reshape([response.dollars for response in responses], shape)
        students = [
            {"student": student.name, **figures, "judges": student.panel.judges}
            | {"no_answer": int(silent[row].sum()), "words": words[row].mean()}
            | {"dollars": dollars[row].sum(), "dollars_per_answer": dollars[row].mean()}
            for row, (student, figures) in enumerate(
                zip(self.students, compare(scores[:, shared], clusters), strict=True)
            )
        ]
        return {
            "items": int(shared.sum()),
            "items_unscored": int((~shared).sum()),
            "forfeited": {
                student.name: int(times)
                for student, times in zip(
                    self.students, forfeits.any(1).reshape(shape).sum(1), strict=True
                )
                if times
            },
            "students": sorted(students, key=lambda student: student["rank"]),
            "weights": dict(zip(judges, weights.tolist(), strict=True)),
            "leniency": dict(zip(judges, offsets.round(12).tolist(), strict=True)),
        }


def _judging_scope(student: Student, task: Task) -> str:
    return f"judge:{student.name}:{task.id}"


def compare(scores: Floats, clusters: measures.Codes) -> list[dict[str, Any]]:
    """Give each row of students by items its score, and its paired gap to the leader."""
    means = scores.mean(1)
    sums = measures.resampled_sums(clusters, np.vstack([scores, np.ones(len(clusters))]).T)
    samples = (sums[:, :-1] / sums[:, -1:]).T
    leader = int(means.argmax())
    gaps, margins = means[leader] - means, _margins(samples, int(clusters.max()) + 1)[leader]
    return [
        {
            "rank": int((means > mean + measures.FLAT).sum()) + 1,
            "score": interval(mean.clip(0, 1), sample.clip(0, 1)),
            "behind_leader": {"estimate": gap, "low": gap - margin, "high": gap + margin},
        }
        for mean, sample, gap, margin in zip(means, samples, gaps, margins, strict=True)
    ]


def _margins(samples: Floats, clusters: int) -> Floats:
    """95% margins for all pairs of students at once, since the data chose the leader."""
    gaps = samples[:, None] - samples[None]
    errors = np.abs(gaps - gaps.mean(-1, keepdims=True))
    spread = gaps.std(-1, keepdims=True).clip(measures.FLAT)
    widest = np.percentile((errors / spread).max((0, 1)), 95)
    # Resampling understates the spread of a small sample; this is about what Student's t adds.
    margins: Floats = widest * spread[..., 0] * clusters / max(clusters - 2, 1)
    return margins
