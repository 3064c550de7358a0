"""Keeps every slot on the more useful work: a rollout for the screen, or a new round."""

from __future__ import annotations

import math
from collections import deque

from metaopt.search.pooled.dependencies import Dependencies
from metaopt.search.pooled.jobs import Jobs
from metaopt.search.pooled.pace import SCREENING, Outlook, Pace
from metaopt.search.pooled.screening.screen import Screen

BATCH = 0.05  # of the panel: rollouts between two fits
ROLLOUT_WORTH = 0.25  # converts a rollout's value, a variance in nats, to a gain in pass rate
GIVING_UP = 0.6  # of a new commit's promise: the least upside that is worth a place in the stack
IDLE_DISCOUNT = 0.1  # on a rollout's price, when no round can take its place
CHEAP = 4  # panels of rollouts that a round must cost for every flip to be traced
RUNNING_SHARE = 0.5  # of the panel; rollouts beyond it mostly ask what those in flight will answer
SWEPT = 0.9  # of the panel must have a result before a round takes an idle slot
ENDING = 2  # rollouts for each slot: about as long as a check of dependencies takes
STRAGGLERS = 0.25  # of the slots


class Scheduler:
    def __init__(self, screen: Screen, pace: Pace, jobs: Jobs, most_rounds: float) -> None:
        self.rounds = 0  # started
        self._screen, self._search, self._pace = screen, screen.search, pace
        self._jobs = jobs
        self._most_rounds = most_rounds
        self._fewest_rounds = pace.width(pace.outlook())  # A gate waits for one whole wave.
        self._rollouts_before = screen.search.store.spent().rollouts
        self._probes: deque[tuple[int, int]] = deque()  # depth and task
        self._most_running = math.inf  # rollouts
        self._owed = 0  # rounds still to start in this wave
        self._dependencies = Dependencies(screen, pace)

    async def screen_until_a_round_is_due(self) -> bool:
        """Run rollouts while they are worth more than a new round. False when the gate is due."""
        jobs, planned = self._jobs, False
        while not self._is_out_of_time():
            if self._free_slots() > 0:
                if self._probes:
                    jobs.start("rollout", self._screen.run(*self._probes.popleft()))
                    continue
                if self._owed > 0 and self._may_write(self._pace.outlook()):
                    self._owed, self.rounds = self._owed - 1, self.rounds + 1
                    return True
                if not planned or (not jobs and self._screen.waiting):
                    self._weigh(outlook := self._pace.outlook())
                    self._plan(outlook)
                    planned = True
                    continue
            if not jobs or self._only_stragglers():
                break
            await jobs.wait_for_a_slot()
            planned = False
        await jobs.cancel()
        self._screen.beliefs.fit()
        await self._dependencies.check(is_settled=True)
        self._screen.drop(self._dependencies.losers())
        return False

    def _weigh(self, outlook: Outlook) -> None:
        """Take in the latest evidence and commits, and drop what is hopeless."""
        screen = self._screen
        if self._search.population.members:
            self._search.budget.hold(self._pace.gate_size, self._pace.gate_dollars)
        for merged in screen.update():
            self._pace.note_merge(merged)
        screen.drop(self._dependencies.losers())
        self._drop_hopeless(outlook)

    def _plan(self, outlook: Outlook) -> None:
        """Line up the rollouts that are worth their price, and rounds for the slots left over."""
        screen, jobs, width = self._screen, self._jobs, self._pace.width(outlook)
        is_scarce = outlook.limit != "hours" and not self._are_rollouts_cheap(outlook)
        self._most_running = RUNNING_SHARE * len(screen.panel) if is_scarce else math.inf
        free, writing = self._free_slots(), jobs.count("round")
        room = width - writing - len(screen.waiting) if self._may_write(outlook) else 0
        is_idle = not self._has_budget(outlook) or (room <= 0 < width - 1 and writing > 0)
        self._line_up(outlook, free, max(0 if is_idle else self._pace.success_rate, IDLE_DISCOUNT))
        is_settled = not self._probes and not jobs.count("rollout")
        # A round that runs alone waits for the evidence, if there is any that it needs.
        must_wait = width == 1 and (screen.beliefs.commits or self._are_rollouts_cheap(outlook))
        is_swept = screen.beliefs.seen.mean() >= SWEPT
        is_starved = bool(is_swept and not must_wait and len(self._probes) < free)
        self._owed = room if is_settled else min(room, is_starved)
        # The last checks run beside the last rollouts, or the gate would wait for them.
        is_ending = self._spare(outlook) < ENDING * (self._search.config.workers - 1)
        if (is_settled or is_starved or is_ending) and self._dependencies.doubts(is_settled):
            jobs.start("check", self._dependencies.check(is_settled))
        if jobs.count("check") and (width == 1 or self._search.config.workers == 1):
            self._owed = 0  # Nothing is gained by writing on a commit that may be about to go.
        elif is_settled and screen.waiting and not writing:
            screen.drop_undecided()

    def _drop_hopeless(self, outlook: Outlook) -> None:
        """The costlier or the rarer new commits are, the less upside it takes to stay."""
        screen = self._screen
        share = GIVING_UP * (SCREENING / (SCREENING + outlook.commit_price)) ** 2
        hopeless = set(
            screen.beliefs.hopeless(share * self._pace.success_rate * screen.beliefs.promise)
        )
        spared = screen.stack.with_dependencies(screen.stack.attempts.keys() - hopeless)
        screen.drop(dict.fromkeys(sorted(hopeless.difference(spared)), ""))

    def _line_up(self, outlook: Outlook, free: int, discount: float) -> None:
        beliefs = self._screen.beliefs
        count = int(min(max(BATCH * beliefs.tasks, free), self._spare(outlook)))
        if count < 1 or not (beliefs.commits or self._has_budget(outlook)):
            return
        commit_price = min(outlook.commit_price, CHEAP * beliefs.tasks)
        # A rollout must bring as much as the same spend would bring as part of a new commit.
        price = discount * ROLLOUT_WORTH * beliefs.promise / (SCREENING + commit_price)
        probes = beliefs.worth_running(count, price)
        if self._are_rollouts_cheap(outlook) and not probes and beliefs.commits:
            probes = beliefs.worth_recording(count)
        # One tree's rollouts run in a row, which lets a provider reuse their shared prompt.
        self._probes = deque(sorted(probes))

    def _are_rollouts_cheap(self, outlook: Outlook) -> bool:
        return outlook.round_price >= CHEAP * len(self._screen.panel)

    def _free_slots(self) -> int:
        """A first sweep of the panel wastes nothing, so it may use them all."""
        most = self._most_running if self._screen.beliefs.commits else math.inf
        return math.ceil(min(self._jobs.free_slots(), most - self._jobs.count("rollout")))

    def _may_write(self, outlook: Outlook) -> bool:
        rollouts = self._search.store.spent().rollouts - self._rollouts_before
        is_gate_due = self.rounds >= self._fewest_rounds and self._pace.is_gate_due(
            outlook, self.rounds, rollouts
        )
        is_open = bool(self._search.population.members) and self.rounds < self._most_rounds
        return is_open and self._has_budget(outlook) and not is_gate_due

    def _has_budget(self, outlook: Outlook) -> bool:
        return outlook.affords_round and not (
            self._jobs.stop_reason or self._search.population.perfect
        )

    def _spare(self, outlook: Outlook) -> float:
        """Rollouts that screening may still start, with some left to check dependencies."""
        if self._jobs.out_of_rollouts or self._search.population.perfect:
            return 0
        kept = self._screen.beliefs.kept
        return outlook.rollouts - (len(kept) if len(self._screen.trunk()) > len(kept) else 0)

    def _only_stragglers(self) -> bool:
        """The last few rollouts that the budget buys are not worth holding up the gate."""
        jobs = self._jobs
        are_few = jobs.count("rollout") == len(jobs) <= self._search.config.workers * STRAGGLERS
        return are_few and not self._probes and self._spare(self._pace.outlook()) < 1

    def _is_out_of_time(self) -> bool:
        search = self._search
        return bool(search.budget.limits.hours and search.population.members) and (
            self._pace.outlook().out_of_time
        )
