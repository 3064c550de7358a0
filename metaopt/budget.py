"""One budget over everything that a run pays for, across restarts and counting work in flight."""

from __future__ import annotations

import asyncio
import math
import time
from collections import deque
from collections.abc import AsyncIterator, Iterator
from contextlib import asynccontextmanager, contextmanager
from dataclasses import astuple, dataclass

from metaopt.config import BudgetConfig
from metaopt.errors import BudgetExhausted
from metaopt.store import Key, Store

MARGIN = 1.5  # the final test's cost is forecast from other tasks, so more is kept back
MEMORY = 200  # rollouts over which costs are averaged, since later candidates cost more
RECENT = 8  # rollouts that show the present cost, since one commit can multiply it
WINDING_DOWN = 3.0  # seconds from the end of the search to the start of the test
LARGEST_TAIL = 0.15  # share of the hours
SETTLED_PACE = 32  # rollouts
ROUNDING = 1e-9
SPARE_CONTROLS, LARGEST_SPARE = (
    8,
    0.02,
)  # rollouts kept back for controls, and their most as a share
# Running means, each stored as its value and its count.
ROLLOUT_DOLLARS = Key("rollout_dollars", (0.0, 0))
ROLLOUT_SECONDS = Key("rollout_seconds", (0.0, 0))


@dataclass
class RunningMean:
    value: float = 0.0
    count: int = 0

    def add(self, sample: float) -> None:
        self.count += 1
        self.value += (sample - self.value) / min(self.count, MEMORY)


def without_infinity(limits: BudgetConfig) -> BudgetConfig:
    """`dollars = inf` is stated to lift the default cap. In force, it is no limit."""
    return limits.model_copy(update={"dollars": None}) if limits.dollars == math.inf else limits


