"""Pure statistics, on the standard library alone so that reports start quickly."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Callable, Hashable, Sequence
from statistics import NormalDist
from typing import Literal, NamedTuple

ALPHA = 0.05
POWER = 0.8


class Gain(NamedTuple):
    """A difference of pass rates, with its interval."""

    estimate: float
    low: float
    high: float

    @property
    def verdict(self) -> Literal["improved", "worse", "inconclusive"]:
        if self.low > 0:
            return "improved"
        return "worse" if self.high < 0 else "inconclusive"


def boltzmann(scores: Sequence[float], temperature: float) -> list[float]:
    """Selection probabilities, proportional to exp(score / temperature)."""
    best = max(scores)
    weights = [math.exp((score - best) / temperature) for score in scores]
    total = sum(weights)
    return [weight / total for weight in weights]


def paired_gain(
    before: Sequence[bool],
    after: Sequence[bool],
    *,
    groups: Sequence[Hashable] | None = None,
    look: int = 1,
) -> Gain:
    """The gain in pass rate on the same tasks, with Tango's score interval, continuity-corrected.

    Tasks that share a label in `groups` may be correlated; None labels a task that stands alone.
    The `look`-th opening of the test split gets 5% / look² of error, so that the chance of a false
    "improved" stays under 5% over any number of looks together.
    """
    if look < 1:
        raise ValueError("`look` counts from 1")
    changes = [int(new) - int(old) for old, new in zip(before, after, strict=True)]
    if not changes:
        return Gain(0.0, -1.0, 1.0)
    worth = 1.0 if groups is None else 1 / _design_effect(changes, groups)
    wins, losses, tasks = changes.count(1) * worth, changes.count(-1) * worth, len(changes) * worth
    z = -NormalDist().inv_cdf(ALPHA / 2 / look**2)
    return Gain(
        estimate=sum(changes) / len(changes),
        low=_lower_bound(wins, losses, tasks, z),
        high=0.0 - _lower_bound(losses, wins, tasks, z),
    )


def _lower_bound(wins: float, losses: float, tasks: float, z: float) -> float:
    def plausible(gain: float) -> bool:
        # The likeliest chance of a loss, were `gain` the truth, is the root of a quadratic.
        slope = (2 * tasks - wins + losses) * gain - wins - losses
        root = math.sqrt(max(0.0, slope**2 + 8 * tasks * losses * gain * (1 - gain)))
        changed = max(0.0, gain + (root - slope) / (2 * tasks))
        spread = math.sqrt(tasks * max(0.0, changed - gain**2))
        return wins - losses - tasks * gain - _continuity(changed) <= z * spread

    return _first(plausible, -1.0, (wins - losses) / tasks)


def _continuity(changed: float) -> float:
    """Half a step of wins - losses, which moves by 1 when few tasks change and by 2 when all do."""
    return (1 + changed) / 2


def _design_effect(changes: Sequence[int], groups: Sequence[Hashable]) -> float:
    """How many tasks are worth one independent task."""
    sizes: Counter[Hashable] = Counter()
    sums: Counter[Hashable] = Counter()
    for position, (change, group) in enumerate(zip(changes, groups, strict=True)):
        key = position if group is None else (group,)
        sizes[key] += 1
        sums[key] += change
    mean = sum(changes) / len(changes)
    size = sum(count**2 for count in sizes.values()) / len(changes)
    between = sum((sums[key] - count * mean) ** 2 for key, count in sizes.items())
    within = sum((change - mean) ** 2 for change in changes)
    # One imagined group that changes as a whole: few groups are no proof of independence.
    effect = (between + size**2) / (within + size)
    return min(max(effect, 1.0), size)


def smallest_detectable_gain(tasks: int, pass_rate: float) -> float | None:
    """The least true gain that is called `improved` four times in five, or None if none is.

    Assumes independent tasks, and that the better agent loses a task half as often as it would if
    its results had nothing to do with the baseline's.
    """
    z, z_power = NormalDist().inv_cdf(1 - ALPHA / 2), NormalDist().inv_cdf(POWER)

    def detected(gain: float) -> bool:
        changed = gain + pass_rate * (1 - pass_rate - gain)
        margin = tasks * gain - _continuity(changed) - z * math.sqrt(tasks * changed)
        return margin >= z_power * math.sqrt(max(0.0, tasks * (changed - gain**2)))

    return _first(detected, 0.0, 1 - pass_rate) if detected(1 - pass_rate) else None


def rate_interval(passed: int, total: int) -> tuple[float, float]:
    """The 95% interval of a pass rate: Wilson's, with a continuity correction."""
    if total == 0:
        return 0.0, 1.0
    z = NormalDist().inv_cdf(1 - ALPHA / 2)

    def lower(count: int) -> float:
        def plausible(rate: float) -> bool:
            return count - total * rate - 0.5 <= z * math.sqrt(total * rate * (1 - rate))

        return _first(plausible, 0.0, count / total)

    return lower(passed), 1 - lower(total - passed)


def _first(holds: Callable[[float], bool], low: float, high: float) -> float:
    """Where `holds` turns true between `low` and `high`, by bisection."""
    for _ in range(40):
        middle = (low + high) / 2
        low, high = (low, middle) if holds(middle) else (middle, high)
    return low
