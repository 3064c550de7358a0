import math
import random
import subprocess
import sys

import numpy as np
import pytest

from metaopt.stats import (
    Gain,
    boltzmann,
    least_wins,
    paired_gain,
    paired_saving,
    paired_score_gain,
    rate_interval,
    smallest_detectable_gain,
    tasks_to_rule_out,
    tasks_to_show_scores,
)


def gain(wins, losses, tasks, **options):
    before = [False] * wins + [True] * losses + [False] * (tasks - wins - losses)
    return paired_gain(before, [True] * wins + [False] * (tasks - wins), **options)


def outcomes(tasks, **options):
    counts = [(w, n) for w in range(tasks + 1) for n in range(tasks + 1 - w)]
    return {(w, n): gain(w, n, tasks, **options) for w, n in counts}


def chance(counts, tasks, win, loss):
    wins, losses = counts
    ways = math.comb(tasks, wins) * math.comb(tasks - wins, losses)
    return ways * win**wins * loss**losses * max(0, 1 - win - loss) ** (tasks - wins - losses)


def test_boltzmann_favours_better_scores_and_survives_a_cold_temperature():
    low, high = boltzmann([0.4, 0.5], 0.1)
    assert high / low == pytest.approx(math.e)
    assert low + high == pytest.approx(1)
    assert boltzmann([0.0, 1.0], 1e-9) == [0.0, 1.0]


def test_an_interval_that_touches_zero_is_inconclusive():
    assert Gain(0.1, 0.0, 0.2).verdict == Gain(-0.1, -0.2, 0.0).verdict == "inconclusive"
    assert Gain(0.1, 0.01, 0.2).verdict == "improved"
    assert Gain(-0.1, -0.2, -0.01).verdict == "worse"


@pytest.mark.parametrize("tasks", [1, 5, 20])
def test_the_interval_covers_every_truth_and_rarely_invents_a_gain(tasks):
    gains = outcomes(tasks)
    for win, loss in [(a / 20, b / 20) for a in range(21) for b in range(21 - a)]:
        chances = [(chance(counts, tasks, win, loss), g) for counts, g in gains.items()]
        assert sum(p for p, g in chances if g.low <= win - loss <= g.high) >= 0.95 - 1e-9
        if win <= loss:
            assert sum(p for p, g in chances if g.verdict == "improved") <= 0.025


def test_the_interval_holds_its_estimate_and_mirrors():
    gains = outcomes(12)
    for (wins, losses), g in gains.items():
        assert -1 <= g.low <= g.estimate <= g.high <= 1
        assert g.low == -gains[losses, wins].high


def test_six_wins_and_no_loss_are_enough_and_five_of_five_are_not():
    assert gain(6, 0, 20).verdict == "improved"
    assert gain(0, 6, 20).verdict == "worse"
    assert gain(5, 0, 5).verdict == "inconclusive"


def test_on_many_tasks_it_is_as_narrow_as_the_normal_interval():
    g = gain(12_000, 10_000, 100_000)
    margin = 1.96 * math.sqrt((0.22 - 0.02**2) / 100_000)
    assert (g.low, g.high) == pytest.approx((0.02 - margin, 0.02 + margin), abs=2e-5)


def test_no_tasks_are_no_evidence():
    assert paired_gain([], []) == (0, -1, 1)


def test_results_must_be_paired():
    with pytest.raises(ValueError):
        paired_gain([True], [True, False])


