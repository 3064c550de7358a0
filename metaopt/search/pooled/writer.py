"""Writes each edit for one failure of the kept edits, with the lessons of the run so far."""

from __future__ import annotations

from collections.abc import Sequence

from metaopt.editing.brief import prompt
from metaopt.editing.evidence import describe_history
from metaopt.git.files import decode
from metaopt.records import FINISHED, Attempt, Candidate, Outcome, Rollout, Task
from metaopt.search.pooled.pool import Pool
from metaopt.search.state import NothingLeft, Search
from metaopt.text import clip

NO_FAILURES = "no_failures"
PLATEAU = 16  # edits in a row that were not kept
LESSONS = 100  # attempts that are searched for earlier tries at a task
CONTRAST = 2  # passing traces beside the failure


async def write_edit(
    search: Search, pool: Pool, parent: Candidate, targets: Sequence[int], redo: Attempt | None
) -> Attempt | None:
    """`redo` is an edit that conflicts with `parent`. None when its task no longer fails."""
    tasks = [search.bench.train[redo.shown[0]]] if redo else [pool.panel[at] for at in targets]
    failure = await _first_failure(search, parent.tree, tasks)
    if not (failure or redo):  # one clean sweep by a noisy agent may be luck
        failure = await _first_failure(search, parent.tree, tasks, "second look")
    if not failure:
        if redo:
            return None
        raise NothingLeft(NO_FAILURES)
    attempt = search.record(search.begin(parent), shown=(failure.task,))
    if not redo:
        return await _propose(search, attempt, failure)
    assert redo.mutant
    diff = clip(decode(search.repo.patch(redo.parent.tree, redo.mutant.tree)), 8000)
    hint = prompt("conflict", attempt=redo.id, diff=diff)
    return await search.propose(attempt, [failure], hint, redo.diagnosis or redo.summary)


async def finish_edit(search: Search, pool: Pool, attempt: Attempt) -> Attempt:
    """One that a restart cut short."""
    tasks = [search.bench.train[task] for task in attempt.shown[:1] if task in pool.place]
    if failure := await _first_failure(search, attempt.parent.tree, tasks):
        return await _propose(search, attempt, failure)
    return search.record(attempt, outcome=Outcome.INVALID, reason="It was interrupted.")


async def _propose(search: Search, attempt: Attempt, failure: Rollout) -> Attempt:
    passed = search.store.rollouts(tree=failure.tree, split="train", passed=True, limit=CONTRAST)
    passes = [r for r in passed if r.task != failure.task]
    return await search.propose(attempt, [failure, *passes], _hint(search, attempt))


async def _first_failure(
    search: Search, tree: str, tasks: Sequence[Task], look: str = "look"
) -> Rollout | None:
    """The editor must read a trace of the very files that it edits."""
    trial, start = f"{look} {search.store.count_attempts()}", 0
    while batch := tasks[start : start + 1 + start // 4]:
        rollouts = list(
            search.store.rollouts(
                tree=tree, split="train", task=batch[0].id, graded=True, passed=False, limit=1
            )
        )
        for rollout in rollouts or await search.evaluate(tree, batch, trial):
            if rollout.graded and not rollout.passed:
                return rollout
        start += len(batch)
    return None


def _hint(search: Search, attempt: Attempt) -> str:
    past = search.store.attempts(outcome=FINISHED, except_kind="stack", last=LESSONS)
    hints = []
    if tried := [a for a in past if a.shown == attempt.shown and a.outcome is Outcome.DROPPED]:
        hints.append(prompt("retry", attempts=describe_history(tried[-3:])))
    if len(past) >= PLATEAU and all(a.outcome is not Outcome.KEPT for a in past[-PLATEAU:]):
        approaches = prompt("approaches").splitlines()
        approach = approaches[attempt.id % len(approaches)]
        hints.append(prompt("plateau", count=PLATEAU, approach=approach))
    return "\n\n".join(hints)
