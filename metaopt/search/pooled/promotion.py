"""Sends the kept edits to the gate, as one mutant. They stay kept whatever it says."""

from __future__ import annotations

from collections.abc import Coroutine
from typing import Any

from metaopt.records import Candidate, Outcome, ReasonCode
from metaopt.search.gate import gate
from metaopt.search.pooled.pace import Outlook
from metaopt.search.pooled.pool import Pool
from metaopt.search.pooled.stack import Stack
from metaopt.search.state import Search

KIND = "stack"
BEST_FEW = 3  # at T = 0.1, many near ties would be sampled almost uniformly
# In gates' worth of rollouts: spent since the last gate, and still to spend.
SPACINGS = ((16, 16), (4, 64))
ROLLOUTS_PER_EDIT = 60  # at the most
MOST_HUNCHES = 40


def is_due(since: int, outlook: Outlook, gate_size: int) -> bool:
    """A gate teaches the search nothing, so before the last one it gets a small share."""
    ahead = min(outlook.rollouts, outlook.edits * ROLLOUTS_PER_EDIT)
    return any(since >= a * gate_size and ahead >= b * gate_size for a, b in SPACINGS)


def promote(search: Search, pool: Pool, trunk: list[int]) -> Coroutine[Any, Any, None]:
    """Commits at once, since the stack may change before the gate starts."""
    return _judge(search, pool.commit(trunk), [*pool.settled, *pool.stack.build(trunk)])


async def promote_hunches(search: Search, pool: Pool) -> None:
    """When nothing was kept, the gate is spent on the edits that fixed only their own task.

    They may have memorized it, or have met a cause that shows in no other train task.
    """
    if pool.settled or pool.trunk():
        return
    stack = Stack(search.repo, search.bench.rules, pool.stack.base)
    hunches = search.store.attempts(reason_code=ReasonCode.OWN_TASK_ONLY, last=MOST_HUNCHES)
    stack.attempts = {a.id: a for a in {a.shown: a for a in hunches}.values()}
    await _judge(search, stack.commit(stack.attempts), [*stack.build(stack.attempts)])


async def _judge(search: Search, mutant: Candidate, parts: list[int]) -> None:
    """The same files are judged only once."""
    outcomes = set(Outcome) - {Outcome.INCOMPLETE}
    known = any(member.tree == mutant.tree for member in search.population.members)
    if known or search.population.perfect:
        return
    if earlier := search.store.attempts(tree=mutant.tree, kind=KIND, outcome=outcomes):
        if earlier[-1].outcome is Outcome.RUNNING:  # it was cut short
            await gate(search, earlier[-1])
        return
    summary = f"Stack {len(parts)} edit{'s' * (len(parts) != 1)}"
    search.repo.sync()
    with search.store.atomic():
        attempt = search.store.new_attempt(search.pick_parent(BEST_FEW))
        attempt = search.record(attempt, kind=KIND, mutant=mutant, parts=parts, summary=summary)
    await gate(search, attempt)