class Budget:
    def __init__(
        self, limits: BudgetConfig, store: Store, rollout_fee: float = 0, edit_fee: float = 0
    ) -> None:
        self.limits = without_infinity(limits)
        self.rollout_fee = rollout_fee  # declared costs, for callables that call no gateway
        self.edit_fee = edit_fee
        self.kept_back = 0  # rollouts for the final test, with the dollars and time they need
        self._held_rollouts, self._held_dollars = 0, 0.0
        self.promised_rollouts = 0  # in flight, or waiting for a slot
        self.rollout_dollars = RunningMean(*store.load(ROLLOUT_DOLLARS))
        self.rollout_seconds = RunningMean(*store.load(ROLLOUT_SECONDS))
        self.rollout_latency = RunningMean()
        self.recent_dollars = deque([0.0], maxlen=RECENT)
        self._store = store
        self._started = time.monotonic() - store.spent().seconds
        self.slowest = self.leader_dollars = self._finalist_dollars = 0.0
        self._promised_dollars: dict[object, float] = {}
        self._settled = asyncio.Event()

    @property
    def seconds(self) -> float:
        return time.monotonic() - self._started

    @property
    def rollout_cost(self) -> float:
        """The usual cost of a rollout, in dollars."""
        return self.rollout_fee + self.rollout_dollars.value

    @property
    def test_seconds(self) -> float:
        """The final test at the run's pace, and one slow rollout at its end."""
        whole, pace = 3600 * (self.limits.hours or math.inf), self.rollout_seconds
        # The first rollouts run alone, and make the pace look many times slower than it is.
        sweep = self.kept_back * MARGIN * pace.value * min(pace.count / SETTLED_PACE, 1)
        tail = min(self.slowest + WINDING_DOWN, LARGEST_TAIL * whole)
        return self.kept_back and min(sweep + tail, whole / 2)

    def timed_rollout(self, since_the_last: float, seconds: float) -> None:
        """Notes the time between two finishes, which is what one more rollout adds to a run."""
        self.rollout_seconds.add(since_the_last)
        self.rollout_latency.add(seconds)
        self.slowest = max(seconds, self.slowest * (1 - 1 / MEMORY))

    def priced_rollout(self, dollars: float) -> None:
        self.rollout_dollars.add(dollars)
        self.recent_dollars.append(dollars)

    def keep_back(self, test_rollouts: int) -> None:
        """Sets the final test aside. A limit that can be spent to the last rollout keeps more."""
        limits, fee = self.limits, self.rollout_fee
        bought = limits.dollars / fee if limits.dollars and fee else math.inf
        most = min(limits.rollouts or math.inf, bought)
        spare = min(SPARE_CONTROLS, int(LARGEST_SPARE * most)) if most < math.inf else 0
        self.kept_back = test_rollouts + spare

    def expect_finalist(self, tree: str) -> None:
        """Prices the final test at its two trees' cost, which may be far above the others'."""
        self.leader_dollars = self._store.mean_model_dollars(tree, "val")
        baseline = self._store.mean_model_dollars(self._store.state.reference, "val")
        other = max(baseline, self.rollout_dollars.value)
        self._finalist_dollars = (self.leader_dollars + other) / 2

    def left(self) -> dict[str, float]:
        """What may still be spent, by limit, once the final test is set aside."""
        limits, spent = self.limits, self._store.spent()
        each = max(self.rollout_dollars.value, self._finalist_dollars)
        test_dollars = self.kept_back * (self.rollout_fee + MARGIN * each)
        promised_fees = self.promised_rollouts * self.rollout_fee
        used = {
            "rollouts": spent.rollouts + self.promised_rollouts + self.kept_back,
            "edits": spent.edits,
            "dollars": spent.dollars + promised_fees + test_dollars,
            "hours": (self.seconds + self.test_seconds) / 3600,
        }
        caps = {name: getattr(limits, name) for name in used}
        return {name: math.inf if caps[name] is None else caps[name] - used[name] for name in used}

    def short_of(self, rollouts: int) -> str | None:
        """The limit that would end before this many more rollouts, at their usual cost."""
        left = self.left()
        needs = {
            "rollouts": rollouts + self._held_rollouts,
            "dollars": rollouts * self.rollout_cost + self._held_dollars,
        }
        return next((name for name, need in needs.items() if need > left[name] + ROUNDING), None)

    def hold(self, rollouts: int, dollars: float) -> None:
        """Reserves rollouts and dollars for the last gate. Nothing else may touch them."""
        self._held_rollouts, self._held_dollars = rollouts, dollars

    def promise_rollouts(self, count: int) -> None:
        """Reserves all of these rollouts or none, since half an evaluation decides nothing."""
        needed = count and count + self._held_rollouts
        self._require(rollouts=needed, dollars=needed * self.rollout_fee)
        self.promised_rollouts += count

    def release_rollouts(self, count: int) -> None:
        self.promised_rollouts -= count

    def make_room(self, rollouts: int) -> None:
        """For work that nobody planned. It may take a rollout from those that are kept back."""
        kept_back, self.kept_back = self.kept_back, 0
        limit, self.kept_back = self.short_of(rollouts), kept_back
        if limit:
            raise BudgetExhausted(limit)
        if self.short_of(rollouts):
            self.kept_back -= 1

    def require_edits(self, count: int) -> None:
        fees = count * self.edit_fee
        self._require(edits=count, dollars=fees and fees + self._held_dollars)

    def pay_edit(self, key: str) -> None:
        """Charges for an edit, only once if a restart picks it up again."""
        if not self._store.edit_is_paid(key):
            self.require_edits(1)
            self._store.pay_edit(key, self.edit_fee)

    @asynccontextmanager
    async def allowance(self, likely: float, worst: float) -> AsyncIterator[float]:
        """The most that one call may cost. Near the limit, calls go one at a time."""
        if not worst:  # a free model
            yield 0
            return
        while (room := self._dollar_room()) < worst and self._promised_dollars:
            self._settled.clear()
            await self._settled.wait()
        if room + ROUNDING < likely:
            raise BudgetExhausted("dollars")
        # The store counts `likely` from the moment that the call is sent.
        with self._promise(min(worst, room) - likely):
            yield min(worst, room)

    def save(self) -> None:
        with self._store.atomic():
            self._store.save_clock(self.seconds)
            self._store.save(ROLLOUT_DOLLARS, astuple(self.rollout_dollars))
            self._store.save(ROLLOUT_SECONDS, astuple(self.rollout_seconds))
        self._store.flush()

    async def keep_time(self) -> None:
        """Records the clock every second, and raises when the hours run out."""
        while (left := self.left()["hours"] * 3600) > 0:
            await asyncio.sleep(min(left, 1.0))
            self.save()
        raise BudgetExhausted("hours")

    def _require(self, **needs: float) -> None:
        left = self.left()
        for name, need in needs.items():
            if need and need > left[name] + ROUNDING:
                raise BudgetExhausted(name)
        if left["hours"] <= 0:
            raise BudgetExhausted("hours")

    def _dollar_room(self) -> float:
        return self.left()["dollars"] - self._held_dollars - sum(self._promised_dollars.values())

    @contextmanager
    def _promise(self, dollars: float) -> Iterator[None]:
        ticket = object()
        self._promised_dollars[ticket] = dollars
        try:
            yield
        finally:
            del self._promised_dollars[ticket]
            self._settled.set()
