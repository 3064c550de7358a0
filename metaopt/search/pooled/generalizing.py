"""Rounds with no failure to read, for an editor that knows more of the domain than train shows."""

from __future__ import annotations

from contextlib import suppress
from dataclasses import replace
from functools import partial

from metaopt.editing.brief import prompt
from metaopt.editing.editor import ModelEditor
from metaopt.errors import BudgetExhausted
from metaopt.records import Attempt, Outcome
from metaopt.search.gate import gate
from metaopt.search.pooled.pace import Pace
from metaopt.search.state import NothingLeft, Search

LEAST_FAILURES = 5  # on val; with fewer, the gate could hardly tell a gain from luck
MOST_REJECTIONS = 2  # in a row; such a commit moves few val tasks, so one may be bad luck
WHY = (
    "Train had no failure left to fix, while val still had some. So the editor, which sees no val"
    " task, was asked to extend the earlier edits to cases that train does not show."
)


async def generalize(search: Search, pace: Pace) -> None:
    """Widen the best member while the gate accepts that. Train cannot screen such a commit."""
    if not isinstance(search.mutator.editors.get("code"), ModelEditor):
        return
    with suppress(BudgetExhausted, NothingLeft):
        attempt, rejections = _interrupted(search), 0
        while attempt or (rejections < MOST_REJECTIONS and _is_worth_a_round(search, pace)):
            attempt = attempt or search.begin(search.population.best.candidate)
            commits = [attempt] if attempt.mutant else await _edit(search, pace, attempt)
            if not commits:
                break
            is_accepted = (await gate(search, commits[0])).outcome is Outcome.ACCEPTED
            attempt, rejections = None, 0 if is_accepted else rejections + 1


def _interrupted(search: Search) -> Attempt | None:
    running = search.store.attempts(outcome=Outcome.RUNNING, last=1)
    return running[0] if running and running[0].parent == search.population.leader else None


def _is_worth_a_round(search: Search, pace: Pace) -> bool:
    outlook, population = pace.outlook(), search.population
    has_gained = population.leader != population.baseline and population.best.saving is None
    # A noisy gate passes idle commits by luck, so the rounds could go on at its expense.
    may_gate = outlook.affords_round and (
        search.evaluator.repeatable or pace.is_gate_due(outlook, 1, 0)
    )
    return has_gained and may_gate and _val_failures(search) >= LEAST_FAILURES


def _val_failures(search: Search) -> int:
    return round((1 - search.population.best.val) * len(search.splits.val))


async def _edit(search: Search, pace: Pace, attempt: Attempt) -> list[Attempt]:
    known = partial(search.store.rollouts, split="train", graded=True, latest_per_task=True)
    # A commit that went straight to the gate has no train results, so earlier passes stand in.
    latest = {r.task: r for r in (*known(passed=True), *known(tree=attempt.parent.tree))}
    mislabelled = search.store.state.mislabelled
    results = [rollout for task, rollout in latest.items() if task not in mislabelled]
    attempt = replace(attempt, kind="code")
    hint = prompt("generalize", failures=_val_failures(search), size=len(search.splits.val))
    with search.briefing(attempt, results, hint, pace.allowance(), one_commit=True) as brief:
        proposals = await search.mutator.edit(brief, [])
        return search.record_commits(brief, [p._replace(diagnosis=WHY) for p in proposals])
    return []
