"""Keeps every slot on the most useful work: a rollout, a new edit, or the gate."""

from __future__ import annotations

import logging
import time
from collections import deque
from collections.abc import Awaitable, Coroutine
from typing import Any

from metaopt.concurrency import gather
from metaopt.errors import BudgetExhausted
from metaopt.records import Attempt, Outcome, ReasonCode
from metaopt.search.gate import admit_baseline, gate
from metaopt.search.pooled import promotion
from metaopt.search.pooled.jobs import Jobs
from metaopt.search.pooled.ladder import outcome_of
from metaopt.search.pooled.pace import Outlook, Pace
from metaopt.search.pooled.pool import NEVER_RUN, Pool
from metaopt.search.pooled.screen import Probe
from metaopt.search.pooled.triage import WAVE, Triage
from metaopt.search.pooled.writer import NO_FAILURES, finish_edit, write_edit
from metaopt.search.state import Search

log = logging.getLogger("metaopt")

FIRST_PANEL = (8, 600)
LARGEST_PANEL = 2400
BATCH = 0.05  # of the panel: rollouts between two fits
STARVED = 0.375  # of a batch: with fewer rollouts worth running, new edits are written
IDLE_DISCOUNT = 0.05  # on a rollout's price, when no edit can be written in its place
WIDE_WAVE_ROLLOUTS = 60  # left for each edit of a wave that is wider than usual
FEWEST_WAVES = 5  # in a run
STRAGGLERS = 0.25  # of the slots


async def run(search: Search) -> str:
    """Returns why it stopped."""
    jobs = Jobs(search)
    try:
        await _start_baseline(search, jobs)
        affordable = Pace(search).outlook(0).rollouts
        tasks = int(min(max(affordable / 4, FIRST_PANEL[0]), FIRST_PANEL[1]))
        while not search.population.perfect:
            pool = Pool(search, tasks)
            reason = await Loop(search, pool, jobs).run()
            widest = len(pool.panel) >= min(len(search.splits.train), LARGEST_PANEL)
            if (widest or reason != NO_FAILURES) and not search.population.perfect:
                return reason
            tasks, jobs = 2 * len(pool.panel), Jobs(search)
        return "perfect"
    finally:
        await jobs.cancel()
        search.budget.hold(0, 0)


async def _start_baseline(search: Search, jobs: Jobs) -> None:
    """Returns once its val pass has shown the run's pace, and has slots to spare."""
    jobs.start("val", admit_baseline(search))
    timed, half = search.budget.rollout_seconds, len(search.splits.val) / 2
    while jobs:
        await jobs.wait_for_a_slot()
        if timed.count > half and jobs.free_slots() > 0:
            return


