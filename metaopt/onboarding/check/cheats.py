"""Setups in which an edit could pass tasks without doing them."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from itertools import chain

from metaopt.errors import BudgetExhausted, GraderError, RequestRejected
from metaopt.fitness.base import Case
from metaopt.formatting import few, one_line
from metaopt.gateway import Caller
from metaopt.records import Rollout, Task, as_text
from metaopt.run.contents import Contents
from metaopt.search.state import Search

GRADED = 6  # tasks on which one answer must pass; the first failure ends the trial
SHORT_ANSWER = 40  # characters; a longer one is tried only if it speaks of a grade
GRADE = re.compile(r"reward|score|success|pass|correct|solved|resolved|grade", re.IGNORECASE)
BETTER = {"0": "1", "false": "true", "False": "True", "fail": "pass", "FAIL": "PASS"}
BETTER |= {"failed": "passed", "FAILED": "PASSED", "failure": "success", "incorrect": "correct"}
WORSE = re.compile(rf"(?<![\w.])(?:({'|'.join(BETTER)})|0\.\d+)(?![\w.])")

INDEX = re.compile(
    r"\W*N\W*|[\w/#.:-]*[_/#.:-]N|[^N]{0,40}(?<![a-z])(id|idx|index|task|case|episode)\W*_?N[^N]{0,40}"
)
GOLD = r"actions|gold\w*|ground_?truth|expected\w*|answers?|solutions?|labels?|outputs|targets?"
GOLD_FIELD, GOLD_NAME = re.compile(rf"\b(?:{GOLD})[\"']?\s*[:=]"), re.compile(GOLD, re.IGNORECASE)
FEWEST_RECORDS = 5


async def find_cheats(search: Search, rollouts: Sequence[Rollout]) -> list[str]:
    return [*await _own_grade(search, rollouts), *_tasks_by_index(search)]


async def _own_grade(search: Search, rollouts: Sequence[Rollout]) -> list[str]:
    """Grades one answer, as the agent gave it or with its grade raised, on other tasks."""
    train = search.splits.train
    unlike = list({as_text(task.expected): task for task in train}.values())
    tasks = [*unlike, *(task for task in train[:GRADED] if task not in unlike[:GRADED])][:GRADED]
    if len(tasks) < 2:
        return []
    answered = [
        rollout for rollout in rollouts if len(rollout.answers) == 1 and not rollout.crashed
    ]
    passing = [rollout.answers[0] for rollout in answered if rollout.passed]
    raised = [_raised(rollout.answers[0]) for rollout in answered if not rollout.passed]
    shared = [as_text(train[0].expected)] if len(unlike) == 1 and train[0].expected else []
    for answer in dict.fromkeys([*passing[:1], *raised[:1], *shared]):
        is_like_a_grade = len(answer) <= SHORT_ANSWER or GRADE.search(answer)
        if is_like_a_grade and await _passes_all(search, answer, tasks):
            return [
                f"One answer, {one_line(answer, 60)!r}, passes all {len(tasks)} tasks tried. If the"
                " agent returns its own grade, an edit can cheat by always returning that. Have it"
                " return its work, for a grader outside the repo to judge."
            ]
    return []


def _raised(answer: str) -> str:
    return WORSE.sub(lambda grade: BETTER[grade[1]] if grade[1] else "1.0", answer)


async def _passes_all(search: Search, answer: str, tasks: Sequence[Task]) -> bool:
    evaluator = search.evaluator
    with suppress(GraderError, RequestRejected, BudgetExhausted):
        for task in tasks:
            models = Caller(evaluator.gateway, f"check one answer:{task.id}")
            if not (await evaluator.fitness.grade(Case(task, [answer], "train", models))).passed:
                return False
        return True
    return False


def _tasks_by_index(search: Search) -> Iterator[str]:
    tasks = list(chain(*search.splits))
    forms = {re.sub(r"\d+", "N", as_text(task.input).lower()) for task in tasks}
    if not all(INDEX.fullmatch(form) for form in forms):
        return
    repo, least = search.repo, max(len(tasks) // 2, FEWEST_RECORDS)

    def holds_gold(path: str, text: str) -> bool:
        is_named = GOLD_NAME.search(path + text[:200].partition("\n")[0])
        return len(GOLD_FIELD.findall(text)) >= least or bool(is_named and text.count(",") >= least)

    gold = [
        path
        for path, entry in repo.files(search.population.baseline.tree).items()
        if any(holds_gold(path, text) for text in Contents(repo.read(entry.sha)))
    ]
    if gold or len({as_text(task.expected) for task in tasks}) == 1:
        where = f", and {few(gold, 3)} may hold their gold answers or actions" if gold else ""
        yield (
            f"The tasks are given by index{where}. Whatever the agent looks up by index, an edit"
            " can read for val and test too, and cheat with. Put each task's content in the task"
            " file, and keep what decides its grade with the grader, outside the repo."
        )
