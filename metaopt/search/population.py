"""The baseline and every accepted mutant, with their val pass rates."""

from __future__ import annotations

import random
from collections.abc import Collection

from metaopt.evaluation import Evaluator
from metaopt.git import CandidateRepo
from metaopt.records import Candidate, Member, best_of
from metaopt.stats import boltzmann
from metaopt.store import Store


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
        self._store = store
        self._repo = repo
        self._evaluator = evaluator
        self._val_size = val_size
        if self.members:
            evaluator.budget.expect_finalist(self.best.candidate.tree)

    @property
    def best(self) -> Member:
        return best_of(self.members.values())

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

    def add(self, candidate: Candidate, attempt: int | None) -> None:
        self.members.setdefault(candidate, Member(candidate, attempt, 0.0, self._store.spent()))
        self.rescore(candidate)

    def rescore(self, candidate: Candidate) -> None:
        member = self.members[candidate]._replace(val=self._store.pass_rate(candidate.tree, "val"))
        self.members[candidate] = member
        self._store.save_member(member)
        self._repo.branch("best", self.best.candidate.id)
        self._evaluator.budget.expect_finalist(self.best.candidate.tree)
