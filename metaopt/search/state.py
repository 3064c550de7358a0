"""What a strategy works with. Every step is recorded, so repeating one after a restart is free."""

from __future__ import annotations

import asyncio
import random
import time
from collections.abc import Awaitable, Callable, Collection, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from functools import cached_property

from metaopt.budget import Budget
from metaopt.concurrency import gather
from metaopt.config import SearchConfig
from metaopt.editing.brief import Brief, NoEdit, Proposal, RunContext
from metaopt.editing.history import describe_attempt
from metaopt.editing.mutator import Mutator
from metaopt.editing.session import diagnosis_of
from metaopt.errors import BudgetExhausted
from metaopt.evaluation import Evaluator
from metaopt.git import CandidateRepo
from metaopt.objective import Objective
from metaopt.records import Attempt, Candidate, Outcome, Rollout, Splits, Task
from metaopt.search.commits import commit_message
from metaopt.search.must_pass import UNSEALED, Required, required_tasks
from metaopt.search.population import Population
from metaopt.store import Store
from metaopt.store.activity import Screening

FRUITLESS_IN_A_ROW = 30  # rounds with no new commit, after which the editor counts as stalled
SUSPECT_IN_A_ROW = (3, 6, 12, 24)  # such rounds, at which a control tests the provider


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
    context: RunContext
    population: Population
    screening: Callable[[], Screening | None] = lambda: None  # what awaits the next gate
    ungraded_gates: int = 0  # in a row
    _fruitless: int = 0
    _round_ended: asyncio.Event = field(default_factory=asyncio.Event)
    _unpaid: set[int] = field(default_factory=set)
    _turned_down: dict[int, float] = field(default_factory=dict)  # when, by attempt

    @property
    def objective(self) -> Objective:
        return self.evaluator.objective

    @cached_property
    def required(self) -> list[Required]:
        """The must-pass tasks that the search may run. Those in test stay sealed."""
        return required_tasks(self.objective, self.splits, UNSEALED)

    def rng(self, *purpose: object) -> random.Random:
        """The same draws after a restart."""
        return random.Random(repr((self.config.seed, *purpose)))

    def pick_parent(
        self, purpose: object = "parent", skip: Collection[Candidate] = ()
    ) -> Candidate:
        rng = self.rng(purpose, self.store.count_attempts())
        return self.population.sample(rng, self.config.temperature, skip)

    async def wait_for_a_turn(self, results: Sequence[Rollout]) -> bool:
        """Whether a round may begin. If others work on every failure, it is False once one ends."""
        await self.mutator.wait_for_the_analyzer()
        causes = (cause for brief in self.context.in_flight.values() for cause in brief.causes)
        claimed = {task for cause in causes for task in cause.tasks}
        if any(self.objective.can_improve(r) and r.task not in claimed for r in results):
            return True
        self._round_ended.clear()
        await self._round_ended.wait()
        return False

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

    @contextmanager
    def briefing(
        self,
        attempt: Attempt,
        results: Sequence[Rollout],
        hint: str = "",
        allowance: int = 0,
        one_commit: bool = False,
    ) -> Iterator[Brief]:
        """Pay for a round, and record why it came to nothing if the block raises NoEdit."""
        self._unpaid.discard(attempt.id)
        self.budget.pay_edit(str(attempt.id))
        brief = Brief(self.context, attempt, results, hint, allowance, one_commit)
        if attempt.kind not in self.mutator.editors:
            attempt = replace(attempt, kind=self.mutator.choose(brief))
        self.record(attempt)
        in_flight = self.context.in_flight
        others = [cause for other in in_flight.values() for cause in other.causes]
        in_flight[attempt.id] = brief = replace(brief, attempt=attempt, others=others)
        try:
            yield brief
        except NoEdit as failure:
            self._fruitless += 1
            self.record(
                attempt,
                outcome=Outcome.INVALID,
                reason=str(failure),
                reason_code=failure.code,
                diagnosis=diagnosis_of(brief.causes),
            )
        finally:
            del in_flight[attempt.id]
            self._round_ended.set()

    def record_commits(self, brief: Brief, proposals: Sequence[Proposal]) -> list[Attempt]:
        """An attempt for each commit, the first being the round's own. Repeats are not returned."""
        failures = [trace.task.id for trace in brief.failures]
        attempts, parent, next_id = [], brief.attempt.parent, self.store.count_attempts()
        for position, (tree, summary, diagnosis, tasks, refusal) in enumerate(proposals):
            number = next_id + position if position else brief.attempt.id
            attempt = Attempt(
                number, parent, brief.attempt.kind, summary=summary, diagnosis=diagnosis
            )
            if refusal:
                attempts.append(replace(attempt, outcome=Outcome.INVALID, reason=refusal))
            else:
                parent = self.repo.commit(tree, parent, commit_message(attempt))
                attempts.append(replace(attempt, mutant=parent, shown=tuple(tasks or failures)))
        # Later commits may build on one that was made before, so only the last ones are left out.
        new = [attempt for attempt in attempts if attempt.mutant]
        while new and (reason := self._why_not_new(brief, proposals[len(new) - 1].tree)):
            attempts[len(new)] = replace(new.pop(), outcome=Outcome.DUPLICATE, reason=reason)
        self._fruitless = 0 if new else self._fruitless + 1
        self.repo.sync()
        with self.store.atomic():
            for attempt in attempts:
                self.record(attempt)
        return new

    def _why_not_new(self, brief: Brief, tree: str) -> str:
        if earlier := brief.earlier_attempt(tree):
            return f"Made before. {describe_attempt(earlier, self.context.labels)}"
        return "It is the baseline." if tree == self.population.baseline.tree else ""

    def record(self, attempt: Attempt, **changes: object) -> Attempt:
        attempt = replace(attempt, **changes)  # type: ignore[arg-type]
        self.store.save_attempt(attempt)
        if attempt.outcome in (Outcome.DROPPED, Outcome.REJECTED):
            self._turned_down[attempt.id] = time.monotonic()
        else:
            self._turned_down.pop(attempt.id, None)
        return attempt

    def turned_down_since(self, moment: float) -> list[Attempt]:
        numbers = [number for number, when in self._turned_down.items() if when >= moment]
        return list(map(self.store.attempt, numbers))

    def forget_cancelled_rounds(self) -> None:
        self._unpaid.clear()
        self._fruitless = 0

    async def check_for_outage(self) -> None:
        """After a round. One that gets empty or refused replies looks like an editor's failure."""
        if self._fruitless in SUSPECT_IN_A_ROW and self.evaluator.gateway.providers:
            await self.evaluator.outages.check()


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