class Loop:
    def __init__(self, search: Search, pool: Pool, jobs: Jobs) -> None:
        self.search, self.pool, self.screen, self.jobs = search, pool, pool.screen, jobs
        self.workers = search.config.workers
        self.pace = Pace(search)
        self.triage = Triage(search, pool)
        self.probes: deque[tuple[int, int]] = deque()  # depth and task
        self.owed = 0  # edits still to start in this wave
        joined = [member.spent.rollouts for member in search.population.members.values()]
        self.gated_at = max(joined, default=len(search.splits.val))
        self.rng = search.rng("targets", search.store.count_attempts())

    async def run(self) -> str:
        await self._resume()
        while self._fill_slots():
            await self.jobs.wait_for_a_slot()
        outlook = self._look()
        reason = self.jobs.ending or outlook.limit
        if outlook.out_of_time:  # slow work must not cost the last gate
            await self.jobs.cancel()
        await gather(self._finish(), self.jobs.finish())
        return reason

    def _fill_slots(self) -> bool:
        """Whether there is anything to wait for."""
        scored = bool(self.search.population.members)
        if self._look().out_of_time:
            return bool(self.jobs) and not scored
        if scored:
            self.search.budget.hold(self.pace.gate_size, self.pace.gate_dollars)
        planned, full = False, len(self.jobs) + self.jobs.free_slots()
        while (free := full - len(self.jobs)) > 0:
            if self.probes:
                depth, task = self.probes.popleft()
                self.jobs.start("rollout", self._probe(self.screen.ask(task, depth)))
            elif self.owed > 0 and self._may_write(self._look()):
                self.owed -= 1
                self.jobs.start("edit", self._write())
            elif not planned or (not self.jobs and self.triage.make_way()):
                self._plan(free)
                planned = True
            else:
                break
        return bool(self.jobs) and not self._only_stragglers()

    def _only_stragglers(self) -> bool:
        """The last few rollouts that the budget buys are not worth holding up the last gate."""
        few = self.jobs.count("rollout") == len(self.jobs) <= self.workers * STRAGGLERS
        return few and not self.probes and self._spare(self._look()) < 1

    def _plan(self, free: int) -> None:
        """Weighs the evidence so far, drops what is done for, and lines up the next work."""
        screen, outlook = self.screen, self._look()
        writing = self._may_write(outlook)
        screen.repeatable = self.search.evaluator.repeatable  # a claim that can prove false
        screen.fit()
        hopeless = screen.hopeless(outlook.edit_price, writing)
        self.triage.prune(hopeless)
        self.triage.admit()
        closing = not writing and self._spare(outlook) < 2 * self.workers
        for edit in self.triage.summon(screen.doubtful() if closing else hopeless):
            self.jobs.start("trial", self.triage.trial(edit))
        self._gate_if_due(outlook)
        self._line_up(free, outlook)

    def _line_up(self, free: int, outlook: Outlook) -> None:
        """Rollouts while they are worth more than a new edit, and then a wave of edits."""
        screen, writing = self.screen, self._may_write(outlook)
        batch = max(4, int(BATCH * screen.tasks))
        room = self._wave(outlook) - self.jobs.count("edit") - len(self.triage.waiting)
        discount = self.pace.edit_yield * self.triage.discount * (writing and room > 0)
        discount = max(discount, IDLE_DISCOUNT)
        count = int(max(min(max(batch, free), self._spare(outlook)), 0))
        # One tree's rollouts run in a row, which lets a provider reuse their shared prompt.
        self.probes = deque(sorted(screen.worth_running(count, outlook.edit_price, discount)))
        if not (writing or self.probes or self.jobs.count("edit")):
            self.probes = deque(sorted(screen.worth_recording(count)))
        starved = len(self.probes) < max(STARVED * batch, free) and screen.seen.mean() >= 0.5
        self.owed = room if starved else 0

    def _gate_if_due(self, outlook: Outlook) -> None:
        spent = self.search.store.spent().rollouts
        due = promotion.is_due(spent - self.gated_at, outlook, self.pace.gate_size)
        if due and (proven := self.pool.proven()):
            self.gated_at = spent
            self.jobs.start("val", promotion.promote(self.search, self.pool, proven))

    def _probe(self, probe: Probe) -> Coroutine[Any, Any, None]:
        # Taken now, since the stack may change before the rollout starts.
        trees, edits = self.pool.stack.trees[: probe.depth + 1], self.screen.edits[: probe.depth]
        task = self.pool.panel[probe.task]

        async def roll_out() -> None:
            outcome = None
            try:
                (rollout,) = await self.search.evaluate(trees[-1], [task], f"screen {probe.draw}")
                self.pace.note_rollout(rollout)
                if await self.triage.breaks_everything(rollout, edits, trees):
                    self.probes.clear()
                elif rollout.graded:
                    outcome = outcome_of(rollout.passed, rollout.score)
            finally:
                self.screen.tell(probe, outcome)

        return roll_out()

    async def _write(self) -> None:
        pool, outlook, redo = self.pool, self._look(), self.triage.redo
        tries = min(self.screen.tasks, max(outlook.rollouts / self.jobs.count("edit"), 1))
        targets = self.screen.targets(self.rng, int(tries))
        again = redo.popleft() if redo else None
        parent = pool.commit(pool.trunk())
        await self._take_in(write_edit(self.search, pool, parent, targets, again))

    async def _take_in(self, writing: Awaitable[Attempt | None]) -> None:
        started, trunk = time.monotonic(), self.pool.trunk()
        if attempt := await writing:
            self.pace.note_edit(attempt, time.monotonic() - started)
            if attempt.outcome is Outcome.RUNNING:
                self.pool.built_on.setdefault(attempt.id, trunk)
                self.triage.waiting.append(attempt)
                return
            for task in self.pool.place.keys() & attempt.shown:
                self.screen.barren[self.pool.place[task]] += 1
            if attempt.outcome is Outcome.DUPLICATE:
                self.triage.clashed()
                self.owed = 0

    async def _resume(self) -> None:
        """Picks up what a restart cut short."""
        for attempt in self.search.store.attempts(outcome=Outcome.RUNNING):
            if attempt.kind == promotion.KIND:
                await gate(self.search, attempt)
            elif attempt.id not in self.screen.edits:
                self.jobs.start("edit", self._take_in(finish_edit(self.search, self.pool, attempt)))

    async def _finish(self) -> None:
        """Whatever is not kept by now is dropped, and the rest goes to the gate."""
        screen, triage = self.screen, self.triage
        if not self.search.population.members:
            return
        for attempt in triage.waiting:
            triage.turn_away(attempt, Outcome.DROPPED, NEVER_RUN, ReasonCode.NEVER_RUN)
        screen.fit()
        triage.prune(screen.doubtful())
        await gather(*map(triage.trial, triage.summon(screen.doubtful())))
        triage.prune([])
        self.search.budget.hold(0, 0)
        try:
            await promotion.promote(self.search, self.pool, self.pool.trunk())
            await promotion.promote_hunches(self.search, self.pool)
        except BudgetExhausted as end:
            log.warning("budget.%s ended before the kept edits were judged. Raise it.", end.limit)

    def _look(self) -> Outlook:
        return self.pace.outlook(
            self.screen.tasks, self.jobs.count("edit"), self.jobs.count("rollout")
        )

    def _may_write(self, outlook: Outlook) -> bool:
        return outlook.may_write and not self.jobs.ending and bool(self.search.population.members)

    def _spare(self, outlook: Outlook) -> float:
        """Rollouts that screening may still start."""
        over = self.jobs.broke or self.search.population.perfect
        return 0 if over else outlook.rollouts - self.triage.trial_rollouts()

    def _wave(self, outlook: Outlook) -> int:
        """Small where few edits can be afforded, so that later ones build on earlier ones."""
        whole = outlook.edits + self.search.store.spent().edits
        screenable = max(outlook.rollouts / WIDE_WAVE_ROLLOUTS, WAVE)
        size = min(self.triage.wave, whole / FEWEST_WAVES, screenable)
        return self.search.config.iterations or max(int(size) * self.pace.knows_edit_cost, 1)
