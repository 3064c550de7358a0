"""The loop of the Autodata paper: one edit per mutant, and every mutant goes to the gate."""

from __future__ import annotations

from metaopt.errors import BudgetExhausted
from metaopt.records import Attempt, Outcome, Rollout
from metaopt.search.gate import admit_baseline, gate
from metaopt.search.must_pass import rollouts_to_check
from metaopt.search.state import Search, until_spent

EDITOR_RUNS = 12  # rollouts that the editor may run


async def step(search: Search, attempt: Attempt) -> None:
    mutants = [attempt] if attempt.mutant else []  # A restart may find the edit made.
    if not mutants:
        results = await find_failures(search, attempt)
        with search.briefing(attempt, results, allowance=EDITOR_RUNS, one_commit=True) as brief:
            causes = await search.mutator.analyze(brief)
            mutants = search.record_commits(brief, await search.mutator.edit(brief, causes))
        await search.check_for_outage()
    for mutant in mutants:
        await gate(search, mutant)


async def find_failures(search: Search, attempt: Attempt) -> list[Rollout]:
    """A batch of train tasks, or more batches while they show nothing to improve."""
    train, size = search.splits.train, search.config.batch
    order = search.rng("batch", attempt.id).sample(train, min(len(train), 8 * size))
    for start in range(0, len(order), size):
        batch = order[start : start + size]
        rollouts = await search.evaluate(attempt.parent.tree, batch, f"batch {attempt.id}")
        if any(map(search.objective.can_improve, rollouts)):
            break
    return rollouts


async def run(search: Search) -> str:
    """Returns why it stopped."""
    await admit_baseline(search)
    unfinished = search.store.attempts(outcome=Outcome.RUNNING)
    gate_size = len(search.splits.val) * (1 if search.evaluator.repeatable else 2)
    gate_size += rollouts_to_check(search.required)

    async def lane(ahead: int) -> None:
        while unfinished:
            await step(search, unfinished.pop(0))
        # As the budget runs short, lanes close one by one, so that no edit is written in vain.
        while not (limit := search.budget.short_of((1 + ahead) * gate_size)):
            await step(search, search.begin(search.pick_parent()))
        if not ahead:
            raise BudgetExhausted(limit)

    lanes = search.config.iterations or min(max(search.config.workers // 2, 1), 4)
    return await until_spent([lane(ahead) for ahead in range(lanes)])
