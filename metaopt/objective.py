"""What counts as better. The search, the final test and the reports all ask this one place."""

from __future__ import annotations

from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from statistics import fmean
from typing import Literal, NamedTuple

from metaopt.records import Rollout, Task, as_text
from metaopt.stats import (
    Gain,
    first_where,
    paired_gain,
    paired_saving,
    paired_score_gain,
    standard_errors,
)

Rollouts = Sequence[Rollout]
Cost = Literal["dollars", "tokens", "seconds"]
COST_FIELDS = {"dollars": "dollars", "tokens": "tokens", "seconds": "agent_seconds"}  # of a Rollout

# Follows a tree's id where it runs on the configured model, while candidates run on another.
AS_CONFIGURED = "@baseline"
ROUNDING = 1e-9
LEAST_SAVING = 0.01  # A smaller share of the cost is not worth a reviewer's time.
CLEAR = 1.5  # standard errors, beyond which the search takes a change in cost for real
TRUE_MARKS = ("true", "yes", "y", "x", "1", "1.0")
FALSE_MARKS = ("false", "no", "n", "", "0", "0.0", "null")


class Comparison(NamedTuple):
    gain: Gain  # in quality
    saving: Gain | None  # as a share of the cost, where one is minimized
    verdict: str


@dataclass(frozen=True)
class Objective:
    maximize: Literal["pass_rate", "score"] = "pass_rate"  # the quality
    minimize: Cost | None = None
    tolerance: float = 0.0  # the quality that may be lost for a saving
    must_pass: str | None = None  # a task column
    candidate_model: str | None = None  # the [models] table that stands in for `default`
    is_automatic: bool = False  # The baseline's results chose `maximize`.

    @property
    def measure(self) -> str:
        return "mean score" if self.maximize == "score" else "pass rate"

    def describe(self) -> str:
        aim = f"the highest {self.measure}"
        if self.minimize:
            model = f" on [models.{self.candidate_model}]" if self.candidate_model else ""
            loss = f"{100 * self.tolerance:g} points of {self.measure}"
            aim = f"the fewest {self.minimize} per task{model}, losing at most {loss}"
        return f"{aim}, and no `{self.must_pass}` task broken" if self.must_pass else aim

    def quality(self, rollout: Rollout) -> float:
        return rollout.score if self.maximize == "score" else rollout.passed

    def mean_quality(self, rollouts: Rollouts) -> float:
        return fmean(map(self.quality, rollouts))

    def changes(self, before: Rollouts, after: Rollouts) -> list[float]:
        """The change in quality of each pair."""
        pairs = zip(before, after, strict=True)
        return [round(self.quality(new) - self.quality(old), 9) for old, new in pairs]

    def cost(self, rollout: Rollout) -> float:
        """The amount that is minimized; 0 if none is."""
        return getattr(rollout, COST_FIELDS[self.minimize]) if self.minimize else 0.0

    def savings(self, before: Rollouts, after: Rollouts) -> list[float]:
        pairs = zip(before, self._costs_beside(before, after), strict=True)
        return [self.cost(old) - new for old, new in pairs]

    def _costs_beside(self, others: Rollouts, own: Rollouts) -> list[float]:
        if not self.minimize:
            return [0.0] * len(own)
        return costs_beside(others, own, COST_FIELDS[self.minimize])

    def is_solved(self, rollout: Rollout) -> bool:
        return self.quality(rollout) >= 1

    def can_improve(self, rollout: Rollout) -> bool:
        return bool(self.minimize) or not self.is_solved(rollout)

    def must_hold(self, task: Task) -> bool:
        return bool(self.must_pass) and mark_of(task, self.must_pass or "") in TRUE_MARKS

    def reference(self, baseline: str) -> str:
        """The tree, as rollouts name it, that candidates are finally compared with."""
        return baseline + AS_CONFIGURED if self.candidate_model else baseline

    def clear_saving(self, before: Rollouts, after: Rollouts, is_exact: bool) -> float:
        """The share of the cost that is saved, or added if negative. Noise counts as none."""
        saved = self.savings(before, after)
        whole = sum(map(self.cost, before)) or sum(map(self.cost, after))
        is_clear = is_exact or abs(standard_errors(saved)) >= CLEAR
        share = sum(saved) / whole if whole and is_clear else 0.0
        return share if abs(share) >= LEAST_SAVING else 0.0

    def describe_saving(self, share: float) -> str:
        less = {"dollars": "less money", "tokens": "fewer tokens", "seconds": "less time"}
        saved = less[self.minimize or "dollars"]
        return f"{abs(share):.0%} {saved if share >= 0 else 'more ' + saved.split()[1]}"

    def prefers(self, before: Rollouts, after: Rollouts, saving: float, floor: float) -> bool:
        """The gate's rule. `floor` is the least quality that a saving may leave.

        A parent below the floor must gain quality first, and may pay for that.
        """
        gain, old = sum(self.changes(before, after)) / len(before), self.mean_quality(before)
        if saving > 0:
            return gain >= min(floor - old, 0) - ROUNDING
        return gain > ROUNDING and (saving == 0 or old < floor - ROUNDING)

    def gain(
        self,
        before: Sequence[float],
        after: Sequence[float],
        groups: Sequence[Hashable] | None = None,
        look: int = 1,
    ) -> Gain:
        """From paired qualities."""
        interval = paired_score_gain if self.maximize == "score" else paired_gain
        return interval(before, after, groups=groups, look=look)

    def margin(self, groups: Sequence[Hashable]) -> float:
        """The loss that these tasks cannot rule out, even if none of them changes."""
        return -self.gain([1] * len(groups), [1] * len(groups), groups).low

    def allowed_loss(self, groups: Sequence[Hashable]) -> float:
        """The most quality that a search gives up, given the groups of its test tasks.

        A larger loss could not be shown to be within the tolerance. If not even a loss of zero
        could, there is no verdict to protect, and it is the whole tolerance.
        """
        size = len(groups)

        def is_too_much(loss: float) -> bool:
            after = [float(place >= loss * size) for place in range(size)]
            after = [1 - loss] * size if self.maximize == "score" else after
            return self.gain([1] * size, after, groups).low < -self.tolerance

        return self.tolerance if is_too_much(0) else first_where(is_too_much, 0, self.tolerance, 12)

    def compare(
        self, before: Rollouts, after: Rollouts, groups: Sequence[Hashable], look: int
    ) -> Comparison:
        """What pairs on unseen tasks show. `groups` and `look` are as in `paired_gain`."""
        old, new = (list(map(self.quality, side)) for side in (before, after))
        gain = self.gain(old, new, groups, look)
        if not self.minimize:
            return Comparison(gain, None, gain.verdict)
        old, new = list(map(self.cost, before)), self._costs_beside(before, after)
        saving = paired_saving(old, new, groups=groups, look=look)
        if any(rollout.crashed for rollout in before):  # Nor do these show that the cost rose.
            hopeful = paired_saving(
                self._costs_beside(after, before), new, groups=groups, look=look
            )
            saving = saving._replace(high=max(saving.high, hopeful.high))
        if saving.high < 0 or gain.high < -self.tolerance:
            return Comparison(gain, saving, "worse")
        is_shown = saving.low > 0 and gain.low >= -self.tolerance
        return Comparison(gain, saving, "improved" if is_shown else "inconclusive")


def costs_beside(others: Rollouts, own: Rollouts, field: str) -> list[float]:
    """The cost of each of `own`. A crash is no saving, so it costs at least what its pair did."""
    return [
        max(getattr(rollout, field), getattr(other, field) if rollout.crashed else 0)
        for other, rollout in zip(others, own, strict=True)
    ]


def mark_of(task: Task, column: str) -> str:
    return as_text(task.extra.get(column, "")).strip().casefold()


def needs_scores(baseline: Rollouts) -> bool:
    """Whether the pass rate is blind here: nobody said what passes, and only scores differ."""
    graded = [rollout for rollout in baseline if not rollout.crashed]
    is_open = all(rollout.score_only and not rollout.passed for rollout in graded)
    return is_open and any(rollout.score for rollout in graded)
