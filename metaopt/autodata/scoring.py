"""One answer's score on an example. Grading and training rewards share it."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from metaopt.autodata.answers import check_answer
from metaopt.autodata.example import Example
from metaopt.chat import Models
from metaopt.fitness.judges.panel import YES_NO, Criterion, JudgeInput, Panel
from metaopt.text import prompts_beside

prompt = prompts_beside(__file__)


class Scored(NamedTuple):
    answer: str
    score: float
    vote: str = ""  # its final answer, when the example is verifiable
    forfeit: str = ""  # why a judge that works gave it the worst rating unread, if one did


async def score_answer(
    example: Example, answer: str, judges: Sequence[str], models: Models, *, on_trial: bool = False
) -> Scored:
    """Judges learn neither who answered nor, for a rubric, the reference. Raises GraderError.

    `on_trial` says that the example is what is being graded, and so may be at fault too.
    """
    if not answer.strip():
        return Scored(answer, 0.0)
    criteria = [Criterion(f"c{n}", *item) for n, item in enumerate(example.rubric, 1)]
    reference, vote = None, ""
    if not example.rubric:
        is_right, vote = check_answer(answer, example.reference)
        if is_right is not None:
            return Scored(answer, float(is_right), vote)
        criteria, reference = [Criterion("equivalent", prompt("equivalent"))], example.reference
    material = JudgeInput(
        example.problem, answer, criteria, reference, is_all_the_candidates=on_trial
    )
    verdict = await Panel(judges, levels=YES_NO).score(models, material)
    score = verdict.score if example.rubric else float(verdict.score > 0.5)
    return Scored(answer, score, vote, next(iter(verdict.forfeits.values()), ""))
