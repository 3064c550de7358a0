"""What each commit does to tasks at large, pooled over every task's flips.

A commit fixes some share of the failing tasks and breaks some share of the passing ones. It may
also fix one task that it was written for, which says little about unseen tasks. How common each
share is among this run's commits is learned as the run goes (empirical Bayes).
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from metaopt.search.pooled.inference.task_states import Array, normalized

# The priors say that most commits do nothing, and that small effects are commoner than large ones.
FIX_PRIOR = {0.0: 0.5, 0.03: 0.3, 0.08: 0.14, 0.2: 0.05, 0.6: 0.01}
BREAK_PRIOR = {0.0: 0.75, 0.02: 0.09, 0.06: 0.09, 0.17: 0.045, 0.42: 0.01, 0.95: 0.015}
OWN_FIX = 0.3  # the prior chance that a commit fixes a task that it was written for
CERTAIN = 0.95  # the rate on that task if it does, since a fix may still not show
PRIOR_WEIGHT = 25  # in commits
MEMORY = 60  # dropped commits; older ones say little about what the editor can still do


class Effects:
    """The effects that a commit can have in one direction, and how common each is."""

    def __init__(self, prior: dict[float, float], own_fix: float = 0.0) -> None:
        """Each share comes twice if `own_fix` is possible: first without it, and then with it."""
        chances = (1 - own_fix, own_fix) if own_fix else (1.0,)
        self.shares: Array = np.tile(np.array(list(prior), "f"), len(chances))
        self.fixes_own: Array = np.repeat(np.arange(len(chances), dtype="f"), len(prior))
        self.mix = self._prior = normalized(np.outer(chances, list(prior.values())).ravel())
        self._dropped = self._likelihood = np.zeros((0, len(self.shares)), "f")

    def prior_rates(self, aims: Array, focus: Array) -> Array:
        """[task]: the chance that a new commit moves it. The arguments are as in `fit`."""
        shares = np.minimum(self.shares[:, None] * focus, CERTAIN)
        rates: Array = self.mix @ shares + CERTAIN * (self.mix @ self.fixes_own) * aims
        return rates

    def fit(self, aims: Array, focus: Array, rates: Array, slope: Array) -> tuple[Array, Array]:
        """Each commit's effect, [commit, effect], and its rate on each task as the others judge it.

        The arguments are [commit, task]: the chance that the task is the commit's own, the factor
        on the commit's share there, its rate so far, and the slope of its likelihood in that rate.
        """
        rates, slope, aims = rates[:, None], slope[:, None], aims[:, None]
        shares = np.minimum(self.shares[:, None] * focus[:, None], CERTAIN)
        fixes_own = self.fixes_own[:, None]
        likelihood = np.maximum(1 + (shares - rates) * slope, 1e-4)
        as_own = aims * np.maximum(1 + (CERTAIN - rates) * slope, 1e-4) / likelihood
        any_own = as_own.sum(2, keepdims=True)
        own_factor = np.where(fixes_own, any_own, 1)
        evidence = np.log(likelihood).sum(2) + np.log(own_factor[..., 0])
        self._likelihood = np.exp(evidence - evidence.max(1, keepdims=True))
        seen = normalized(np.concatenate([self._dropped, self._likelihood]) * self.mix)
        self.mix = normalized(seen.sum(0) + PRIOR_WEIGHT * self._prior)
        belief = normalized(self._likelihood * self.mix)
        # Without a task's own evidence, either another task is the commit's own, or this one is.
        others = belief[..., None] / likelihood / own_factor
        is_other = others * np.where(fixes_own, np.maximum(any_own - as_own, 0), 1)
        is_own = others * fixes_own * aims
        return belief, (is_other * shares + is_own * CERTAIN).sum(1) / (is_other + is_own).sum(1)

    def remember(self, commits: Sequence[int]) -> None:
        """Go on learning from commits that leave the stack, given by position."""
        self._dropped = np.concatenate([self._dropped, self._likelihood[commits]])[-MEMORY:]


class Prospects(NamedTuple):
    """For each commit, in pass rate."""

    gain: Array  # expected
    upside: Array  # expected, if it could be dropped on learning that it loses
    stakes: Array  # [2, commit]: what knowing its fixes, or its breaks, would add to the choice


def prospects(fixing: Array, breaking: Array, won: Array, lost: Array) -> Prospects:
    """Given beliefs about each effect and what it would win or lose, all [commit, effect]."""
    net = won[:, :, None] - lost[:, None]
    knowing_fixes = (net * breaking[:, None]).sum(2)
    knowing_breaks = (net * fixing[:, :, None]).sum(1)
    gain = (knowing_fixes * fixing).sum(1)
    upside = (np.maximum(net, 0) * fixing[:, :, None] * breaking[:, None]).sum((1, 2))
    halves = ((knowing_fixes, fixing), (knowing_breaks, breaking))
    partly = np.stack([(np.maximum(known, 0) * belief).sum(1) for known, belief in halves])
    # One half can be worthless alone and still matter with the other, so the two values are mixed.
    stakes = np.maximum((2 * partly + upside) / 3 - np.maximum(gain, 0), 0)
    return Prospects(gain, upside, stakes)
