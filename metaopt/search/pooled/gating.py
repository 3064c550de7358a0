"""Sends a stack of kept commits to the gate, as one attempt."""

from __future__ import annotations

from metaopt.formatting import count
from metaopt.records import Attempt, Candidate, Outcome
from metaopt.search.commits import attempts_in
from metaopt.search.gate import gate
from metaopt.search.state import Search

GATE_KIND = "stack"


async def gate_stack(search: Search, parent: Candidate, mutant: Candidate) -> None:
    """Judge the mutant, unless the same files were judged before."""
    population = search.population
    earlier = search.store.attempts(tree=mutant.tree, kind=GATE_KIND, last=1)
    is_member = any(member.tree == mutant.tree for member in population.members)
    is_judged = any(a.outcome in (Outcome.ACCEPTED, Outcome.REJECTED) for a in earlier)
    if population.members and not (is_member or is_judged or population.perfect):
        search.repo.sync()
        unfinished = [attempt for attempt in earlier if attempt.outcome is Outcome.RUNNING]
        await gate(search, unfinished[0] if unfinished else _new_gate(search, parent, mutant))


def _new_gate(search: Search, parent: Candidate, mutant: Candidate) -> Attempt:
    parts = attempts_in(search.repo, mutant)
    summary = f"Stack {count(len(parts), 'edit')}"
    with search.store.atomic():
        attempt = search.store.new_attempt(parent)
        return search.record(attempt, kind=GATE_KIND, mutant=mutant, parts=parts, summary=summary)
