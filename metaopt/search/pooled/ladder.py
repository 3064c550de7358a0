"""The states that a task can be in, from failing outright to passing reliably."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cache

import numpy as np
from numpy.typing import NDArray

Array = NDArray[np.floating]

PASS = 10  # an outcome is a pass, or the tenth in which a failure's partial score lies
FLAKY = (0.07, 0.35, 0.65, 0.93)  # pass chances of the states between the two ends
PARTIAL_WORTH = 0.5  # of a full score that still fails, next to a pass
PARTIAL_MOVES = 0.5  # how often an edit moves a failure's score, next to how often it fixes one


def outcome_of(passed: bool, score: float) -> int:
    return PASS if passed else min(int(score * PASS + 1e-6), PASS - 1)


def normalized(weights: Array, axis: int = -1) -> Array:
    shares: Array = (weights / weights.sum(axis, keepdims=True)).astype(np.float32, copy=False)
    return shares


def entropy(chances: Array, axis: int) -> Array:
    nats: Array = -(chances * np.log(chances)).sum(axis)
    return nats


@dataclass(frozen=True)
class Ladder:
    outcomes: list[int]  # those that can occur
    emission: Array  # [state, outcome]
    passing: Array  # [state], the chance of a pass
    worth: Array  # [state], the same with partial credit
    prior: Array  # [state]
    climbs: Array  # [state, state], moves to a higher partial score

    def moves(self, occupancy: Array) -> Array:
        """[up or down, from, to]: where a task goes when an edit bears on it."""
        rise = self.passing[None] - self.passing[:, None]
        up, down = (occupancy * np.maximum(sign * rise, 0) for sign in (1, -1))
        moves = np.stack([up / up[0].sum() + self.climbs, down / down[-1].sum() + self.climbs.T])
        chances: Array = moves / (1 + self.climbs[0].sum())
        return chances


@cache
def ladder_for(repeatable: bool, partial: bool) -> Ladder:
    """Even a repeatable agent flips now and then on an edit that has no bearing on the task."""
    fluke, blur = (0.012, 0.02) if repeatable else (0.03, 0.3)
    tenths = np.arange(PASS if partial else 1)
    failing = len(tenths)
    passing = np.array([*[fluke] * failing, *FLAKY, 1 - fluke])
    scores = np.ones((len(passing), failing))
    scores[:failing] = blur ** np.abs(tenths - tenths[:, None]) + 1e-3
    emission = np.column_stack([normalized(scores) * (1 - passing[:, None]), passing])
    worth = emission @ np.append(tenths * PARTIAL_WORTH / PASS, 1)
    prior = (passing * (1 - passing)) ** -0.7
    prior[:failing] /= failing
    climbs = np.zeros((len(passing), len(passing)))
    steps = np.triu(0.6 ** (tenths - tenths[:, None]), 1)
    climbs[:failing, :failing] = PARTIAL_MOVES * steps / max(steps[0].sum(), 1)
    arrays = (emission, passing, worth, normalized(prior), climbs)
    return Ladder([*tenths.tolist(), PASS], *(array.astype(np.float32) for array in arrays))
