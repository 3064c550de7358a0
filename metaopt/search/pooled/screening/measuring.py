"""Measures what a commit does to every task a little, which flips between outcomes would miss.

That is its cost where one is minimized, and otherwise its score where scores are maximized.
"""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import suppress
from statistics import fmean

from metaopt.concurrency import gather
from metaopt.errors import BudgetExhausted
from metaopt.formatting import points
from metaopt.objective import CLEAR, Objective
from metaopt.records import Attempt, Candidate, Outcome, Rollout, Task
from metaopt.search.state import Search
from metaopt.stats import standard_errors

FIRST_TASKS = 6  # the fewest whose agreement is SURE; they double while it is not
MOST_TASKS = 24  # unless rollouts are cheap
SURE = 2.4  # standard errors
AIMED = 3  # tasks that a commit was written for come first, in case it saves on few others
HALF_A_TASK = 0.5  # Any saving outweighs a doubt this small, which no screen can resolve.


def is_measured(objective: Objective) -> bool:
    return bool(objective.minimize) or objective.maximize == "score"


async def measure(
    search: Search, commits: list[Attempt], panel: Sequence[Task], allowance: int
) -> list[Attempt]:
    """The commits, each with what it changes against the one before it."""
    if not (commits and is_measured(search.objective)):
        return commits
    most = max(MOST_TASKS, allowance // len(commits))
    # Timings from another moment would measure the provider's load.
    trial = f"time {commits[0].id}" if search.objective.minimize == "seconds" else "screen 0"
    return await gather(*(_measure(search, commit, panel, most, trial) for commit in commits))


async def _measure(
    search: Search, commit: Attempt, panel: Sequence[Task], most: int, trial: str
) -> Attempt:
    assert commit.mutant
    objective, trees = search.objective, (commit.parent.tree, commit.mutant.tree)
    aimed = commit.shown[:AIMED] if objective.minimize else ()
    tasks = sorted(panel, key=lambda task: task.id not in aimed)[:most]
    sure = CLEAR if objective.minimize and search.evaluator.repeatable else SURE
    # Flips show a score that changes on few tasks. Only this shows such a saving.
    idle_after = 2 * FIRST_TASKS if objective.minimize else FIRST_TASKS
    before: list[Rollout] = []
    after: list[Rollout] = []
    with suppress(BudgetExhausted):
        while batch := tasks[len(before) : max(2 * len(before), FIRST_TASKS)]:
            old, new = await search.evaluator.compare(trees, "train", batch, trial)
            before, after = before + old, after + new
            changes = _changes(objective, before, after)
            is_idle = not any(changes) and len(changes) >= idle_after
            if abs(standard_errors(changes)) >= sure or is_idle:
                break
    if not before:
        return commit
    if objective.minimize:
        measured = objective.clear_saving(before, after, search.evaluator.repeatable)
    else:
        measured = fmean(changes) if abs(standard_errors(changes)) >= CLEAR else 0.0
    return search.record(commit, measured=measured)


def _changes(objective: Objective, before: list[Rollout], after: list[Rollout]) -> list[float]:
    if objective.minimize:
        return objective.savings(before, after)
    pairs = zip(objective.changes(before, after), before, after, strict=True)
    return [change * (old.graded and new.graded) for change, old, new in pairs]


def credit_for(search: Search, commit: Attempt, parent: Sequence[str] | None, panel: int) -> float:
    """The worth of what was measured, in quality. The whole cost is worth the allowed loss."""
    objective, measured = search.objective, commit.measured or 0.0
    if not (objective.minimize and measured):
        return measured
    if measured > 0:
        return max(search.population.allowed_loss * measured, HALF_A_TASK / panel)
    # Only a parent whose quality falls short may pay for more.
    member = search.population.members.get(Candidate(*parent)) if parent else None
    return 0.0 if member and member.saving is None else -1.0


def describe_measured(objective: Objective, commit: Attempt, outcome: Outcome, broke: bool) -> str:
    """The reason for a commit's outcome; empty where its flips are the reason."""
    is_kept, measured = outcome is Outcome.KEPT, commit.measured
    if not measured:
        is_idle = objective.minimize and not (is_kept or broke)
        if is_idle and measured is None:
            return "The budget ended before its cost was measured."
        return "It showed no saving on train tasks." if is_idle else ""
    if objective.minimize:
        said = f"It takes {objective.describe_saving(measured)} on train tasks"
    else:
        said = f"It moves the mean score by {points(measured)} points on train tasks"
    if is_kept == (measured > 0):
        return f"{said}."
    return f"{said}, but {'fixes enough for that' if is_kept else 'loses too much elsewhere'}."
