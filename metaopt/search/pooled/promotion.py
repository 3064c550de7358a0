"""Sends the kept edits to the gate, as one mutant. They stay kept whatever it says."""

from __future__ import annotations

from metaopt.records import Attempt
from metaopt.search.gate import gate
from metaopt.search.pooled.pace import Outlook
from metaopt.search.pooled.pool import Pool
from metaopt.search.state import Search

KIND = "stack"
BEST_FEW = 3  # at T = 0.1, many near ties would be sampled almost uniformly
# In gates' worth of rollouts: spent since the last gate, and still to spend.
SPACINGS = ((16, 16), (4, 100))
ROLLOUTS_PER_EDIT = 60  # at the most


def is_due(since: int, outlook: Outlook, gate_size: int) -> bool:
    """A gate teaches the search nothing, so before the last one it gets a small share."""
    ahead = min(outlook.rollouts, outlook.edits * ROLLOUTS_PER_EDIT)
    return any(since >= a * gate_size and ahead >= b * gate_size for a, b in SPACINGS)


def nominate(search: Search, pool: Pool) -> Attempt | None:
    """None when these files were judged before."""
    mutant = pool.commit()
    where = "tree = ? AND kind = ? AND outcome != 'incomplete'"
    known = any(member.tree == mutant.tree for member in search.population.members)
    if known or search.store.attempts(where, mutant.tree, KIND):
        return None
    parts = (*pool.settled, *pool.stack.build(pool.trunk()))
    summary = f"{len(parts)} kept edit{'s' * (len(parts) != 1)}"
    with search.store.atomic():
        attempt = search.store.new_attempt(search.pick_parent(BEST_FEW))
        return search.record(attempt, kind=KIND, mutant=mutant, parts=parts, summary=summary)


async def promote(search: Search, pool: Pool) -> None:
    if attempt := nominate(search, pool):
        await gate(search, attempt)
