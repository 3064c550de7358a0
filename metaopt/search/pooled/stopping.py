"""When a parent has nothing left to fix, and when the whole search is over."""

from __future__ import annotations

from metaopt.editing.brief import prompt
from metaopt.records import Candidate, Rollout
from metaopt.search.commits import attempts_in
from metaopt.search.pooled.jobs import Jobs
from metaopt.search.pooled.pace import Pace
from metaopt.search.pooled.parents import wants_another_approach
from metaopt.search.pooled.results import NO_FAILURES, NOTHING_FIXABLE, has_new_failures
from metaopt.search.pooled.saved import SAVED, SavedSearch
from metaopt.search.pooled.screening.screen import Screen
from metaopt.search.state import NothingLeft, Search

DECLINED = "declined"  # It ends the rounds on one parent, and is never the search's stop reason.
LARGEST_PANEL = 2400  # train tasks; the panel doubles up to this while they all come to pass
TRIES_PER_FAILURE = 4  # commits in a row that are dropped, before the failures count as unfixable
PLATEAU = 16  # commits in a row that are dropped, after which the editor is told


class Stopping:
    def __init__(self, search: Search, pace: Pace, jobs: Jobs, saved: SavedSearch) -> None:
        self.exhausted: dict[Candidate, str] = {}  # members with nothing left to fix, and why
        self._search, self._pace, self._jobs, self._saved = search, pace, jobs, saved

    def check_progress(self, tip: Candidate, failures: int) -> str:
        """A hint for an editor on a plateau. Raises NothingLeft once every failure is given up."""
        if tip.tree in self._saved.declined:
            raise NothingLeft(DECLINED)
        in_vain = self._search.store.count_dropped_since_a_gain()
        if in_vain >= max(TRIES_PER_FAILURE * failures, PLATEAU):
            raise NothingLeft(NOTHING_FIXABLE)
        return prompt("plateau", count=in_vain) if in_vain >= PLATEAU else ""

    async def weigh_decline(self, screen: Screen, tip: Candidate, shown: list[Rollout]) -> None:
        """It ends the work on these files, unless stale results hid some of their failures."""
        if not await has_new_failures(screen, self._pace, tip.tree, shown):
            self._saved.declined.append(tip.tree)
            self._search.store.save(SAVED, self._saved)
            self._jobs.stop_reason = self._jobs.stop_reason or DECLINED

    def reason(self, mutant: Candidate) -> str:
        """Why the search is over, if it is. One parent's lack of failures need not end it."""
        search, saved = self._search, self._saved
        reason, self._jobs.stop_reason = self._jobs.stop_reason, ""
        outlook = self._pace.outlook()
        if search.population.perfect:
            return "perfect"
        if reason == DECLINED:  # Other rounds may have changed the files since.
            reason = NOTHING_FIXABLE if mutant.tree in saved.declined else ""
        if reason not in (NO_FAILURES, NOTHING_FIXABLE):
            return reason or ("" if outlook.affords_round else outlook.limit)
        if not outlook.affords_round:
            return reason
        if saved.panel < (widest := min(len(search.splits.train), LARGEST_PANEL)):
            saved.panel, saved.declined = min(2 * saved.panel, widest), []
            return ""
        held = set(attempts_in(search.repo, mutant))
        for member in search.population.members:
            if held.issuperset(attempts_in(search.repo, member)):
                self.exhausted[member] = reason
        if wants_another_approach(search, self._pace, outlook, saved.approaches):
            return ""
        return self.exhausted.get(search.population.best.candidate, "")
