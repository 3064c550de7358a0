"""The default search: sample a parent, improve it in rounds, and gate the commits that help."""

from __future__ import annotations

import itertools
import logging
import math
import time

from metaopt.editing.brief import prompt
from metaopt.errors import BudgetExhausted
from metaopt.formatting import count
from metaopt.records import Attempt, Candidate, Outcome, ReasonCode
from metaopt.search.commits import attempts_in
from metaopt.search.gate import admit_baseline, gate
from metaopt.search.pooled.effects import BREAK_PRIOR, FIX_PRIOR, OWN_FIX, Effects
from metaopt.search.pooled.generalizing import generalize
from metaopt.search.pooled.jobs import Jobs
from metaopt.search.pooled.pace import Pace
from metaopt.search.pooled.parents import GATE_KIND, proven_commits, wants_another_approach
from metaopt.search.pooled.results import NO_FAILURES, train_results
from metaopt.search.pooled.saved import SAVED, SavedSearch
from metaopt.search.pooled.scheduler import Scheduler
from metaopt.search.pooled.screen import Screen
from metaopt.search.state import NothingLeft, Search

log = logging.getLogger("metaopt")

NOTHING_FIXABLE = "nothing_fixable"
LARGEST_PANEL = 2400  # train tasks; the panel doubles up to this while they all come to pass
TRIES_PER_FAILURE = 4  # commits in a row that are not kept, before the failures count as unfixable
PLATEAU = 16  # commits in a row that are not kept, after which the editor is told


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
        self.pace = Pace(search, self.jobs)
        self.saved = search.store.load(SAVED) or SavedSearch()
        self.effects = Effects(FIX_PRIOR, OWN_FIX), Effects(BREAK_PRIOR)
        self.interrupted = search.store.attempts(outcome=Outcome.RUNNING)
        self.round_numbers = itertools.count(search.store.spent().edits)
        self.exhausted: dict[Candidate, str] = {}  # members with nothing left to fix, and why

    async def run(self) -> str:
        await self.start()
        while True:
            parent, is_new_approach = self.sample_parent()
            mutant = await self.mutate(parent, is_new_approach)
            await self.gate(parent, mutant)
            if reason := self.stop_reason(mutant):
                break
        if reason in (NO_FAILURES, NOTHING_FIXABLE):
            await generalize(self.search, self.pace, self.saved.panel)
        return "perfect" if self.search.population.perfect else reason

    async def mutate(self, parent: Candidate, is_new_approach: bool) -> Candidate:
        """The parent with the commits that help, from as many rounds as share one gate."""
        screen = Screen(self.search, self.pace, self.saved, self.effects)
        self.resume_rounds(screen)
        scheduler = Scheduler(screen, self.jobs, most_rounds=1 if is_new_approach else math.inf)
        while await scheduler.screen_until_a_round_is_due():
            hint = prompt("another_approach") if is_new_approach else ""
            self.jobs.start("round", self.round(screen, hint))
        return screen.close()

    async def round(self, screen: Screen, hint: str, resumed: Attempt | None = None) -> None:
        search, started = self.search, time.monotonic()
        tip = resumed.parent if resumed else screen.tip()
        results = await train_results(screen, tip, next(self.round_numbers))
        hint = hint or self.check_progress(sum(not rollout.passed for rollout in results))
        attempt, commits = resumed or search.begin(tip), []
        allowance = self.pace.allowance(len(screen.panel))
        with search.briefing(attempt, results, hint, allowance) as brief:
            causes = await search.mutator.analyze(brief)
            proposals = await search.mutator.edit(brief, causes)
            commits = search.record_commits(brief, proposals)
        screen.waiting += commits
        self.pace.note_round(attempt.id, len(commits), time.monotonic() - started)
        if not commits:
            self.pace.note_merge(False)
            await search.check_for_outage()
        if search.store.attempt(attempt.id).reason_code is ReasonCode.DECLINED:
            raise NothingLeft(NOTHING_FIXABLE)

    async def gate(self, parent: Candidate, mutant: Candidate) -> None:
        """Judge the mutant, unless the same files were judged before."""
        search, store = self.search, self.search.store
        earlier = store.attempts(tree=mutant.tree, kind=GATE_KIND, last=1)
        is_member = any(member.tree == mutant.tree for member in search.population.members)
        is_judged = any(a.outcome in (Outcome.ACCEPTED, Outcome.REJECTED) for a in earlier)
        if search.population.members and not (is_member or is_judged or search.population.perfect):
            search.budget.hold(0, 0)
            search.repo.sync()
            unfinished = [attempt for attempt in earlier if attempt.outcome is Outcome.RUNNING]
            try:
                await gate(search, unfinished[0] if unfinished else self.new_gate(parent, mutant))
            except BudgetExhausted as end:
                log.warning("budget.%s ended before the kept edits were judged.", end.limit)
                self.jobs.stop_reason = end.limit
                return
        self.saved.parent = None
        store.save(SAVED, self.saved)

    def new_gate(self, parent: Candidate, mutant: Candidate) -> Attempt:
        search, parts = self.search, attempts_in(self.search.repo, mutant)
        summary = f"Stack {count(len(parts), 'edit')}"
        with search.store.atomic():
            attempt = search.store.new_attempt(parent)
            return search.record(
                attempt, kind=GATE_KIND, mutant=mutant, parts=parts, summary=summary
            )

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

    def sample_parent(self) -> tuple[Candidate, bool]:
        """The next parent, and whether it is to be given a new approach. Its stack is saved."""
        search, saved = self.search, self.saved
        if saved.parent:  # A restart interrupted it.
            return Candidate(*saved.parent), False
        outlook = self.pace.outlook(saved.panel)
        is_new_approach = wants_another_approach(search, self.pace, outlook, saved.approaches)
        if is_new_approach or not search.population.members:
            parent, commits = search.population.baseline, []
        else:
            parent = search.pick_parent("parent", skip=self.exhausted)
            commits = proven_commits(search, parent, saved.refused)
        saved.approaches += is_new_approach or not search.store.spent().edits
        saved.parent = saved.base = list(parent)
        saved.commits = [attempt.id for attempt in commits]
        return parent, is_new_approach

    def resume_rounds(self, screen: Screen) -> None:
        """Pick up the rounds and commits that a restart interrupted."""
        stacked = {*screen.stack.attempts, *(attempt.id for attempt in screen.waiting)}
        for attempt in (a for a in self.interrupted if a.kind != GATE_KIND and a.id not in stacked):
            if attempt.mutant:
                screen.waiting.append(attempt)
            else:
                self.jobs.start("round", self.round(screen, "", attempt))
        self.interrupted = []

    def check_progress(self, failures: int) -> str:
        """A hint for an editor on a plateau. Raises NothingLeft once every failure is given up."""
        most = max(TRIES_PER_FAILURE * failures, PLATEAU)
        store = self.search.store
        kept = store.attempts(outcome=Outcome.KEPT, last=1)
        since = store.count_attempts() - (kept[0].id if kept else 0)
        in_vain = since - len(store.attempts(outcome=Outcome.RUNNING))
        if in_vain >= most:
            raise NothingLeft(NOTHING_FIXABLE)
        return prompt("plateau", count=in_vain) if in_vain >= PLATEAU else ""

    def stop_reason(self, mutant: Candidate) -> str:
        """Why the search is over, if it is. One parent's lack of failures need not end it."""
        search, saved, reason = self.search, self.saved, self.jobs.stop_reason
        outlook = self.pace.outlook(saved.panel)
        if search.population.perfect:
            return "perfect"
        if reason not in (NO_FAILURES, NOTHING_FIXABLE):
            return reason or ("" if outlook.affords_round else outlook.limit)
        self.jobs.stop_reason, widest = "", min(len(search.splits.train), LARGEST_PANEL)
        if saved.panel < widest and outlook.affords_round:
            saved.panel = min(2 * saved.panel, widest)
            return ""
        held = set(attempts_in(search.repo, mutant))
        for member in search.population.members:
            if held.issuperset(attempts_in(search.repo, member)):
                self.exhausted[member] = reason
        if not outlook.affords_round:
            return reason
        if wants_another_approach(search, self.pace, outlook, saved.approaches):
            return ""
        return self.exhausted.get(search.population.best.candidate, "")
