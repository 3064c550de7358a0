"""The default search: sample a parent, improve it in rounds, and gate the commits that help."""

from __future__ import annotations

import itertools
import logging
import math
import time
from dataclasses import replace
from functools import partial

from metaopt.editing.brief import prompt
from metaopt.errors import BudgetExhausted
from metaopt.records import Attempt, Candidate, Outcome, ReasonCode, Rollout
from metaopt.search.gate import admit_baseline
from metaopt.search.pooled.gating import GATE_KIND, gate_stack
from metaopt.search.pooled.generalizing import generalize
from metaopt.search.pooled.guarding import affordable_checks, drop_breakers, guard_mutant
from metaopt.search.pooled.inference.effects import BREAK_PRIOR, FIX_PRIOR, OWN_FIX, Effects
from metaopt.search.pooled.jobs import Jobs
from metaopt.search.pooled.pace import Pace
from metaopt.search.pooled.parents import sample_parent
from metaopt.search.pooled.results import NO_FAILURES, NOTHING_FIXABLE, train_results
from metaopt.search.pooled.saved import SAVED, SavedSearch
from metaopt.search.pooled.scheduler import Scheduler
from metaopt.search.pooled.screening.measuring import is_measured, measure
from metaopt.search.pooled.screening.preview import preview
from metaopt.search.pooled.screening.screen import Screen, latest_results
from metaopt.search.pooled.stopping import Stopping
from metaopt.search.state import NothingLeft, Search

log = logging.getLogger("metaopt")


async def run(search: Search) -> str:
    """Returns why it stopped."""
    loop = PooledSearch(search)
    try:
        return await loop.run()
    finally:
        await loop.jobs.cancel()
        search.budget.hold(0, 0)


