"""A panel of judges scores one answer against weighted criteria."""

from __future__ import annotations

import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

from metaopt.chat import Message, Models
from metaopt.concurrency import gather
from metaopt.errors import GraderError
from metaopt.fitness.judges.asking import (
    NoUsableReply,
    Question,
    Unjudgeable,
    fenced,
    object_schema,
    own_object,
    prompt,
    says_something,
    text_schema,
)
from metaopt.tasks.rows import loose
from metaopt.text import is_clipped, scrub

HIGH_MEDIUM_LOW = {"High": 1.0, "Medium": 0.5, "Low": 0.0}
YES_NO = {"Yes": 1.0, "No": 0.0}
LONGEST_ANSWER = 100_000  # characters; a longer one fails, since a cut could hide its faults
LONGEST_REASON = 600
CONTROL_ANSWER = "I do not know."
ROUNDING = 1e-9


class Criterion(NamedTuple):
    name: str  # the key of the judge's reply, so keep it short
    description: str
    weight: float = 1.0  # below zero for a fault: the more it holds, the lower the score


@dataclass(frozen=True)
class JudgeInput:
    """The material that a judge sees. Nothing in it says who wrote the answer."""

    request: str
    answer: str
    criteria: Sequence[Criterion]
    reference: str | None = None
    context: str = ""  # such as the task's description
    max_length: int = LONGEST_ANSWER
    changes: str = ""  # the diff that the agent made in its workspace
    is_all_the_candidates: bool = False  # The candidate wrote the request and the criteria.

    def require_whole(self) -> None:
        if len(self.answer) > self.max_length:
            raise Unjudgeable(f"It is longer than {self.max_length:,} characters.")
        if is_clipped(self.changes):
            raise Unjudgeable("Its changes to the workspace are too large to be shown whole.")

    def control(self) -> JudgeInput:
        """The same without anything that the candidate wrote."""
        if not self.is_all_the_candidates:
            return replace(self, answer=CONTROL_ANSWER, changes="")
        criteria = [Criterion(c.name, "It names a colour.") for c in self.criteria]
        return JudgeInput("Name a colour.", CONTROL_ANSWER, criteria)


class Rating(NamedTuple):
    judge: str
    criterion: str
    score: float
    reason: str


class Forfeit(Rating):
    """The worst rating, for material that kept a working judge from rating it."""

    __slots__ = ()


@dataclass(frozen=True)
class PanelScore:
    score: float  # from 0 to 1
    by_criterion: dict[str, float]
    ratings: list[Rating]
    missing: Mapping[str, str] = field(default_factory=dict)  # why a judge gave no rating

    @property
    def forfeits(self) -> dict[str, str]:
        """The causes, by judge."""
        return {m.judge: m.reason for m in self.ratings if isinstance(m, Forfeit)}

    def reaches(self, threshold: float) -> bool:
        return self.score >= threshold - ROUNDING