def test_copies_of_a_task_are_worth_one_task():
    copies = gain(30, 10, 100, groups=[i // 10 for i in range(100)])
    assert copies == pytest.approx(gain(3, 1, 10))


def test_tasks_without_a_group_are_independent():
    assert gain(9, 2, 30, groups=[None] * 30) == gain(9, 2, 30, groups=range(30)) == gain(9, 2, 30)


def test_many_groups_with_no_correlation_cost_little():
    rng = random.Random(0)
    before, after = ([rng.random() < rate for _ in range(2000)] for rate in (0.4, 0.5))
    plain = paired_gain(before, after)
    grouped = paired_gain(before, after, groups=[i // 4 for i in range(2000)])
    assert 1 <= (grouped.high - grouped.low) / (plain.high - plain.low) < 1.1


def test_ten_looks_together_rarely_invent_a_gain():
    false = sum(
        chance(counts, 30, 0.25, 0.25)
        for look in range(1, 11)
        for counts, g in outcomes(30, look=look).items()
        if g.verdict == "improved"
    )
    assert false < 0.05
    assert gain(9, 2, 30, look=2).low < gain(9, 2, 30).low


def test_the_forecast_gain_is_detected_four_times_in_five():
    forecast = smallest_detectable_gain(50, 0.4)
    loss = 0.4 * (0.6 - forecast) / 2
    detected = [counts for counts, g in outcomes(50).items() if g.verdict == "improved"]
    power = sum(chance(counts, 50, forecast + loss, loss) for counts in detected)
    assert power == pytest.approx(0.8, abs=0.04)


@pytest.mark.parametrize(("tasks", "rate"), [(0, 0.5), (5, 0.0), (20, 0.9), (1000, 1.0)])
def test_no_gain_is_detectable_without_tasks_or_headroom(tasks, rate):
    assert smallest_detectable_gain(tasks, rate) is None


def test_a_rate_interval_covers_every_rate():
    intervals = [rate_interval(passed, 20) for passed in range(21)]
    for rate in (step / 200 for step in range(201)):
        covering = [k for k, (low, high) in enumerate(intervals) if low <= rate <= high]
        assert sum(chance((k, 0), 20, rate, 0) for k in covering) >= 0.95
    assert rate_interval(81, 263) == pytest.approx((0.2535, 0.3682), abs=1e-4)
    assert rate_interval(0, 0) == (0, 1)


def test_it_loads_without_numpy():
    code = "import sys, metaopt.stats; sys.exit('numpy' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0


@pytest.mark.parametrize("changes", [[0.5] * 20, [0.9, -0.2, 0.1, 0.1, 0, 0.3], [0] * 40])
def test_the_score_interval_is_that_of_sampled_dirichlet_weights(changes):
    weights = np.random.default_rng(0).dirichlet([1] * (len(changes) + 1), 40_000)
    low, high = (np.quantile(weights @ [*changes, end], q) for end, q in ((-1, 0.03), (1, 0.98)))
    gain = paired_score_gain([0] * len(changes), changes)
    assert (gain.low, gain.high) == pytest.approx((low, high), abs=0.01)


def test_small_gains_on_few_tasks_could_hide_a_rare_large_loss():
    def verdict(tasks, **options):
        return paired_score_gain([0.8] * tasks, [0.9] * tasks, **options).verdict

    assert (verdict(20), verdict(50)) == ("inconclusive", "improved")
    assert verdict(50, groups=[0, 1, 2, 3, 4] * 10) == verdict(50, look=4) == "inconclusive"


def test_a_large_gain_in_scores_shows_on_nine_tasks_and_eight_say_so():
    eight, nine = (paired_score_gain([0.4] * n, [0.9] * n) for n in (8, 9))
    assert (eight.verdict, nine.verdict) == ("inconclusive", "improved")
    assert tasks_to_show_scores(eight, 8) == 9
    steady, varied = (paired_score_gain([0] * 10, c) for c in ([0.1] * 10, [0.5, -0.3] * 5))
    enough = tasks_to_show_scores(steady, 10)
    lows = [paired_score_gain([0] * n, [0.1] * n).low for n in (enough - 2, enough)]
    assert lows[0] < 0 < lows[1] and 2 * enough < tasks_to_show_scores(varied, 10)


def test_looks_together_rarely_invent_a_gain_in_scores():
    """The hardest case: every task seen rises, and unseen falls from 1 to 0 cancel that."""

    def false_gain(look):
        low = paired_score_gain([0] * 9, [1] * 9, look=look).low
        return ((1 + low) / 2) ** 9

    assert 0.045 < sum(map(false_gain, range(1, 50))) < 0.05


def test_a_saving_is_a_share_of_the_whole_cost_in_any_unit():
    before, after = [1, 9] * 10, [1, 1] * 10
    saving = paired_saving(before, after)
    assert 0 < saving.low < saving.estimate == 0.8 < saving.high < 1
    in_dollars = paired_saving([cost / 1e6 for cost in before], [cost / 1e6 for cost in after])
    assert in_dollars == pytest.approx(saving, abs=1e-4)
    assert paired_saving(after, before).verdict == "worse"


def test_the_forecasts_of_tasks_and_wins_are_just_enough():
    def low(wins, tasks):
        return paired_gain([0] * tasks, [1] * wins + [0] * (tasks - wins)).low

    tasks, wins = tasks_to_rule_out(0.05, 0), least_wins(12)
    assert low(0, tasks - 1) < -0.05 <= low(0, tasks)
    assert low(wins - 1, 12) <= 0 < low(wins, 12)
    assert least_wins(5) is None and tasks_to_rule_out(0, 0) is None
