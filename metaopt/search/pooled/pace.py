"""What the budget still buys, whether it is counted in rollouts, edits, dollars or hours."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import astuple
from statistics import fmean
from typing import NamedTuple

from metaopt.budget import LARGEST_TAIL, MARGIN, RunningMean
from metaopt.search.gate import REPEATS
from metaopt.search.must_pass import rollouts_to_check
from metaopt.search.pooled.jobs import Jobs
from metaopt.search.pooled.saved import SavedSearch
from metaopt.search.pooled.screening.measuring import MOST_TASKS, is_measured
from metaopt.search.state import Search
from metaopt.store import Key

GUESSED_ROUNDS = 20  # that the budget buys, until one has been paid for
FIRST_PANEL = (8, 600)  # train tasks, at the least and at the most
PANEL_SHARE = 0.25  # of the rollouts that the budget buys; the most that an editor may run, too
FEWEST_RUNS = 12  # rollouts that an editor may run, to see that its changes work at all
MOST_SWEEPS = 20  # of the panel, that an editor may run when rollouts are free
WAVE = 10  # commits that are written before screening, so that they share rollouts
SCREENING = 20  # rollouts that it takes, as a rule, to screen one commit of a wave
NARROWING = 0.75  # of a wave, at each conflict; a success widens it by one
FEWEST_WAVES = 5  # in a run, so that later commits build on earlier ones
VERDICT_LATENCIES = 6  # rollouts, one after another, that a verdict on a commit or a gate may take
LAST_SWEEP = 0.5  # of the panel: rollouts kept back for screening the last commits
GATE_SPACING = 16  # gates' worth of other work before and after a gate that is not the last
# The running means of a round's dollars, commits and seconds, each as its value and its count.
ROUND_MEANS = Key[Sequence[tuple[float, int]]]("round_means", ())


class Outlook(NamedTuple):
    rollouts: float  # that can be afforded, with the gate set aside
    rounds: float  # likewise
    round_price: float  # in rollouts; infinite when they are free
    limit: str  # the one that will end the search
    out_of_time: bool  # The last gate must start now.
    affords_round: bool  # and the screening of its commits
    commit_price: float  # in rollouts


class Pace:
    def __init__(self, search: Search, jobs: Jobs, saved: SavedSearch) -> None:
        self.success_rate = 1.0  # roughly how often, of late, a round added to the stack
        self._search, self._jobs, self._saved = search, jobs, saved
        means = search.store.load(ROUND_MEANS) or ((search.budget.edit_fee, 0), (1, 0), (0, 0))
        self._round_means = [RunningMean(*mean) for mean in means]
        self._round_dollars, self._round_commits, self._round_latency = self._round_means
        self._wave = max(WAVE, search.config.workers / 4)

    @property
    def gate_size(self) -> int:
        val = len(self._search.splits.val)
        pairs = val + REPEATS if self._search.evaluator.repeatable else 2 * val
        return pairs + 2 * rollouts_to_check(self._search.required)  # by the screen, and the gate

    @property
    def gate_dollars(self) -> float:
        budget = self._search.budget
        costliest = max(fmean(budget.recent_dollars), budget.rollout_dollars.value)
        costliest = max(costliest, (costliest + budget.leader_dollars) / 2)  # Edits may save a lot.
        return self.gate_size * (budget.rollout_fee + MARGIN * costliest)

    def note_round(self, attempt: int, commits: int, seconds: float) -> None:
        self._round_dollars.add(self._search.store.edit_dollars(attempt))
        self._round_commits.add(max(commits, 1))
        self._round_latency.add(seconds)
        self._search.store.save(ROUND_MEANS, [astuple(mean) for mean in self._round_means])

    def note_merge(self, succeeded: bool) -> None:
        """Where commits that are written at once conflict or repeat each other, fewer are."""
        one = 1 / self._wave
        rate = self.success_rate + one if succeeded else self.success_rate * NARROWING
        self.success_rate = min(max(rate, one), 1)

    def width(self, outlook: Outlook) -> int:
        """How many rounds run at once. The first runs alone, to show what a round costs."""
        if stated := self._search.config.iterations:
            return stated
        if self._search.mutator.found_all_causes:
            return 1
        whole = outlook.rounds + self._search.store.spent().edits
        commits = min(self.success_rate * self._wave, outlook.rollouts / SCREENING)
        rounds = min(commits / self._round_commits.value, whole / FEWEST_WAVES)
        return max(int(rounds), 1) if self._round_dollars.count else 1

    def first_panel(self) -> int:
        """How many train tasks commits are screened on."""
        affordable = PANEL_SHARE * self.outlook().rollouts
        wanted = max(min(affordable, FIRST_PANEL[1]), FIRST_PANEL[0])
        return int(min(wanted, len(self._search.splits.train)))

    def allowance(self) -> int:
        """The rollouts that an editor may run: about as many as its round costs."""
        outlook = self.outlook()
        wanted = min(max(outlook.round_price, FEWEST_RUNS), MOST_SWEEPS * self._saved.panel)
        return int(max(min(wanted, PANEL_SHARE * outlook.rollouts), 0))

    def is_gate_due(self, outlook: Outlook, rounds: int, rollouts: int) -> bool:
        """Whether this much work since the last gate is worth one, with enough still to come."""
        work = min(rounds * outlook.round_price + rollouts, outlook.rollouts) if rounds else 0
        idled = VERDICT_LATENCIES * (self._search.config.workers - 1)  # as work ends and restarts
        return work >= GATE_SPACING * (self.gate_size + idled)

    def outlook(self) -> Outlook:
        budget, left, panel = self._search.budget, self._left(), self._saved.panel
        rollout = {
            "rollouts": 1.0,
            "dollars": budget.rollout_cost,
            "hours": budget.rollout_seconds.value / 3600,
        }
        at_once = max(self.success_rate * self._wave / self._round_commits.value, 1)
        round_ = {
            "edits": 1.0,
            "dollars": self._round_dollars.value,
            "hours": self._round_latency.value / at_once / 3600,
        }
        rollouts, rounds = _affordable(left, rollout), _affordable(left, round_)
        if not (self._round_dollars.count or budget.edit_fee):
            rounds = min(rounds, GUESSED_ROUNDS)
        after = {name: amount - round_.get(name, 0) for name, amount in left.items()}
        screening = self._round_latency.value + VERDICT_LATENCIES * budget.rollout_latency.value
        in_time = left["hours"] * 3600 > screening
        if left["edits"] < 1 or not in_time:
            limit = "edits" if left["edits"] < 1 else "hours"
        else:
            limit = _scarcest(left, round_ if rounds < 1 else rollout)
        sweep = LAST_SWEEP * panel
        if is_measured(self._search.objective):
            sweep += min(MOST_TASKS, panel) * self._round_commits.value
        affords = rounds >= 1 and in_time and _affordable(after, rollout) > sweep
        price = _price(rollout, round_, rollouts, rounds)
        each = price / self._round_commits.value
        return Outlook(rollouts, rounds, price, limit, left["hours"] <= 0, affords, each)

    def _left(self) -> dict[str, float]:
        """By limit, once the gate and the work in flight are paid for."""
        budget, left = self._search.budget, self._search.budget.left()
        rounds, rollouts = self._jobs.count("round"), self._jobs.count("rollout")
        unpromised = max(rollouts - budget.promised_rollouts, 0)
        left["rollouts"] -= self.gate_size + unpromised
        left["dollars"] -= self.gate_dollars + unpromised * budget.rollout_fee
        left["dollars"] -= rounds * self._round_dollars.value
        left["dollars"] -= rollouts * budget.rollout_dollars.value
        sweep = (MARGIN * self.gate_size + rollouts) * budget.rollout_seconds.value
        tail = VERDICT_LATENCIES / 2 * budget.rollout_latency.value + 1
        slowest = min(budget.slowest / 3600, LARGEST_TAIL * (budget.limits.hours or 0))
        left["hours"] -= (sweep + tail) / 3600 + slowest
        return left


def _price(
    rollout: dict[str, float], round_: dict[str, float], rollouts: float, rounds: float
) -> float:
    """What a round takes from the budget, in rollouts, or failing that from the user's purse."""
    if rollout["dollars"] and round_["dollars"] and math.inf in (rollouts, rounds):
        return round_["dollars"] / rollout["dollars"]
    if rounds == math.inf:  # Rounds are free.
        return 1.0
    return max(rollouts / max(rounds, 1), 1)


def _scarcest(left: dict[str, float], costs: dict[str, float]) -> str:
    return min(costs, key=lambda name: left[name] / costs[name] if costs[name] else math.inf)


def _affordable(left: dict[str, float], costs: dict[str, float]) -> float:
    name = _scarcest(left, costs)
    return left[name] / costs[name]
