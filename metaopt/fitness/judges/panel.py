"""A panel of judges scores one answer against weighted criteria."""

from __future__ import annotations

import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from metaopt.chat import Message, Models
from metaopt.concurrency import gather
from metaopt.errors import GraderError
from metaopt.fitness.judges.asking import (
    NoUsableReply,
    Question,
    fenced,
    object_schema,
    own_object,
    prompt,
    says_something,
    text_schema,
)
from metaopt.tasks.rows import loose
from metaopt.text import clip, scrub

HIGH_MEDIUM_LOW = {"High": 1.0, "Medium": 0.5, "Low": 0.0}
YES_NO = {"Yes": 1.0, "No": 0.0}
LONGEST_ANSWER = 100_000  # characters; a judge sees both ends of a longer one
LONGEST_REASON = 600
ROUNDING = 1e-9


class Criterion(NamedTuple):
    name: str  # the key of the judge's reply, so keep it short
    description: str
    weight: float = 1.0  # below zero for a fault: the more it holds, the lower the score


@dataclass(frozen=True)
class Exhibit:
    """All that a judge sees. Nothing in it says who wrote the answer."""

    request: str
    answer: str
    criteria: Sequence[Criterion]
    reference: str | None = None
    context: str = ""  # such as the task's description


class Mark(NamedTuple):
    judge: str
    criterion: str
    score: float
    reason: str


@dataclass(frozen=True)
class Verdict:
    score: float  # from 0 to 1
    by_criterion: dict[str, float]
    marks: list[Mark]
    missing: dict[str, str]  # judges that left a criterion unscored, and why

    def reaches(self, threshold: float) -> bool:
        return self.score >= threshold - ROUNDING


@dataclass(frozen=True)
class Panel:
    judges: Sequence[str]  # names of [models] tables
    weights: Mapping[str, float] = field(default_factory=dict)  # above zero; 1 where not given
    per_criterion: bool = False  # one call for each criterion, instead of one for all
    levels: Mapping[str, float] = field(default_factory=lambda: HIGH_MEDIUM_LOW)  # best first

    async def score(self, models: Models, exhibit: Exhibit, settle: float | None = None) -> Verdict:
        """Raises GraderError when no judge scored some criterion.

        With a threshold in `settle`, judges are asked in turn until the rest could not move the
        score across it. The score is then on the right side, but is that of part of the panel.
        """
        waiting = sorted(self.judges, key=self._weight, reverse=True)
        marks: list[Mark] = []
        missing: dict[str, str] = {}
        while waiting:
            count = len(waiting) if settle is None else 1
            asked, waiting = waiting[:count], waiting[count:]
            marks += await self.marks(models, asked, exhibit, missing)
            if settle is not None and self._settled(exhibit.criteria, marks, waiting, settle):
                break
        if verdict := self.combine(exhibit.criteria, marks, missing):
            return verdict
        faults = "; ".join(f"{judge}: {fault}" for judge, fault in missing.items())
        raise GraderError(f"no judge gave a usable score ({faults})")

    async def marks(
        self, models: Models, judges: Sequence[str], exhibit: Exhibit, missing: dict[str, str]
    ) -> list[Mark]:
        """A call that fails gives no marks, and its cause goes into `missing`."""

        async def ask(judge: str, criteria: Sequence[Criterion]) -> list[Mark]:
            try:
                return await self._question(judge, exhibit, criteria).ask(models, judge)
            except NoUsableReply as error:
                missing[judge] = str(error)
                return []

        parts = [[c] for c in exhibit.criteria] if self.per_criterion else [list(exhibit.criteria)]
        given = await gather(*(ask(judge, part) for judge in judges for part in parts))
        return [mark for marks in given for mark in marks]

    def combine(
        self,
        criteria: Sequence[Criterion],
        marks: Sequence[Mark],
        missing: Mapping[str, str] | None = None,
    ) -> Verdict | None:
        """Each criterion is averaged over the judges that scored it. None if one has no judge."""
        means = {}
        for name, _, _ in criteria:
            given = [(self._weight(m.judge), m.score) for m in marks if m.criterion == name]
            if not given:
                return None
            means[name] = sum(w * score for w, score in given) / sum(w for w, _ in given)
        earned = sum(criterion.weight * means[criterion.name] for criterion in criteria)
        most = sum(max(criterion.weight, 0) for criterion in criteria)
        return Verdict(min(max(earned / most, 0.0), 1.0), means, list(marks), dict(missing or {}))

    def by_judge(self, criteria: Sequence[Criterion], marks: Sequence[Mark]) -> dict[str, float]:
        """The score of each judge that marked every criterion."""
        alone = {j: self.combine(criteria, [m for m in marks if m.judge == j]) for j in self.judges}
        return {judge: verdict.score for judge, verdict in alone.items() if verdict}

    def _weight(self, judge: str) -> float:
        return self.weights.get(judge, 1.0)

    def _settled(
        self, criteria: Sequence[Criterion], marks: list[Mark], rest: list[str], threshold: float
    ) -> bool:
        def outcome(kind: bool) -> bool | None:
            extreme = [
                Mark(judge, c.name, float(kind == (c.weight > 0)), "")
                for judge in rest
                for c in criteria
            ]
            verdict = self.combine(criteria, marks + extreme)
            return verdict.reaches(threshold) if verdict else None

        return bool(self.combine(criteria, marks)) and outcome(True) == outcome(False)

    def _question(
        self, judge: str, exhibit: Exhibit, criteria: Sequence[Criterion]
    ) -> Question[list[Mark]]:
        def read(reply: str) -> list[Mark]:
            given = {loose(k): v for k, v in own_object(reply, [exhibit.answer]).items()}
            return [self._mark(judge, c.name, given.get(loose(c.name))) for c in criteria]

        mark = object_schema(reason=text_schema(100), level={"enum": list(self.levels)})
        schema = object_schema(**{criterion.name: mark for criterion in criteria})
        return Question(self._messages(exhibit, criteria), read, schema, 100 * len(criteria), 0)

    def _mark(self, judge: str, criterion: str, given: Any) -> Mark:
        fields = {loose(k): v for k, v in given.items()} if isinstance(given, dict) else {}
        level = loose(fields.get("level", fields.get("score", given)))
        for name, score in self.levels.items():
            if loose(name) == level:
                reason = str(fields["reason"]) if says_something(fields.get("reason")) else ""
                return Mark(
                    judge, criterion, score, scrub(" ".join(reason.split())[:LONGEST_REASON])
                )
        raise ValueError(f"{json.dumps(criterion)} has none of the levels {', '.join(self.levels)}")

    def _messages(self, exhibit: Exhibit, criteria: Sequence[Criterion]) -> list[Message]:
        parts = {
            "context": exhibit.context,
            "request": exhibit.request,
            "reference": exhibit.reference,
        }
        shown = {name: text for name, text in parts.items() if text}
        material, mark = fenced(shown | {"answer": clip(exhibit.answer, LONGEST_ANSWER)})
        levels = " or ".join(self.levels)
        shape = {c.name: {"reason": "...", "level": levels} for c in criteria}
        rubric = "\n".join(f"- {c.name}: {c.description}" for c in criteria)
        best, *_, worst = self.levels
        system = prompt("judge", rubric=rubric, best=best, worst=worst)
        reply = json.dumps(shape, ensure_ascii=False)
        user = prompt("judge_request", material=material, mark=mark, shape=reply)
        return [{"role": "system", "content": system}, {"role": "user", "content": user}]
