"""What a strategy works with. Every step is recorded, so repeating one after a restart is free."""

from __future__ import annotations

import random
from collections.abc import Awaitable, Sequence
from dataclasses import dataclass, field, replace

from metaopt.budget import Budget
from metaopt.concurrency import gather
from metaopt.config import SearchConfig
from metaopt.editing.brief import Bench, Brief, NoEdit
from metaopt.editing.evidence import describe_attempt
from metaopt.editing.mutator import Mutator
from metaopt.errors import BudgetExhausted
from metaopt.evaluation import Evaluator
from metaopt.git import CandidateRepo
from metaopt.records import Attempt, Candidate, Outcome, Rollout, Splits, Task
from metaopt.search.population import Population
from metaopt.store import Store

FRUITLESS_IN_A_ROW = 30


class NothingLeft(Exception):
    """More search cannot help. The message is the stop reason."""


@dataclass
class Search:
    config: SearchConfig
    splits: Splits
    store: Store
    repo: CandidateRepo
    budget: Budget
    evaluator: Evaluator
    mutator: Mutator
    bench: Bench
    population: Population
    ungraded_gates: int = 0  # in a row
    _fruitless: int = 0
    _unpaid: set[int] = field(default_factory=set)

    def rng(self, *purpose: object) -> random.Random:
        """The same draws after a restart."""
        return random.Random(repr((self.config.seed, *purpose)))

    def pick_parent(self, best_few: int | None = None) -> Candidate:
        rng = self.rng("parent", self.store.count_attempts())
        return self.population.sample(rng, self.config.temperature, best_few)

    def begin(self, parent: Candidate) -> Attempt:
        """A new attempt at an edit. Raises when there is no budget or no use for one."""
        if self.population.perfect:
            raise NothingLeft("perfect")
        if self._fruitless >= FRUITLESS_IN_A_ROW:
            raise NothingLeft("stalled")
        self.budget.require_edits(1 + len(self._unpaid))
        attempt = self.store.new_attempt(parent)
        self._unpaid.add(attempt.id)
        return attempt

    async def evaluate(self, tree: str, tasks: Sequence[Task], trial: str) -> list[Rollout]:
        """On train tasks. Val is the gate's alone."""
        return await self.evaluator.evaluate(tree, "train", tasks, trial)

    async def propose(
        self, attempt: Attempt, evidence: Sequence[Rollout], hint: str = "", diagnosis: str = ""
    ) -> Attempt:
        """Analyze and edit. The attempt comes back still running only if it has a new mutant."""
        self._unpaid.discard(attempt.id)
        if attempt.mutant:
            return attempt
        self.budget.pay_edit(str(attempt.id))
        brief = Brief(self.bench, attempt, evidence, hint, diagnosis)
        shown = tuple(rollout.task for rollout in evidence if not rollout.passed)
        attempt = self.record(attempt, kind=attempt.kind or self.mutator.choose(brief), shown=shown)
        try:
            tree, summary, diagnosis = await self.mutator.mutate(replace(brief, attempt=attempt))
        except NoEdit as failure:
            self._fruitless += 1
            reason, diagnosis = str(failure), failure.diagnosis
            return self.record(
                attempt,
                outcome=Outcome.INVALID,
                reason=reason,
                reason_code=failure.code,
                diagnosis=diagnosis,
            )
        attempt = replace(attempt, summary=summary, diagnosis=diagnosis)
        mutant = self.repo.commit(tree, attempt.parent, commit_message(attempt))
        self.repo.sync()
        attempt = replace(attempt, mutant=mutant)
        earlier = brief.earlier_attempt(tree)
        if earlier or tree == self.population.baseline.tree:
            self._fruitless += 1
            reason = (
                f"Made before. {describe_attempt(earlier)}" if earlier else "It is the baseline."
            )
            return self.record(attempt, outcome=Outcome.DUPLICATE, reason=reason)
        self._fruitless = 0
        return self.record(attempt)

    def record(self, attempt: Attempt, **changes: object) -> Attempt:
        attempt = replace(attempt, **changes)  # type: ignore[arg-type]
        self.store.save_attempt(attempt)
        return attempt


def commit_message(attempt: Attempt) -> str:
    effects = (("Fixed", attempt.fixed), ("Broke", attempt.broke))
    tasks = "\n".join(f"{verb} train tasks: {', '.join(ids)}" for verb, ids in effects if ids)
    parts = (attempt.summary, attempt.diagnosis, tasks, f"Attempt: {attempt.id}")
    return "\n\n".join(filter(None, parts))


async def until_spent(lanes: Sequence[Awaitable[None]]) -> str:
    """The reason that stopped the first lane. The others still finish what they can afford."""
    reasons = []

    async def drive(lane: Awaitable[None]) -> None:
        try:
            await lane
        except BudgetExhausted as end:
            reasons.append(end.limit)
        except NothingLeft as end:
            reasons.append(str(end))

    await gather(*map(drive, lanes))
    return reasons[0]