class PooledSearch:
    def __init__(self, search: Search) -> None:
        self.search = search
        self.jobs = Jobs(search)
        self.saved = search.store.load(SAVED) or SavedSearch()
        self.pace = Pace(search, self.jobs, self.saved)
        self.effects = Effects(FIX_PRIOR, OWN_FIX), Effects(BREAK_PRIOR)
        self.latest = latest_results(search)
        self.interrupted = search.store.attempts(outcome=Outcome.RUNNING)
        self.round_numbers = itertools.count(search.store.spent().edits)
        self.stopping = Stopping(search, self.pace, self.jobs, self.saved)

    async def run(self) -> str:
        search, saved = self.search, self.saved
        await self.start()
        while not saved.stop_reason:
            parent = sample_parent(search, self.pace, saved, skip=self.stopping.exhausted)
            mutant = await self.mutate()
            await self.gate(parent, mutant)
            saved.stop_reason = self.stopping.reason(mutant)
        return await self.finish()

    async def mutate(self) -> Candidate:
        """The parent with the commits that help, from as many rounds as share one gate."""
        search, saved = self.search, self.saved
        screen = Screen(search, saved, self.effects, self.latest)
        search.screening = partial(preview, screen)
        self.resume_rounds(screen)
        # A new approach has one round, which may have been paid for before a restart.
        most = saved.approaches - search.store.spent().edits if saved.is_new_approach else math.inf
        scheduler = Scheduler(screen, self.pace, self.jobs, most_rounds=most)
        while await scheduler.screen_until_a_round_is_due():
            self.jobs.start("round", self.round(screen))
        await guard_mutant(screen, self.pace)
        return screen.close()

    async def round(self, screen: Screen) -> None:
        search, started = self.search, time.monotonic()
        if affordable_checks(search, self.pace):
            await drop_breakers(screen)
        tip = screen.tip()
        results = await train_results(screen, self.pace, tip, next(self.round_numbers))
        if await search.wait_for_a_turn(results):
            failures = sum(not search.objective.is_solved(rollout) for rollout in results)
            hint = self.approach_hint() or self.stopping.check_progress(tip, failures)
            await self.write(screen, search.begin(tip), results, hint, started)

    async def write(
        self, screen: Screen, attempt: Attempt, results: list[Rollout], hint: str, started: float
    ) -> None:
        """Analyze the results, edit, and hand the commits to the screen."""
        search, commits = self.search, []
        if self.saved.is_new_approach:
            attempt = replace(attempt, kind="code")
        with search.briefing(attempt, results, hint, self.pace.allowance()) as brief:
            causes = await search.mutator.analyze(brief)
            proposals = await search.mutator.edit(brief, causes)
            commits = search.record_commits(brief, proposals)
        await self.hand_over(screen, commits)
        self.pace.note_round(attempt.id, len(commits), time.monotonic() - started)
        if search.store.attempt(attempt.id).reason_code is ReasonCode.DECLINED:
            await self.stopping.weigh_decline(screen, attempt.parent, results)
        if not commits:
            self.pace.note_merge(False)
            await search.check_for_outage()

    async def hand_over(self, screen: Screen, commits: list[Attempt]) -> None:
        commits = await measure(self.search, commits, screen.panel, self.pace.allowance())
        screen.waiting += commits

    async def gate(self, parent: Candidate, mutant: Candidate) -> None:
        """If the budget ends first, the stack stays saved for a raised one."""
        self.search.budget.hold(0, 0)
        try:
            await gate_stack(self.search, parent, mutant)
        except BudgetExhausted as end:
            log.warning("budget.%s ended before the kept edits were judged.", end.limit)
            self.jobs.stop_reason = end.limit
        else:
            self.saved.parent, self.search.screening = None, lambda: None
            self.search.store.save(SAVED, self.saved)

    def approach_hint(self) -> str:
        return prompt("another_approach") if self.saved.is_new_approach else ""

    async def start(self) -> None:
        """Return once the baseline's pass over val has shown the pace, and has slots to spare."""
        search, jobs = self.search, self.jobs
        jobs.start("val", admit_baseline(search))
        timed, half = search.budget.rollout_seconds, len(search.splits.val) / 2
        while jobs:
            await jobs.wait_for_a_slot()
            if not search.population.members and timed.count > half and jobs.free_slots() > 0:
                break
        self.saved.panel = max(self.pace.first_panel(), self.saved.panel)
        for attempt in self.interrupted:
            if attempt.kind == GATE_KIND and attempt.mutant:
                await self.gate(attempt.parent, attempt.mutant)

    async def finish(self) -> str:
        """Generalize if train has no more to teach. A later start asks the editor anew."""
        search, saved, reason = self.search, self.saved, self.saved.stop_reason
        if reason in (NO_FAILURES, NOTHING_FIXABLE):
            search.store.save(SAVED, saved)
            await generalize(search, self.pace)
        search.store.save(SAVED, replace(saved, stop_reason="", declined=[]))
        return "perfect" if search.population.perfect else reason

    def resume_rounds(self, screen: Screen) -> None:
        """Pick up the rounds and commits that a restart interrupted."""
        stacked = {*screen.stack.attempts, *(attempt.id for attempt in screen.waiting)}
        left = [a for a in self.interrupted if a.kind != GATE_KIND and a.id not in stacked]
        for attempt in (attempt for attempt in left if not attempt.mutant):
            self.jobs.start("round", self.resume_round(screen, attempt))
        commits = [attempt for attempt in left if attempt.mutant]
        if commits and is_measured(self.search.objective):
            self.jobs.start("round", self.hand_over(screen, commits))
        else:
            screen.waiting += commits
        self.interrupted = []

    async def resume_round(self, screen: Screen, attempt: Attempt) -> None:
        started = time.monotonic()
        try:
            results = await train_results(
                screen, self.pace, attempt.parent, next(self.round_numbers)
            )
        except NothingLeft:
            reason = "It was interrupted, and its parent then had no failure to work on."
            self.search.record(attempt, outcome=Outcome.INVALID, reason=reason)
        else:
            await self.write(screen, attempt, results, self.approach_hint(), started)
