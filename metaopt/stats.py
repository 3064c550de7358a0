"""Pure statistics, on the standard library alone so that reports start quickly."""

from __future__ import annotations

import math
from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Mapping, Sequence
from statistics import NormalDist
from typing import Literal, NamedTuple

ALPHA = 0.05
# The part of ALPHA that a mean score's interval spends on its lower end. Over any number of looks
# it adds up to 3% * pi² / 6 = 4.93%, which is nearly all that a false "improved" may have.
SCORE_ALPHA_BELOW = 0.03
POWER = 0.8
NOISY_SHARE = 0.1  # of tasks whose result differs between two trials, in forecasts
MOST_TASKS = 1e8
COARSE = 22  # steps of a bisection that runs inside another, which place it within a millionth


class Gain(NamedTuple):
    """A difference of pass rates or of mean scores, or a share of a cost, with its interval."""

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
    before: Sequence[float],  # 1 for a pass
    after: Sequence[float],
    *,
    groups: Sequence[Hashable] | None = None,
    look: int = 1,
) -> Gain:
    """The gain in pass rate on the same tasks, with Tango's score interval, continuity-corrected.

    Tasks that share a label in `groups` may be correlated; None labels a task that stands alone.
    The `look`-th opening of the test split gets 5% / look² of error, so that the chance of a false
    "improved" stays under 5% over any number of looks together.
    """
    z = _critical_value(look)
    changes = [int(new) - int(old) for old, new in zip(before, after, strict=True)]
    if not changes:
        return Gain(0.0, -1.0, 1.0)
    worth = 1.0 if groups is None else 1 / _design_effect(changes, groups)
    wins, losses, tasks = changes.count(1) * worth, changes.count(-1) * worth, len(changes) * worth
    return Gain(
        estimate=sum(changes) / len(changes),
        low=_lower_bound(wins, losses, tasks, z),
        high=0.0 - _lower_bound(losses, wins, tasks, z),
    )


def _critical_value(look: int, tail: float = ALPHA / 2) -> float:
    if look < 1:
        raise ValueError("`look` counts from 1")
    return -NormalDist().inv_cdf(tail / look**2)


def _lower_bound(wins: float, losses: float, tasks: float, z: float) -> float:
    def plausible(gain: float) -> bool:
        # The likeliest chance of a loss, were `gain` the truth, is the root of a quadratic.
        slope = (2 * tasks - wins + losses) * gain - wins - losses
        root = math.sqrt(max(0.0, slope**2 + 8 * tasks * losses * gain * (1 - gain)))
        changed = max(0.0, gain + (root - slope) / (2 * tasks))
        spread = math.sqrt(tasks * max(0.0, changed - gain**2))
        return wins - losses - tasks * gain - _continuity(changed) <= z * spread

    return first_where(plausible, -1.0, (wins - losses) / tasks)


def _continuity(changed: float) -> float:
    """Half a step of wins - losses, which moves by 1 when few tasks change and by 2 when all do."""
    return (1 + changed) / 2


def _design_effect(changes: Sequence[int], groups: Sequence[Hashable]) -> float:
    """How many tasks are worth one independent task."""
    sums, sizes = _by_group(changes, groups), _by_group([1] * len(changes), groups)
    mean, size = sum(changes) / len(changes), _usual_size(sizes)
    between = sum((total - count * mean) ** 2 for total, count in zip(sums, sizes, strict=True))
    within = sum((change - mean) ** 2 for change in changes)
    # One imagined group that changes as a whole: few groups are no proof of independence.
    effect = (between + size**2) / (within + size)
    return min(max(effect, 1.0), size)


def _by_group(values: Sequence[float], groups: Sequence[Hashable] | None) -> list[float]:
    """The sum of each group's values."""
    sums: dict[Hashable, float] = defaultdict(float)
    for place, (value, group) in enumerate(
        zip(values, groups or [None] * len(values), strict=True)
    ):
        sums[place if group is None else (group,)] += value
    return list(sums.values())


def _usual_size(sizes: Sequence[float]) -> float:
    """The size of the group that a task is in, on average."""
    return sum(size**2 for size in sizes) / sum(sizes)


def paired_score_gain(
    before: Sequence[float],
    after: Sequence[float],
    *,
    groups: Sequence[Hashable] | None = None,
    look: int = 1,
) -> Gain:
    """The gain in mean score, with Gaffke's interval for the mean of a bounded variable.

    Each end allows for one more group, unseen, whose scores all go from one extreme to the other.
    So it holds where rare large losses offset many small gains, which a t interval would miss.
    """
    below, above = (
        _critical_value(look, a) for a in (SCORE_ALPHA_BELOW, ALPHA - SCORE_ALPHA_BELOW)
    )
    changes = [new - old for old, new in zip(before, after, strict=True)]
    if not changes:
        return Gain(0.0, -1.0, 1.0)
    sums, sizes = _by_group(changes, groups), _by_group([1] * len(changes), groups)
    size = _usual_size(sizes)
    low = _least_ratio([*sums, -size], [*sizes, size], below)
    high = -_least_ratio([-total for total in (*sums, size)], [*sizes, size], above)
    return Gain(sum(changes) / len(changes), max(low, -1.0), min(high, 1.0))


