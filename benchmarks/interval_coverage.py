"""How often the gain's interval covers the truth, and how often it wrongly says `improved`.

    python benchmarks/interval_coverage.py [--json]

Figures for passes on independent tasks are exact sums over every outcome. Those for groups, scores,
savings and repeated trials are simulated. Exits with 1 if coverage falls below 95% (where it is
simulated, by more than three standard errors).
"""

import argparse
import json
import math
import sys
from statistics import NormalDist

import numpy as np
from scipy.special import gammaln, xlogy
from scipy.stats import t

from metaopt.stats import paired_gain, paired_saving, paired_score_gain, smallest_detectable_gain

SIZES = (5, 10, 20, 50, 100, 200)
STEPS = np.unique([*np.linspace(0, 1, 101), 0.001, 0.003, 0.005, 0.015, 0.995, 0.999])
GRID = [(win, loss) for win in STEPS for loss in STEPS if win + loss <= 1 + 1e-9]
GROUPS = {
    "5 of 10": [10] * 5,
    "20 of 5": [5] * 20,
    "40 of 3": [3] * 40,
    "20 of 2 to 30": [30, 20, 10, 5, 5, *[2] * 15],
}
TRIALS = 2000
# Changes in score, each with its true mean.
SCORES = {
    "bell-shaped": (lambda rng, n: rng.beta(6, 4, n) - 0.5, 0.1),
    "skewed": (lambda rng, n: rng.beta(0.3, 3, n), 1 / 11),
    "rare large loss": (lambda rng, n: np.where(rng.random(n) < 0.1, -0.9, 0.1), 0),
    "falls cancel rises": (lambda rng, n: np.where(rng.random(n) < 1 / 3, -1, 0.5), 0),
    "rare fall to 0": (lambda rng, n: np.where(rng.random(n) < 1 / 6, -1, 0.2), 0),
    "all or nothing": (lambda rng, n: rng.choice([-1, 0, 1], n, p=[0.1, 0.6, 0.3]), 0.2),
}
SCORED = ((9, 1), (12, 1), (20, 1), (8, 5))  # groups, and the size of each
# The share of a log-normal cost that is left, each with the true saving.
COSTS = {
    "halved, with noise": (lambda rng, n: rng.lognormal(-0.125, 0.5, n) / 2, 0.5),
    "only noise": (lambda rng, n: rng.lognormal(-0.125, 0.5, n), 0),
    "rare runaway": (lambda rng, n: np.where(rng.random(n) < 0.05, 6.7, 0.7), 0),
}
Z = NormalDist().inv_cdf(0.975)


class Outcomes:
    """Every count of wins and losses on `tasks` tasks, with its intervals."""

    def __init__(self, tasks):
        pairs = [(wins, losses) for wins in range(tasks + 1) for losses in range(tasks + 1 - wins)]
        self.wins, self.losses = wins, losses = np.array(pairs).T
        self.ties = tasks - wins - losses
        self.log_ways = gammaln(tasks + 1) - sum(gammaln(n + 1) for n in (wins, losses, self.ties))
        gains = [gain_of([1] * w + [-1] * n + [0] * (tasks - w - n)) for w, n in pairs]
        self.intervals = {
            "metaopt": np.array(gains).T[1:],
            "Wald": wald(wins, losses, tasks),
            "Bonett-Price": wald(wins + 1, losses + 1, tasks + 2),
        }

    def chances(self, win, loss):
        tie = max(0, 1 - win - loss)
        logs = xlogy(self.wins, win) + xlogy(self.losses, loss) + xlogy(self.ties, tie)
        return np.exp(self.log_ways + logs)


def gain_of(changes, groups=None):
    return paired_gain([c < 0 for c in changes], [c > 0 for c in changes], groups=groups)


def wald(wins, losses, tasks):
    gain = (wins - losses) / tasks
    margin = Z * np.sqrt(np.maximum(0, (wins + losses) / tasks - gain**2) / tasks)
    return np.clip([gain - margin, gain + margin], -1, 1)


def exact(tasks, outcomes):
    seen = {method: [] for method in outcomes.intervals}
    for win, loss in GRID:
        chances, truth = outcomes.chances(win, loss), win - loss
        for method, (low, high) in outcomes.intervals.items():
            covered = chances[(low <= truth + 1e-12) & (truth - 1e-12 <= high)].sum()
            false = chances[low > 0].sum() if truth <= 0 else 0
            seen[method].append((covered, false, (chances * (high - low)).sum()))
    for method, figures in seen.items():
        covered, false, width = np.array(figures).T
        yield {
            "tasks": tasks,
            "method": method,
            "least coverage": covered.min(),
            "most false improved": false.max(),
            "mean width": width.mean(),
        }


