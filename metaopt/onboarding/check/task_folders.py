"""Whether hidden tests tell work from none: a solution passes, and an untouched workspace fails."""

from __future__ import annotations

import logging
from typing import Literal, NamedTuple

from metaopt.concurrency import map_limited
from metaopt.errors import GraderError, InputError
from metaopt.fitness.base import Case
from metaopt.fitness.hidden_tests import HiddenTests
from metaopt.fitness.several import Several
from metaopt.formatting import count, few, one_line
from metaopt.gateway import Caller
from metaopt.records import Assignment, Task
from metaopt.search.state import Search

log = logging.getLogger("metaopt")

NAMED = 10  # tasks in one warning


class Verdict(NamedTuple):
    task: str
    passed: bool | None  # None: no reward
    said: str


class TaskCheck(NamedTuple):
    counts: dict[str, int] | None
    warnings: list[str]


async def check_task_folders(search: Search) -> TaskCheck:
    """Tries every train task, which calls no model."""
    evaluator, train = search.evaluator, search.splits.train
    whole = evaluator.fitness
    parts = [part.fitness for part in whole.parts] if isinstance(whole, Several) else [whole]
    if not (fitness := next((part for part in parts if isinstance(part, HiddenTests)), None)):
        return TaskCheck(None, [])
    log.info("Running the tests of %s, untouched and solved.", count(len(train), "train task"))

    async def try_all(actor: Literal["solution", "nobody"], tasks: list[Task]) -> list[Verdict]:
        async def attempt(task: Task) -> Verdict:
            assert task.workspace
            caller = Caller(evaluator.gateway, f"check {actor}:{task.id}")
            order = Assignment(task.workspace, {"tests"}, actor)
            done = await evaluator.agent.run(
                search.population.baseline.tree, task.input, caller, order
            )
            own = f"solve.sh: {done.failure}: {done.output[-300:]} " if done.failure else ""
            try:
                grade = await fitness.grade(Case(task, [""], "train", caller, work=done.work))
            except GraderError as error:
                return Verdict(task.id, None, f"{own}{error}")
            return Verdict(task.id, grade.passed, own + grade.feedback)

        return await map_limited(attempt, tasks, min(evaluator.workers, len(tasks)))

    solvable = [
        t for t in train if t.workspace and (t.workspace.root / "solution/solve.sh").exists()
    ]
    untouched, solved = await try_all("nobody", train), await try_all("solution", solvable)
    faults = {
        "The tests give no reward on {}, and a broken grader stops a run.": [
            verdict for verdict in (*untouched, *solved) if verdict.passed is None
        ],
        "The solution fails the tests of {}, so an agent may be unable to pass.": [
            verdict for verdict in solved if verdict.passed is False
        ],
        "The untouched workspace passes the tests of {}, so doing nothing wins.": [
            verdict for verdict in untouched if verdict.passed
        ],
    }
    warnings = [_warning(text, found) for text, found in faults.items() if found]
    if {verdict.task for found in faults.values() for verdict in found} == {t.id for t in train}:
        raise InputError("\n".join(["No train task has tests that work.", *warnings]))
    counts = {
        "tasks": len(train),
        "untouched_failed": sum(verdict.passed is False for verdict in untouched),
        "solutions": len(solved),
        "solutions_passed": sum(bool(verdict.passed) for verdict in solved),
    }
    return TaskCheck(counts, warnings)


def _warning(text: str, found: list[Verdict]) -> str:
    names = few(list(dict.fromkeys(verdict.task for verdict in found)), NAMED)
    return f"{text.format(names)} On {found[0].task}: {one_line(found[0].said, 600)}"
