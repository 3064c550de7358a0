"""Runs a strategy, and starts it again from the store whenever an outage's scores are withdrawn."""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from importlib import import_module

from metaopt.concurrency import first
from metaopt.errors import BudgetExhausted
from metaopt.evaluation.symptoms import Observation
from metaopt.records import Outcome
from metaopt.search.pooled.saved import SAVED
from metaopt.search.state import Search
from metaopt.store import Key

# The tree, task and trial of each val rollout that a member's pass rate is waiting for.
OWED_VAL = Key[Sequence[Sequence[str]]]("owed_val", ())


async def run_strategy(search: Search) -> str:
    """Returns why it stopped."""
    outages = search.evaluator.outages
    while True:
        try:
            reason: str = await first(_run_once(search), outages.wait_for_withdrawal())
        finally:
            if withdrawn := outages.take_withdrawn():
                _reopen(search, withdrawn)
        if not withdrawn:
            return reason


async def _run_once(search: Search) -> str:
    await _rerun_owed_val(search)
    try:
        reason: str = await import_module(f"metaopt.search.{search.config.strategy}").run(search)
    except BudgetExhausted as end:
        reason = end.limit
    await search.evaluator.outages.close_doubts()
    return reason


def _reopen(search: Search, withdrawn: Sequence[Observation]) -> None:
    """Undoes what was decided against an edit since the first of these rollouts."""
    store, members = search.store, {member.tree for member in search.population.members}
    rollouts = [seen.rollout for seen in withdrawn]
    owed = [(r.tree, r.task, r.trial) for r in rollouts if r.split == "val" and r.tree in members]
    with store.atomic():
        for attempt in search.turned_down_since(min(seen.time for seen in withdrawn)):
            blank = {"reason": "", "reason_code": None, "val": None, "parent_val": None}
            search.record(attempt, outcome=Outcome.RUNNING, fixed=(), broke=(), **blank)
        store.save(OWED_VAL, [*store.load(OWED_VAL), *owed])
        if saved := store.load(SAVED):  # Its tallies may count the withdrawn rollouts.
            store.save(SAVED, replace(saved, carried={}, refused=[], declined=[], stop_reason=""))
    search.forget_cancelled_rounds()


async def _rerun_owed_val(search: Search) -> None:
    if not (owed := search.store.load(OWED_VAL)):
        return
    with suppress(BudgetExhausted):
        for member in list(search.population.members):
            for trial in {trial for tree, _, trial in owed if tree == member.tree}:
                wanted = {task for tree, task, of in owed if (tree, of) == (member.tree, trial)}
                tasks = [task for task in search.splits.val if task.id in wanted]
                await search.evaluator.evaluate(member.tree, "val", tasks, trial)
                search.population.rescore(member)
        search.store.save(OWED_VAL, ())