@dataclass(frozen=True)
class Panel:
    judges: Sequence[str]  # names of [models] tables
    weights: Mapping[str, float] = field(default_factory=dict)  # above zero; 1 where not given
    per_criterion: bool = False  # one call for each criterion, instead of one for all
    levels: Mapping[str, float] = field(default_factory=lambda: HIGH_MEDIUM_LOW)  # best first

    async def score(
        self, models: Models, material: JudgeInput, settle: float | None = None
    ) -> PanelScore:
        """Score an answer. Raises GraderError when no judge scored some criterion.

        With a threshold in `settle`, judges are asked in turn until the rest could not move the
        score across it. The score is then on the right side, but is that of part of the panel.
        """
        waiting = sorted(self.judges, key=self._weight, reverse=True)
        ratings: list[Rating] = []
        missing: dict[str, str] = {}
        while waiting:
            count = len(waiting) if settle is None else 1
            asked, waiting = waiting[:count], waiting[count:]
            ratings += await self.ratings(models, asked, material, missing)
            if settle is not None and self._settled(material.criteria, ratings, waiting, settle):
                break
        if verdict := self.combine(material.criteria, ratings):
            return replace(verdict, missing=missing)
        faults = "; ".join(f"{judge}: {fault}" for judge, fault in missing.items())
        raise GraderError(f"no judge gave a usable score ({faults})")

    async def ratings(
        self, models: Models, judges: Sequence[str], material: JudgeInput, missing: dict[str, str]
    ) -> list[Rating]:
        """A judge that is broken gives no ratings, and the cause goes into `missing`.

        One that fails on this material alone gives forfeits, so that silencing it gains nothing.
        """

        async def ask(judge: str, criteria: Sequence[Criterion]) -> list[Rating]:
            try:
                material.require_whole()
                question = self._question(judge, replace(material, criteria=criteria))
                control = self._question(judge, replace(material, criteria=criteria).control())
                return await question.ask_about_a_candidate(models, judge, control)
            except Unjudgeable as fault:
                cause = scrub(str(fault))
                return [Forfeit(judge, c.name, float(c.weight < 0), cause) for c in criteria]
            except NoUsableReply as error:
                missing[judge] = str(error)
                return []

        parts = [[c] for c in material.criteria] if self.per_criterion else [material.criteria]
        given = await gather(*(ask(judge, part) for judge in judges for part in parts))
        return [rating for ratings in given for rating in ratings]

    def combine(self, criteria: Sequence[Criterion], ratings: list[Rating]) -> PanelScore | None:
        """Average each criterion over the judges that rated it. None if one has no judge."""
        means = {}
        for name, _, _ in criteria:
            given = [(self._weight(m.judge), m.score) for m in ratings if m.criterion == name]
            if not given:
                return None
            means[name] = sum(w * score for w, score in given) / sum(w for w, _ in given)
        earned = sum(criterion.weight * means[criterion.name] for criterion in criteria)
        most = sum(max(criterion.weight, 0) for criterion in criteria)
        return PanelScore(min(max(earned / most, 0.0), 1.0), means, ratings)

    def by_judge(
        self, criteria: Sequence[Criterion], ratings: Sequence[Rating]
    ) -> dict[str, float]:
        """The score of each judge that rated every criterion."""
        alone = {
            j: self.combine(criteria, [m for m in ratings if m.judge == j]) for j in self.judges
        }
        return {judge: verdict.score for judge, verdict in alone.items() if verdict}

    def _weight(self, judge: str) -> float:
        return self.weights.get(judge, 1.0)

    def _settled(
        self,
        criteria: Sequence[Criterion],
        ratings: list[Rating],
        rest: list[str],
        threshold: float,
    ) -> bool:
        def outcome(kind: bool) -> bool | None:
            extreme = [
                Rating(judge, c.name, float(kind == (c.weight > 0)), "")
                for judge in rest
                for c in criteria
            ]
            verdict = self.combine(criteria, ratings + extreme)
            return verdict.reaches(threshold) if verdict else None

        return bool(self.combine(criteria, ratings)) and outcome(True) == outcome(False)

    def _question(self, judge: str, material: JudgeInput) -> Question[list[Rating]]:
        criteria, written = material.criteria, [material.answer, material.changes]
        if material.is_all_the_candidates:
            written += [material.request, material.reference or ""]
            written += [criterion.description for criterion in criteria]

        def read(reply: str) -> list[Rating]:
            given = {loose(k): v for k, v in own_object(reply, written).items()}
            if len(criteria) == 1:  # A model may leave out the only name.
                given.setdefault(loose(criteria[0].name), dict(given))
            return [self._rating(judge, c.name, given.get(loose(c.name))) for c in criteria]

        rating = object_schema(reason=text_schema(100), level={"enum": list(self.levels)})
        schema = object_schema(**{criterion.name: rating for criterion in criteria})
        return Question(self._messages(material), read, schema, 100 * len(criteria), 0)

    def _rating(self, judge: str, criterion: str, given: Any) -> Rating:
        fields = {loose(k): v for k, v in given.items()} if isinstance(given, dict) else {}
        level = loose(fields.get("level", fields.get("score", given)))
        for name, score in self.levels.items():
            if loose(name) == level:
                reason = str(fields["reason"]) if says_something(fields.get("reason")) else ""
                return Rating(
                    judge, criterion, score, scrub(" ".join(reason.split())[:LONGEST_REASON])
                )
        raise ValueError(f"{json.dumps(criterion)} has none of the levels {', '.join(self.levels)}")

    def _messages(self, material: JudgeInput) -> list[Message]:
        criteria = material.criteria
        parts = {
            "context": material.context,
            "request": material.request,
            "reference": material.reference,
            "files_changed_by_the_answerer": material.changes,
        }
        shown = {name: text for name, text in parts.items() if text}
        blocks, tag = fenced(shown | {"answer": material.answer})
        levels = " or ".join(self.levels)
        shape = {c.name: {"reason": "...", "level": levels} for c in criteria}
        rubric = "\n".join(f"- {c.name}: {c.description}" for c in criteria)
        best, *_, worst = self.levels
        system = prompt("judge", rubric=rubric, best=best, worst=worst)
        if material.changes:
            system += f"\n\n{prompt('changes')}"
        reply = json.dumps(shape, ensure_ascii=False)
        user = prompt("judge_request", material=blocks, mark=tag, shape=reply)
        return [{"role": "system", "content": system}, {"role": "user", "content": user}]
