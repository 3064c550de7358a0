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


async def score_answer(
    example: Example, answer: str, judges: Sequence[str], models: Models
) -> Scored:
    """Judges learn neither who answered nor, for a rubric, the reference. Raises GraderError."""
    if not answer.strip():
        return Scored(answer, 0.0)
    panel = Panel(judges, levels=YES_NO)
    if not example.rubric:
        return await _verify(example, answer, panel, models)
    criteria = [Criterion(f"c{n}", *item) for n, item in enumerate(example.rubric, 1)]
    verdict = await panel.score(models, JudgeInput(example.problem, answer, criteria))
    return Scored(answer, verdict.score)


async def _verify(example: Example, answer: str, panel: Panel, models: Models) -> Scored:
    is_right, vote = check_answer(answer, example.reference)
    if is_right is None:
        criteria = [Criterion("equivalent", prompt("equivalent"))]
        material = JudgeInput(example.problem, answer, criteria, example.reference)
        is_right = (await panel.score(models, material)).score > 0.5
    return Scored(answer, float(is_right), vote)
