"""The evidence on a stack of edits, and what it says to do next. No git, no store, no waiting."""

from __future__ import annotations

import random
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from metaopt.search.pooled.effects import Kinds, prospects
from metaopt.search.pooled.flips import Flips
from metaopt.search.pooled.ladder import PASS, Array, ladder_for, normalized

TAINTED = 0.5  # chance that dropped edits moved a task, past which its later rollouts are void
SOME_SIGN = 0.1  # chance of a fix on a task that it was not shown, without which no edit is kept
SURE = 1.1  # upside over gain: more evidence could add no more than a tenth
TRACED = 0.8  # chance that a fix is this edit's
FEW_TASKS = 12  # with fewer, a cause may show in one task alone, and only the gate can tell
UNANIMOUS = 5  # equal results of one tree and task, after which it is not run again
LIKELY = 0.5  # chance from which a flip is put on record
CLEAR_ENOUGH = 0.1  # nats: a rollout that tells less is not run for the record alone
RETRY = 0.1  # how a failure's weight falls each time that the editor has nothing new for it
SURE_FAILURE = 4  # the power of its chance of failing that weighs a task as a target
PRIOR_TASKS = 3.5
# These three, and the powers where they are used, were fitted to simulated worlds.
SCREENING = 20  # rollouts that a new edit takes before it is of any use
GIVING_UP = 0.6  # of what a new edit promises, were edits free
ROLLOUT_PRICE = 0.0074


@dataclass(eq=False)
class Probe:
    """A rollout that was asked for. The stack may change under it while it runs."""

    task: int
    depth: int
    draw: int  # how many rollouts of this tree and task came before it
    exact: bool = True  # its tree is still in the stack
    void: bool = False


class Verdict(NamedTuple):
    gain: float
    upside: float
    kept: bool
    fixed: list[int]  # the surest first
    broke: list[int]


