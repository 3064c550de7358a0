"""The baseline and every accepted mutant, with their val pass rates."""

from __future__ import annotations

import random
from collections import defaultdict
from collections.abc import Collection, Sequence
from statistics import fmean

from metaopt.evaluation import Evaluator
from metaopt.git import CandidateRepo
from metaopt.records import Candidate, Member, Rollout, best_of
from metaopt.stats import boltzmann, paired_gain
from metaopt.store import Key, Store

STALE_TRIALS = Key[Sequence[str]]("stale_trials", ())  # from before conditions last changed


class Population:
    def __init__(
        self,
        baseline: Candidate,
        store: Store,
        repo: CandidateRepo,
        evaluator: Evaluator,
        val_size: int,
    ) -> None:
        self.baseline = baseline
        self.members = {member.candidate: member for member in store.population()}
        self._beaten = store.beaten()
        self._store = store
        self._repo = repo
        self._evaluator = evaluator
        self._val_size = val_size
        if self.members:
            evaluator.budget.expect_finalist(self.best.candidate.tree)

    @property
    def best(self) -> Member:
        return best_of(self.members.values(), self._beaten)

    @property
    def leader(self) -> Candidate:
        """The baseline, until it has its score."""
        return self.best.candidate if self.members else self.baseline

    @property
    def perfect(self) -> bool:
        """Nothing can be strictly better. One clean sweep by a noisy agent may be luck."""
        if not self.members:
            return False
        best, store = self.best, self._store
        return best.val == 1 and (
            self._evaluator.repeatable
            or store.count_rollouts(best.candidate.tree, "val") >= 2 * self._val_size
        )

    def sample(
        self, rng: random.Random, temperature: float, skip: Collection[Candidate] = ()
    ) -> Candidate:
        others = [member for member in self.members.values() if member.candidate not in skip]
        members = sorted(others or self.members.values(), key=lambda member: -member.val)
        weights = boltzmann([member.val for member in members], temperature)
        return rng.choices(members, weights)[0].candidate

    def add(self, candidate: Candidate, attempt: int | None, beat: Candidate | None = None) -> None:
        val = self._store.mean_quality(candidate.tree, "val")
        self.members.setdefault(candidate, Member(candidate, attempt, val, self._store.spent()))
        self._beaten |= {beat.id} if beat else set()
        self.rescore(candidate)

    def note_gate(self, parent: Candidate, fresh: Sequence[Rollout]) -> None:
        """Rescores a parent. If it shows that conditions changed, every older score moves too."""
        trial = fresh[0].trial
        latest = {
            task: passed for (task, of), passed in self._passes(parent).items() if of != trial
        }
        pairs = [(latest[r.task], r.passed) for r in fresh if r.graded and r.task in latest]
        drift = paired_gain([old for old, _ in pairs], [new for _, new in pairs])
        if drift.verdict != "inconclusive":
            shift = fmean(r.passed for r in fresh if r.graded) - self.members[parent].val
            trials = {of for member in self.members for _, of in self._passes(member)}
            self._store.save(STALE_TRIALS, [*self._store.load(STALE_TRIALS), *(trials - {trial})])
            for member in list(self.members.values()):
                # Only rollouts can show that a member is perfect.
                highest = max(member.val, 1 - 1 / self._val_size)
                self._save(member._replace(val=min(max(member.val + shift, 0), highest)))
        self.rescore(parent)

    def rescore(self, candidate: Candidate) -> None:
        """Every task weighs the same, however often it was run."""
        member, by_task = self.members[candidate], defaultdict(list)
        for (task, _), passed in self._passes(candidate).items():
            by_task[task].append(passed)
        if by_task:
            self._save(member._replace(val=fmean(map(fmean, by_task.values()))))
        self._repo.branch("best", self.best.candidate.id)
        self._evaluator.budget.expect_finalist(self.best.candidate.tree)

    def _passes(self, candidate: Candidate) -> dict[tuple[str, str], bool]:
        """Its val results under the present conditions, by task and trial."""
        stale = set(self._store.load(STALE_TRIALS))
        passes = self._store.passes(candidate.tree, "val")
        return {key: passed for key, passed in passes.items() if key[1] not in stale}

    def _save(self, member: Member) -> None:
        self.members[member.candidate] = member
        self._store.save_member(member)