def paired_saving(
    before: Sequence[float],
    after: Sequence[float],
    *,
    groups: Sequence[Hashable] | None = None,
    look: int = 1,
) -> Gain:
    """The share of the cost `before` that is saved, with an interval like that for scores.

    Costs have no bound, so the unseen group changes by the most that any group cost on either side.
    """
    z = _critical_value(look)
    saved = _by_group([old - new for old, new in zip(before, after, strict=True)], groups)
    if not any(costs := _by_group(before, groups)):
        return Gain(0.0, -1.0, 1.0)
    usual, most = sum(costs) / len(costs), max(*costs, *_by_group(after, groups))
    low = _least_ratio([*saved, -most], [*costs, usual], z)
    high = -_least_ratio([-total for total in (*saved, most)], [*costs, most], z)
    return Gain(sum(saved) / sum(costs), low, min(high, 1.0))


def _least_ratio(tops: Sequence[float], bottoms: Sequence[float], z: float) -> float:
    return _least_counted_ratio(Counter(zip(tops, bottoms, strict=True)), z)


def _least_counted_ratio(counts: Mapping[tuple[float, float], float], z: float) -> float:
    """The quantile at -z of sum(w * top) / sum(w * bottom), over flat Dirichlet weights w.

    `counts` says how often each pair of a top and a bottom occurs. It uses the saddlepoint
    approximation to a sum of exponentials, and so needs no sampling.
    """

    def plausible(ratio: float) -> bool:
        terms = [(top - ratio * bottom, times) for (top, bottom), times in counts.items()]
        if (least := min(term for term, _ in terms)) >= 0:
            return False
        tilt = first_where(
            lambda t: sum(n * c / (1 - c * t) for c, n in terms) > 0, 1 / least, 0, COARSE
        )
        if tilt * least >= 1:  # The tail is too thin to resolve.
            return False
        signed = -math.sqrt(max(2 * sum(n * math.log1p(-c * tilt) for c, n in terms), 0))
        wald = tilt * math.sqrt(sum(n * (c / (1 - c * tilt)) ** 2 for c, n in terms))
        return signed > -z / 4 or signed + math.log(wald / signed) / signed >= -z

    tops, bottoms = (sum(pair[side] * n for pair, n in counts.items()) for side in (0, 1))
    middle, reach = tops / bottoms, 1.0
    while plausible(middle - reach):
        reach *= 2
    return first_where(plausible, middle - reach, middle, COARSE)


def standard_errors(changes: Sequence[float]) -> float:
    """How far the sum of paired changes lies from zero, were each as likely to have either sign."""
    return sum(changes) / (math.hypot(*changes) or 1)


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

    return first_where(detected, 0.0, 1 - pass_rate) if detected(1 - pass_rate) else None


def least_wins(tasks: int) -> int | None:
    """The fewest tasks won, with none lost, that are called `improved`."""
    z = _critical_value(1)
    return next((wins for wins in range(tasks + 1) if _lower_bound(wins, 0, tasks, z) > 0), None)


def tasks_to_rule_out(loss: float, changed: float) -> int | None:
    """The tasks that show, four times in five, that an equally good agent loses at most this.

    `changed` is the share of tasks whose result differs by chance, half of them each way.
    """

    def is_shown(tasks: float) -> bool:
        flips = tasks * changed / 2
        bad_luck = NormalDist().inv_cdf(POWER) * math.sqrt(changed / tasks)
        return _lower_bound(flips, flips, tasks, _critical_value(1)) - bad_luck >= -loss

    return math.ceil(first_where(is_shown, 1, MOST_TASKS)) if is_shown(MOST_TASKS) else None


def tasks_to_show_scores(gain: Gain, tasks: int, look: int = 1) -> int:
    """The tasks that show a gain in mean score four times in five, given its interval on `tasks`.

    Changes are taken to lie evenly on both sides of their mean, as far as explains that interval.
    """

    def low(size: float, mean: float, spread: float, look: int = 1) -> float:
        counts: dict[tuple[float, float], float] = defaultdict(float, {(-1, 1): 1})
        for change in (mean - spread, mean + spread):
            counts[change, 1] += size / 2
        return _least_counted_ratio(counts, _critical_value(look, SCORE_ALPHA_BELOW))

    spread = first_where(lambda s: low(tasks, gain.estimate, s, look) < gain.low, 0, 1, COARSE)

    def is_shown(size: float) -> bool:
        bad_luck = NormalDist().inv_cdf(POWER) * spread / math.sqrt(size)
        return low(size, gain.estimate - bad_luck, spread) > 0

    return math.ceil(first_where(is_shown, 1, MOST_TASKS))


def rate_interval(passed: int, total: int) -> tuple[float, float]:
    """The 95% interval of a pass rate: Wilson's, with a continuity correction."""
    if total == 0:
        return 0.0, 1.0
    z = NormalDist().inv_cdf(1 - ALPHA / 2)

    def lower(count: int) -> float:
        def plausible(rate: float) -> bool:
            return count - total * rate - 0.5 <= z * math.sqrt(total * rate * (1 - rate))

        return first_where(plausible, 0.0, count / total)

    return lower(passed), 1 - lower(total - passed)


def first_where(holds: Callable[[float], bool], low: float, high: float, steps: int = 40) -> float:
    """Where `holds` turns true between `low` and `high`, by bisection."""
    for _ in range(steps):
        middle = (low + high) / 2
        low, high = (low, middle) if holds(middle) else (middle, high)
    return low
