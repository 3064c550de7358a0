"""What the budget still buys, whether it is counted in rollouts, edits, dollars or hours."""

from __future__ import annotations

import math
from collections import deque
from statistics import fmean
from typing import NamedTuple

from metaopt.budget import LARGEST_TAIL, RunningMean
from metaopt.records import Attempt, Outcome, Rollout
from metaopt.search.gate import REPEATS
from metaopt.search.state import Search

USUAL_EDIT_PRICE = 5.0  # in rollouts, while nothing better is known
EDIT_PRICES = (1.0, 60.0)
FORECAST_MARGIN = 1.5  # on the gate's measured costs
TAIL = 3  # rollout latencies that a gate may take, beyond its slowest rollout and its bulk
VERDICT_ROUNDS = 6  # rollouts, one after another, that a verdict on a new edit takes
LAST_SHARE = 0.045  # of the budget, for screening the last edits
LAST_SWEEP = 0.3  # of the panel, likewise


class Outlook(NamedTuple):
    rollouts: float  # that can be afforded, with the last gate set aside
    edits: float  # likewise
    edit_price: float  # in rollouts
    limit: str  # the one that ends the search
    out_of_time: bool  # the last gate must start now
    may_write: bool  # enough would be left to screen one more edit


class Pace:
    def __init__(self, search: Search) -> None:
        self.edit_yield = 1.0  # how often, of late, the editor came back with something new
        self._search = search
        self._recent_dollars = deque(
            [0.0], maxlen=8
        )  # one edit can make the agent far more expensive
        self._rollout_latency = RunningMean()
        self._slowest = 0.0
        self._edit_latency = RunningMean()
        self._edit_dollars = RunningMean()

    @property
    def gate_size(self) -> int:
        val = len(self._search.splits.val)
        return val + REPEATS if self._search.evaluator.repeatable else 2 * val

    @property
    def gate_dollars(self) -> float:
        budget = self._search.budget
        costliest = max(fmean(self._recent_dollars), budget.rollout_dollars.value)
        return self.gate_size * (budget.rollout_fee + FORECAST_MARGIN * costliest)

    @property
    def knows_edit_cost(self) -> bool:
        budget = self._search.budget
        return bool(self._edit_dollars.count or budget.edit_fee or not budget.limits.dollars)

    def note_rollout(self, rollout: Rollout) -> None:
        self._rollout_latency.add(rollout.seconds)
        self._slowest = max(self._slowest, rollout.seconds)
        self._recent_dollars.append(rollout.dollars - self._search.budget.rollout_fee)

    def note_edit(self, attempt: Attempt, seconds: float) -> None:
        scopes = (f"analyzer:{attempt.id}", f"editor:{attempt.id}")
        self._edit_dollars.add(self._search.store.calls.dollars(*scopes))
        self._edit_latency.add(seconds)
        self.edit_yield = (self.edit_yield + (attempt.outcome is Outcome.RUNNING)) / 2

    def outlook(self, panel: int, writing: int = 0, probing: int = 0) -> Outlook:
        """`writing` edits and `probing` rollouts are under way, with calls still to be paid for."""
        budget, latency = self._search.budget, self._rollout_latency.value
        left, caps = budget.left(), budget.limits.model_dump()
        rollout, edit = self._costs()
        unpromised = max(probing - budget.promised_rollouts, 0)
        left["rollouts"] -= self.gate_size + unpromised
        left["dollars"] -= self.gate_dollars + writing * self._edit_dollars.value
        left["dollars"] -= unpromised * budget.rollout_fee + probing * budget.rollout_dollars.value
        left["hours"] -= (FORECAST_MARGIN * self.gate_size + probing) * rollout["hours"]
        left["hours"] -= (TAIL * latency + 1) / 3600
        left["hours"] -= min(self._slowest / 3600, LARGEST_TAIL * (caps["hours"] or 0))
        rollouts, edits = _affordable(left, rollout), _affordable(left, edit)
        price = self._edit_price(rollouts, edits)
        whole = _affordable({name: cap or math.inf for name, cap in caps.items()}, rollout)
        last = LAST_SHARE * whole + LAST_SWEEP * panel if math.isfinite(whole) else 0
        in_time = left["hours"] * 3600 > self._edit_latency.value + VERDICT_ROUNDS * latency
        if left["edits"] < 1 or not in_time:
            limit = "edits" if left["edits"] < 1 else "hours"
        else:
            limit = _scarcest(left, edit if edits < 1 else rollout)
        return Outlook(
            rollouts,
            edits,
            price,
            limit,
            left["hours"] <= 0,
            edits >= 1 and rollouts > last and in_time,
        )

    def _costs(self) -> tuple[dict[str, float], dict[str, float]]:
        """Of one rollout and of one edit, by limit."""
        budget, workers = self._search.budget, self._search.config.workers
        rollout = {
            "rollouts": 1.0,
            "dollars": budget.rollout_cost,
            "hours": budget.rollout_seconds.value / 3600,
        }
        edit = {
            "edits": 1.0,
            "dollars": budget.edit_fee + self._edit_dollars.value,
            "hours": self._edit_latency.value / workers / 3600,
        }
        return rollout, edit

    def _edit_price(self, rollouts: float, edits: float) -> float:
        """What one edit takes from the budget, or failing that from the user's purse."""
        rollout, edit = self._costs()
        if math.isfinite(rollouts) and math.isfinite(edits) and min(rollouts, edits) > 0:
            price = rollouts / edits
        elif rollout["dollars"] and edit["dollars"]:
            price = edit["dollars"] / rollout["dollars"]
        else:
            price = USUAL_EDIT_PRICE
        return min(max(price, EDIT_PRICES[0]), EDIT_PRICES[1])


def _scarcest(left: dict[str, float], costs: dict[str, float]) -> str:
    return min(costs, key=lambda name: left[name] / costs[name] if costs[name] else math.inf)


def _affordable(left: dict[str, float], costs: dict[str, float]) -> float:
    name = _scarcest(left, costs)
    return left[name] / costs[name]
