"""Rounds with no failure to read, for an editor that knows more of the domain than train shows."""

from __future__ import annotations

from contextlib import suppress

from metaopt.editing.brief import prompt
from metaopt.editing.editor import ModelEditor
from metaopt.errors import BudgetExhausted
from metaopt.formatting import percent
from metaopt.records import Outcome
from metaopt.search.gate import gate
from metaopt.search.pooled.pace import Pace
from metaopt.search.state import NothingLeft, Search

LEAST_FAILURES = 5  # on val; with fewer, the gate could hardly tell a gain from luck


async def generalize(search: Search, pace: Pace, panel: int) -> None:
    """Widen the best member until the gate rejects that. Train cannot screen such a commit."""
    if not isinstance(search.mutator.editors.get("code"), ModelEditor):
        return
    with suppress(BudgetExhausted, NothingLeft):
        while _is_worth_a_round(search, pace, panel) and await _round(search, pace, panel):
            pass


def _is_worth_a_round(search: Search, pace: Pace, panel: int) -> bool:
    outlook, population = pace.outlook(panel), search.population
    failures = (1 - population.best.val) * len(search.splits.val)
    has_gained = population.leader != population.baseline
    is_affordable = outlook.affords_round and pace.is_gate_due(outlook, 1, 0)
    return has_gained and is_affordable and failures >= LEAST_FAILURES


async def _round(search: Search, pace: Pace, panel: int) -> bool:
    best = search.population.best
    known = search.store.rollouts(
        tree=best.candidate.tree, split="train", graded=True, latest_per_task=True
    )
    mislabelled = search.store.state.mislabelled
    results = [rollout for rollout in known if rollout.task not in mislabelled]
    attempt, commits = search.record(search.begin(best.candidate), kind="code"), []
    hint, allowance = prompt("generalize", val=percent(best.val)), pace.allowance(panel)
    with search.briefing(attempt, results, hint, allowance, one_commit=True) as brief:
        commits = search.record_commits(brief, await search.mutator.edit(brief, []))
    return bool(commits) and (await gate(search, commits[0])).outcome is Outcome.ACCEPTED
