"""The states that a task can be in, from failing outright to passing reliably."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cache

import numpy as np
from numpy.typing import NDArray

Array = NDArray[np.floating]

PASS = 10  # An outcome is a pass, or the tenth in which a failure's partial score lies.
FLAKY = (0.2, 0.5, 0.8)  # the chances of a pass in the states between the two ends
# How often a task at either end gives the other result. Even a repeatable agent flips now and then
# on an edit that has no bearing on the task.
FLUKE, REPEATABLE_FLUKE = 0.04, 0.012
# How often a partial score lands a tenth away from its usual one.
BLUR, REPEATABLE_BLUR = 0.3, 0.02
PARTIAL_CREDIT = 0.5  # A partial score, and a move between two, count half as much as a pass.


def outcome_of(is_solved: bool, score: float) -> int:
    return PASS if is_solved else min(int(score * PASS + 1e-6), PASS - 1)


def normalized(weights: Array, axis: int = -1) -> Array:
    shares: Array = (weights / weights.sum(axis, keepdims=True)).astype(np.float32, copy=False)
    return shares


def entropy(chances: Array, axis: int) -> Array:
    nats: Array = -(chances * np.log(chances)).sum(axis)
    return nats


@dataclass(frozen=True)
class TaskStates:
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
def task_states(repeatable: bool, partial: bool, counts_scores: bool = False) -> TaskStates:
    """The states for an agent that is `repeatable` or not, with `partial` scores or without."""
    fluke, blur = (REPEATABLE_FLUKE, REPEATABLE_BLUR) if repeatable else (FLUKE, BLUR)
    credit = 1.0 if counts_scores else PARTIAL_CREDIT
    tenths = np.arange(PASS if partial else 1)
    failing = len(tenths)
    # A state that seldom passes, and fails with any score, would explain away a steady climb.
    flaky = FLAKY[1:] if partial else FLAKY
    passing = np.array([*[fluke] * failing, *flaky, 1 - fluke])
    scores = np.ones((len(passing), failing))
    scores[:failing] = blur ** np.abs(tenths - tenths[:, None]) + 1e-3
    emission = np.column_stack([normalized(scores) * (1 - passing[:, None]), passing])
    worth = emission @ np.append(tenths * credit / PASS, 1)
    prior = 1 / np.sqrt(passing * (1 - passing))  # Jeffreys' prior, which favours the two ends
    prior[:failing] /= failing
    climbs = np.zeros((len(passing), len(passing)))
    steps = np.triu(0.5 ** (tenths - tenths[:, None]), 1)  # Each further tenth is half as likely.
    climbs[:failing, :failing] = credit * steps / max(steps[0].sum(), 1)
    arrays = (emission, passing, worth, normalized(prior), climbs)
    return TaskStates([*tenths.tolist(), PASS], *(array.astype(np.float32) for array in arrays))
