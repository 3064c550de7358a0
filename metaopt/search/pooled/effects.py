"""What each edit does to tasks at large, pooled over every task's flips.

An edit fixes some share of the failing tasks and breaks some share of the passing ones. How common
each share is among this run's edits is learned as the run goes (empirical Bayes).
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from metaopt.search.pooled.ladder import Array, normalized

FIX_SHARES = (0.0, 0.03, 0.075, 0.15, 0.32)
FIX_PRIOR = (0.57, 0.34, 0.076, 0.012, 0.002)
USUAL_PANEL = 150  # tasks; a smaller panel can tell only larger shares from none
OWN_TASK = (0.01, 0.95)  # an edit misses or fixes the task that it was shown
OWN_TASK_PRIOR = (0.7, 0.3)
BREAK_SHARES = (0.0, 0.018, 0.06, 0.17, 0.42, 0.95)
BREAK_PRIOR = (0.765, 0.075, 0.09, 0.045, 0.01, 0.015)
PRIOR_WEIGHT = 25  # in edits
MEMORY = 60  # dropped edits; older ones say little about what the editor can still do
CLUTTER = 0.001  # of pass rate: what an edit must gain to be worth carrying


class Kinds:
    """The kinds of edit in one direction, fixing or breaking, and how common each is."""

    def __init__(self, shares: Array, prior: Array, own: Array | None = None) -> None:
        self.shares = shares
        self.own = own  # the rate on the task that was shown, which proves little
        self.prior = self.mix = prior
        self.past: Array = np.zeros((0, len(shares)), np.float32)  # likelihoods of dropped edits
        self._likelihood = self.past

    @classmethod
    def of_fixing(cls, tasks: int) -> Kinds:
        shares = np.minimum(np.array(FIX_SHARES, "f") * (USUAL_PANEL / tasks) ** 0.73, 0.6)
        prior = normalized(np.outer(OWN_TASK_PRIOR, FIX_PRIOR).ravel())
        return cls(np.tile(shares, 2), prior, np.repeat(np.array(OWN_TASK, "f"), len(shares)))

    @classmethod
    def of_breaking(cls) -> Kinds:
        return cls(np.array(BREAK_SHARES, "f"), np.array(BREAK_PRIOR, "f"))

    def table(self, shown: Sequence[int], tasks: int) -> Array:
        """[edit, kind, task]: the chance that the edit bears on the task."""
        table = np.tile(self.shares[:, None], (len(shown), 1, tasks))
        if self.own is not None:
            table[np.arange(len(shown)), :, shown] = self.own
        return table

    def fit(self, shown: Sequence[int], rates: Array, slope: Array) -> tuple[Array, Array]:
        """Each edit's kind, [edit, kind], and its rate on each task as judged by the others."""
        table = self.table(shown, rates.shape[1])
        says = np.maximum(1 + (table - rates[:, None]) * slope[:, None], 1e-4)
        evidence = np.log(says).sum(2)
        self._likelihood = np.exp(evidence - evidence.max(1, keepdims=True))
        seen = normalized(np.concatenate([self.past, self._likelihood]) * self.mix)
        self.mix = normalized(seen.sum(0) + PRIOR_WEIGHT * self.prior)
        belief = normalized(self._likelihood * self.mix)
        others = belief[..., None] / says
        return belief, (others * table).sum(1) / others.sum(1)

    def remember(self, edits: Sequence[int]) -> None:
        self.past = np.concatenate([self.past, self._likelihood[edits]])[-MEMORY:]


class Prospects(NamedTuple):
    """For each edit, in pass rate."""

    gain: Array  # expected
    upside: Array  # expected, if it could be dropped on learning that it loses
    stakes: Array  # [2, edit]: what knowing its fixes, or its breaks, would add to the choice


def prospects(fixing: Array, breaking: Array, won: Array, lost: Array) -> Prospects:
    """Beliefs about each edit's kinds, and what each kind would win or lose: all [edit, kind]."""
    net = won[:, :, None] - lost[:, None] - CLUTTER
    knowing_fixes = (net * breaking[:, None]).sum(2)
    knowing_breaks = (net * fixing[:, :, None]).sum(1)
    gain = (knowing_fixes * fixing).sum(1)
    upside = (np.maximum(net, 0) * fixing[:, :, None] * breaking[:, None]).sum((1, 2))
    halves = ((knowing_fixes, fixing), (knowing_breaks, breaking))
    partly = np.stack([(np.maximum(known, 0) * belief).sum(1) for known, belief in halves])
    # One half can be worthless alone and still matter with the other.
    stakes = np.maximum(0.7 * partly + 0.3 * upside - np.maximum(gain, 0), 0)
    return Prospects(gain, upside, stakes)
