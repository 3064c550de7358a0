"""The baseline and every accepted mutant, with their quality and cost on val."""

from __future__ import annotations

import math
import random
from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence
from functools import cached_property
from statistics import fmean, variance

from metaopt.evaluation import Evaluator
from metaopt.git import CandidateRepo
from metaopt.objective import ROUNDING
from metaopt.records import Candidate, Member, Rollout, Splits, best_of
from metaopt.stats import boltzmann
from metaopt.store import Key, Store

STALE_TRIALS = Key[Sequence[str]]("stale_trials", ())  # from before conditions last changed


class Population:
    def __init__(
        self,
        baseline: Candidate,
        store: Store,
        repo: CandidateRepo,
        evaluator: Evaluator,
        splits: Splits,
    ) -> None:
        self.baseline = baseline
        self.members = {member.candidate: member for member in store.population()}
        self._beaten = store.beaten()
        self._store = store
        self._repo = repo
        self._evaluator = evaluator
        self._val_size, self._test = len(splits.val), splits.test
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
        if not self.members or self._evaluator.objective.minimize:
            return False
        best, store = self.best, self._store
        return best.val == 1 and (
            self._evaluator.repeatable
            or store.count_rollouts(best.candidate.tree, "val") >= 2 * self._val_size
        )

    @cached_property
    def allowed_loss(self) -> float:
        return self._evaluator.objective.allowed_loss([task.group for task in self._test])

    @property
    def reference_val(self) -> float:
        """The baseline's, on its own model."""
        if self._evaluator.objective.candidate_model:
            return self._store.mean_quality(self._store.state.reference, "val")
        return self.members[self.baseline].val

    @property
    def floor(self) -> float:
        """The least val quality at which a saving counts.

        A noisy agent gets one standard error more, or half of all harmless savings would be
        rejected. The final test makes no such allowance.
        """
        if not self._evaluator.objective.minimize:
            return 0.0
        error = math.sqrt(2 * noise(self._store, self.baseline.tree) / self._val_size)
        return self.reference_val - self.allowed_loss - error

    def describe_best(self) -> str:
        objective, best = self._evaluator.objective, self.best
        saving = f", {objective.describe_saving(best.saving)}" if best.saving else ""
        return f"best val {best.val:.1%} (baseline {self.reference_val:.1%}){saving}"

    def sample(
        self, rng: random.Random, temperature: float, skip: Collection[Candidate] = ()
    ) -> Candidate:
        others = [member for member in self.members.values() if member.candidate not in skip]
        members = sorted(others or self.members.values(), key=lambda member: -member.merit)
        weights = boltzmann([member.merit for member in members], temperature)
        return rng.choices(members, weights)[0].candidate

    def add(self, candidate: Candidate, attempt: int | None, beat: Candidate | None = None) -> None:
        val = self._store.mean_quality(candidate.tree, "val")
        self.members.setdefault(candidate, Member(candidate, attempt, val, self._store.spent()))
        self._beaten |= {beat.id} if beat else set()
        self.rescore(candidate)

    def note_gate(self, parent: Candidate, fresh: Sequence[Rollout]) -> None:
        """Rescores a parent. If it shows that conditions changed, every older score moves too."""
        objective, trial = self._evaluator.objective, fresh[0].trial
        latest = {task: was for (task, of), was in self._qualities(parent).items() if of != trial}
        now = {rollout.task: objective.quality(rollout) for rollout in fresh if rollout.graded}
        both = [task for task in now if task in latest]
        drift = objective.gain([latest[task] for task in both], [now[task] for task in both])
        if drift.verdict != "inconclusive":
            shift = fmean(now.values()) - self.members[parent].val
            trials = {of for member in self.members for _, of in self._qualities(member)}
            self._store.save(STALE_TRIALS, [*self._store.load(STALE_TRIALS), *(trials - {trial})])
            for member in list(self.members.values()):
                # Only rollouts can show that a member is perfect.
                highest = max(member.val, 1 - 1 / self._val_size)
                self._save(member._replace(val=min(max(member.val + shift, 0), highest)))
        self.rescore(parent)

    def rescore(self, candidate: Candidate) -> None:
        """Every task weighs the same, however often it was run."""
        if by_task := _by_task(self._qualities(candidate)):
            self._save(self.members[candidate]._replace(val=fmean(map(fmean, by_task))))
        self._rescore_savings()
        self._repo.branch("best", self.best.candidate.id)
        self._evaluator.budget.expect_finalist(self.best.candidate.tree)

    def expel(self, candidates: Iterable[Candidate]) -> None:
        """Call it once their gates are recorded as rejections."""
        for candidate in candidates:
            self._store.delete_member(self.members.pop(candidate))
        self._beaten = self._store.beaten()
        self.rescore(self.baseline)

    def _rescore_savings(self) -> None:
        """Every member's, since the baseline's figures may have moved."""
        objective, store = self._evaluator.objective, self._store
        if unit := objective.minimize:
            whole = store.mean_cost(store.state.reference, "val", unit)
            floor = self.floor - ROUNDING
            for member in list(self.members.values()):
                saving = 1 - store.mean_cost(member.candidate.tree, "val", unit) / whole
                self._save(member._replace(saving=saving if member.val >= floor else None))

    def _qualities(self, candidate: Candidate) -> dict[tuple[str, str], float]:
        """Its val results under the present conditions, by task and trial."""
        stale = set(self._store.load(STALE_TRIALS))
        known = self._store.qualities(candidate.tree, "val")
        return {key: quality for key, quality in known.items() if key[1] not in stale}

    def _save(self, member: Member) -> None:
        self.members[member.candidate] = member
        self._store.save_member(member)


def noise(store: Store, tree: str) -> float:
    """The variance of quality between two trials of one val task. 0 until some were repeated."""
    repeated = [trials for trials in _by_task(store.qualities(tree, "val")) if len(trials) > 1]
    return fmean(map(variance, repeated)) if repeated else 0.0


def _by_task(qualities: Mapping[tuple[str, str], float]) -> list[list[float]]:
    by_task = defaultdict(list)
    for (task, _), quality in qualities.items():
        by_task[task].append(quality)
    return list(by_task.values())
