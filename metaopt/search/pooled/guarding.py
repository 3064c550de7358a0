"""Takes out the commit that breaks a must-pass task, so that the others can still be accepted."""

from __future__ import annotations

from contextlib import suppress

from metaopt.errors import BudgetExhausted
from metaopt.records import Outcome, ReasonCode
from metaopt.search import must_pass
from metaopt.search.pooled.pace import Pace
from metaopt.search.pooled.screening.screen import Screen
from metaopt.search.state import Search


def affordable_checks(search: Search, pace: Pace) -> list[must_pass.Required]:
    """The must-pass tasks, unless they are too many to run more often than the gate does."""
    return search.required if search.required and len(search.required) <= pace.allowance() else []


async def drop_breakers(screen: Screen) -> None:
    search, stack = screen.search, screen.stack
    while built := stack.build(screen.trunk()):
        base, trees = stack.base.tree, list(built.values())
        found = await must_pass.check(search.evaluator, base, trees[-1], search.required, {})
        if found.broken:
            commit = list(built)[await must_pass.culprit(search.evaluator, trees, found.broken[0])]
            why = must_pass.describe_broken(found.broken[:1])  # Another may have broken the others.
        elif known := search.store.attempts(tree=trees[-1], reason_code=ReasonCode.BROKE_MUST_PASS):
            # The final test expelled these files, so the gate would skip the whole stack.
            commit, why = list(built)[-1], f"It remakes attempt {known[0].id}. {known[0].reason}"
        else:
            return
        screen.drop({commit: why})
        if (dropped := search.store.attempt(commit)).outcome is Outcome.DROPPED:
            search.record(dropped, reason_code=ReasonCode.BROKE_MUST_PASS)


async def guard_mutant(screen: Screen, pace: Pace) -> None:
    """Before the gate, with the rollouts that were held for this."""
    search = screen.search
    if own := must_pass.rollouts_to_check(search.required):
        search.budget.hold(pace.gate_size - own, pace.gate_dollars * (1 - own / pace.gate_size))
    if search.objective.must_pass:
        with suppress(BudgetExhausted):
            await drop_breakers(screen)