class Screen:
    def __init__(self, tasks: int, repeatable: bool) -> None:
        self.repeatable = repeatable
        self.edits: list[int] = []
        self.shown: list[int] = []  # the task that each was written for
        self.pending: list[Probe] = []
        self.barren = np.zeros(tasks, "f")  # times that the editor had nothing new for a task
        self.kinds = Kinds.of_fixing(tasks), Kinds.of_breaking()
        # [depth, outcome, task], from the trees that stand and from those that they replaced.
        self._exact = np.zeros((1, PASS + 1, tasks), "f")
        self._inherited = np.zeros_like(self._exact)
        self._draws = np.zeros((1, tasks), int)
        self._rates = np.zeros((2, 0, tasks), "f")
        self._start = self._occupancy = np.zeros(0, "f")
        self.fit()

    @property
    def tasks(self) -> int:
        return len(self.barren)

    def add(self, edit: int, shown: int) -> None:
        self.edits.append(edit)
        self.shown.append(shown)
        self._exact, self._inherited, self._draws = (
            np.concatenate([rows, np.zeros_like(rows[:1])])
            for rows in (self._exact, self._inherited, self._draws)
        )
        rates = [kinds.mix @ kinds.table([shown], self.tasks) for kinds in self.kinds]
        self._rates = np.concatenate([self._rates, rates], 1)

    def ask(self, task: int, depth: int) -> Probe:
        self.pending.append(Probe(task, depth, int(self._draws[depth, task])))
        self._draws[depth, task] += 1
        return self.pending[-1]

    def tell(self, probe: Probe, outcome: int | None) -> None:
        self.pending.remove(probe)
        if outcome is not None and not probe.void:
            (self._exact if probe.exact else self._inherited)[probe.depth, outcome, probe.task] += 1

    def fit(self) -> None:
        """One round of belief propagation between tasks and edits, from where the last one ended.

        Everything below reads its result, so call it after adding an edit.
        """
        tallies = self._exact + self._inherited
        ladder = ladder_for(self.repeatable, bool(tallies[:, 1:PASS].any()))
        if len(self._start) != len(ladder.prior):
            self._start = self._occupancy = ladder.prior
        self.seen = tallies.any((0, 1))
        flips = self._flips = Flips(ladder, tallies, self._rates, self._start, self._occupancy)
        counts = flips.states @ self.seen.astype("f") + PRIOR_TASKS * ladder.prior
        self._start, self._occupancy = normalized(counts[0]), normalized(counts.mean(0))

        (fixing, up), (breaking, down) = (
            kinds.fit(self.shown, rates, slope)
            for kinds, rates, slope in zip(self.kinds, self._rates, flips.slope, strict=True)
        )
        self._rates = (self._rates + np.stack([up, down])) / 2
        # One more row stands for an edit that is not yet written.
        fix, harm = self.kinds
        won, lost = flips.reach()[..., None]
        beliefs = np.vstack([fixing, fix.mix]), np.vstack([breaking, harm.mix])
        gain, upside, stakes = prospects(*beliefs, won * fix.shares, lost * harm.shares)
        self.gain, self.upside, self._stakes = gain[:-1], upside[:-1], stakes[:, :-1]
        self.promise = float(upside[-1]) + 1e-5
        self.kept = self._kept()
        # Until a fix is traced to it, an idle edit shares the credit of its neighbours.
        traced = flips.chance[0].max(1) >= TRACED
        self.sure = self.kept & traced & (self.upside < SURE * self.gain)

    def verdict(self, edit: int) -> Verdict:
        at = self.edits.index(edit)
        chances = self._flips.chance[:, at]
        if self.repeatable:  # a flip that was seen on both sides of the edit is a fact
            sides = self._exact[at : at + 2]
            failed, passed = sides[:, :PASS].sum(1) > 0, sides[:, PASS] > 0
            seen = np.stack([failed[0] & passed[1], passed[0] & failed[1]])
            chances = np.maximum(chances, LIKELY * seen)
        fixed, broke = (
            np.argsort(-chance, kind="stable")[: (chance >= LIKELY).sum()].tolist()
            for chance in chances
        )
        return Verdict(
            float(self.gain[at]), float(self.upside[at]), bool(self.kept[at]), fixed, broke
        )

    def was_run(self, edit: int) -> bool:
        above = self.edits.index(edit) + 1
        return bool(self._exact[above:].any() or self._inherited[above:].any())

    def doubtful(self) -> list[int]:
        return [self.edits[at] for at in np.flatnonzero(~self.kept)]

    def hopeless(self, edit_price: float, replaceable: bool) -> list[int]:
        """Edits that promise too little next to a new one, which costs `edit_price` rollouts."""
        share = GIVING_UP * (SCREENING / (SCREENING + edit_price)) ** 1.65
        share *= 1 if replaceable else 0.5
        doomed = ~self.kept & (self.upside < share * self.promise)
        return [self.edits[at] for at in np.flatnonzero(doomed)]

    def worth_running(
        self, count: int, edit_price: float, discount: float
    ) -> list[tuple[int, int]]:
        """Depth and task of the best rollouts, among those of more use than a new edit."""
        price = discount * ROLLOUT_PRICE * self.promise**0.5 / (SCREENING + edit_price) ** 0.67
        values = self._flips.values(self._stakes)
        values[0, ~self.seen & (self._draws[0] == 0)] = np.inf
        return self._best(values, count, price)

    def worth_recording(self, count: int) -> list[tuple[int, int]]:
        """Rollouts that change no verdict, but complete the lists of what was fixed and broken."""
        if not self.kept.any():
            return []
        top = int(np.flatnonzero(self.kept)[-1]) + 1
        values = self._flips.values(np.stack([self.kept] * 2).astype("f"))
        tried = (self._exact + self._inherited)[top:].any((0, 1)) | (self._draws[top] > 0)
        values[top, ~tried] = np.inf
        return self._best(values, count, CLEAR_ENOUGH)

    def failing(self) -> Array:
        """[task]: the chance that it fails with the kept edits alone; none until it is run."""
        passing = self._flips.ladder.passing @ self._flips.states
        chance = 1 - passing[0] - np.diff(passing, axis=0)[self.kept].sum(0)
        known: Array = np.clip(chance, 0.001, 1) * self.seen
        return known

    def targets(self, rng: random.Random, count: int) -> list[int]:
        """Tasks to write an edit for: sure failures, unless the editor is at a loss for them."""
        weights = SURE_FAILURE * np.log(self.failing() + 1e-9)
        weights += (self.barren - self.barren.min()) * np.log(RETRY)
        luck = np.random.default_rng(rng.getrandbits(64)).gumbel(size=self.tasks)
        chosen: list[int] = np.argsort(-(weights + luck))[:count].tolist()
        return chosen

    def drop(self, edits: Collection[int]) -> None:
        """Rollouts that held these edits still count, on the tasks that they did not move."""
        gone = np.array([edit in edits for edit in self.edits])
        for kinds in self.kinds:
            kinds.remember(np.flatnonzero(gone).tolist())
        # An edit that breaks nearly everything also hides the fixes of those above it.
        moved = np.maximum(self._flips.chance.sum(0), self._rates[1]) * gone[:, None]
        sound = np.vstack([np.ones(self.tasks, bool), moved.cumsum(0) < TAINTED])
        depths = np.append(0, np.cumsum(~gone))
        rebuilt = int(gone.argmax()) + 1
        carried = (self._exact + self._inherited) * sound[:, None]
        self._inherited[rebuilt:] = self._exact[rebuilt:] = self._draws[rebuilt:] = 0
        np.add.at(self._inherited, depths[rebuilt:], carried[rebuilt:])
        for probe in self.pending:
            probe.void |= not sound[probe.depth, probe.task]
            probe.exact &= probe.depth < rebuilt
            probe.depth = int(depths[probe.depth])
        self._retain(np.flatnonzero(~gone).tolist(), slice(depths[-1] + 1))

    def settle(self) -> None:
        """The oldest edit becomes part of the base, so that the stack stays short."""
        unmoved = self._flips.chance[:, 0].sum(0) < TAINTED
        self._inherited[1] += (self._exact[0] + self._inherited[0]) * unmoved
        for probe in self.pending:
            probe.void |= not probe.depth
            probe.depth = max(probe.depth - 1, 0)
        self._retain(list(range(1, len(self.edits))), slice(1, None))

    def saved(self) -> dict[str, Any]:
        """All but the rollouts of the trees that stand, which the store already holds."""
        cells = np.argwhere(self._inherited)
        return {
            "edits": list(zip(self.edits, self.shown, strict=True)),
            "inherited": [*cells.T.tolist(), self._inherited[tuple(cells.T)].tolist()],
            "tries": self.barren.tolist(),
            "past": [kinds.past.astype(float).round(5).tolist() for kinds in self.kinds],
        }

    def restore(self, saved: Mapping[str, Any]) -> None:
        for edit, shown in saved["edits"]:
            self.add(edit, shown)
        *cells, counts = saved["inherited"]
        self._inherited[tuple(cells)] = counts
        self.barren[: len(saved["tries"])] = saved["tries"]
        for kinds, past in zip(self.kinds, saved["past"], strict=True):
            kinds.past = np.array(past, "f").reshape(-1, len(kinds.shares))

    def _kept(self) -> NDArray[np.bool]:
        fixes, breaks = self._flips.chance.copy()
        own = np.arange(len(self.shown)), self.shown
        harmless_fix = (fixes[own] >= LIKELY) & (breaks.max(1) < LIKELY)
        fixes[own] = 0
        kept: NDArray[np.bool] = (self.gain > 0) & (fixes.max(1) >= SOME_SIGN)
        return kept | harmless_fix if self.tasks < FEW_TASKS else kept

    def _best(self, values: Array, count: int, least: float) -> list[tuple[int, int]]:
        if self.repeatable:
            values[self._draws > 0] = 0
        values[self._exact.max(1) >= np.maximum(self._exact.sum(1), UNANIMOUS)] = 0
        for probe in self.pending:  # its answer will tell much the same
            values[:, probe.task] *= 0.2
        depths, best = values.argmax(0), values.max(0)
        order = np.argsort(-best, kind="stable")[:count]
        return [(int(depths[task]), int(task)) for task in order if best[task] > least]

    def _retain(self, edits: list[int], depths: slice) -> None:
        self.edits, self.shown = ([row[at] for at in edits] for row in (self.edits, self.shown))
        self._rates = self._rates[:, edits]
        self._exact, self._inherited = self._exact[depths], self._inherited[depths]
        self._draws = self._draws[depths]
        self.fit()