def power(tasks, outcomes):
    """The exact chance of `improved` at the forecast gain, under the forecast's assumption."""
    for rate in (0.1, 0.5, 0.8):
        if gain := smallest_detectable_gain(tasks, rate):
            loss = rate * (1 - rate - gain) / 2
            chance = outcomes.chances(gain + loss, loss)[outcomes.intervals["metaopt"][0] > 0].sum()
            yield {"tasks": tasks, "pass rate": rate, "forecast gain": gain, "power": chance}


def grouped(name, sizes, correlation, rng):
    groups = np.repeat(range(len(sizes)), sizes)
    allowed, ignored = [], []
    for win, loss in ((0.2, 0.2), (0.3, 0.05), (0.1, 0.0)):
        chances = [win, loss, 1 - win - loss]
        shared = rng.choice([1, -1, 0], (TRIALS, len(sizes)), p=chances)[:, groups]
        own = rng.choice([1, -1, 0], shared.shape, p=chances)
        trials = np.where(rng.random(shared.shape) < math.sqrt(correlation), shared, own).tolist()
        for coverages, labels in ((allowed, groups.tolist()), (ignored, None)):
            gains = [gain_of(changes, labels) for changes in trials]
            coverages.append(np.mean([gain.low <= win - loss <= gain.high for gain in gains]))
    return {
        "groups": name,
        "correlation": correlation,
        "least coverage": min(allowed),
        "if groups were ignored": min(ignored),
    }


def scores(name, groups, size, rng):
    """The tasks of a group all change alike."""
    (draw, truth), labels = SCORES[name], np.repeat(range(groups), size).tolist()
    ours, false, students = [], [], []
    for _ in range(TRIALS // 2):
        changes = np.repeat(draw(rng, groups), size)
        gain = paired_score_gain([0] * len(labels), changes.tolist(), groups=labels)
        ours.append(gain.low <= truth <= gain.high)
        false.append(gain.low > truth)
        margin = t.ppf(0.975, groups - 1) * changes[::size].std(ddof=1) / math.sqrt(groups)
        students.append(abs(changes.mean() - truth) <= margin)
    shape = f"{groups} groups of {size}" if size > 1 else f"{groups} tasks"
    found = {"least coverage": np.mean(ours), "too high": np.mean(false), "t": np.mean(students)}
    return {"scores": name, "on": shape, **found}


def savings(name, tasks, rng):
    (draw, truth), found = COSTS[name], []
    for _ in range(TRIALS // 2):
        before = rng.lognormal(0, 1, tasks)
        found.append(paired_saving(before.tolist(), (before * draw(rng, tasks)).tolist()))
    covered = np.mean([saving.low <= truth <= saving.high for saving in found])
    return {"costs": name, "tasks": tasks, "coverage": covered}


def repeated(tasks, trials, rng):
    """The chance of `improved`, with and without a true gain."""

    def improved(lost, gain):
        """`lost` of the tasks go from certain to hopeless. The others gain, from 0.3."""
        breaks = rng.random(tasks) < lost
        chances = np.where(breaks, 1, 0.3), np.where(breaks, 0, 0.3 + gain)
        sides = ((rng.random((trials, tasks)) < chance).ravel().tolist() for chance in chances)
        return paired_gain(*sides, groups=list(range(tasks)) * trials).low > 0

    def chance(lost, gain):
        return np.mean([improved(lost, gain) for _ in range(TRIALS)])

    false = max(chance(gain / (1 + gain), gain) for gain in (0, 0.3, 0.5, 0.7))
    return {"tasks": tasks, "trials": trials, "power at +40": chance(0, 0.4), "most false": false}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--json", action="store_true")
    arguments = parser.parse_args()
    rng = np.random.default_rng(0)
    outcomes = {tasks: Outcomes(tasks) for tasks in SIZES}
    tables = {
        "exact": [row for size in outcomes.items() for row in exact(*size)],
        "power": [row for size in outcomes.items() for row in power(*size)],
        "simulated": [grouped(*shape, c, rng) for shape in GROUPS.items() for c in (0.2, 0.6, 1.0)],
        "scores": [scores(name, *shape, rng) for name in SCORES for shape in SCORED],
        "savings": [savings(name, tasks, rng) for name in COSTS for tasks in (20, 50)],
        "repeats": [repeated(tasks, trials, rng) for tasks in (6, 8, 12, 20) for trials in (1, 3)],
    }
    if arguments.json:
        print(json.dumps(tables, indent=2))
    else:
        for title, rows in tables.items():
            print(f"\n{title}")
            for cells in (rows[0], *(row.values() for row in rows)):
                print("".join(f"{c:>24.3f}" if isinstance(c, float) else f"{c:>24}" for c in cells))
    floor = 0.95 - 3 * math.sqrt(0.95 * 0.05 / TRIALS)
    holds = all(r["least coverage"] >= 0.95 for r in tables["exact"] if r["method"] == "metaopt")
    simulated = tables["simulated"] + tables["scores"]
    return 0 if holds and all(row["least coverage"] >= floor for row in simulated) else 1


if __name__ == "__main__":
    sys.exit(main())
