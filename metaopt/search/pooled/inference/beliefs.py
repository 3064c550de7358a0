"""The evidence on a stack of commits, and what it says to do next.

Depth d is the agent with the first d commits. Tasks are numbered by their place in the panel.
"""

from __future__ import annotations

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from metaopt.search.pooled.inference.effects import CERTAIN, Effects, prospects
from metaopt.search.pooled.inference.flips import Flips
from metaopt.search.pooled.inference.task_states import PASS, Array, normalized, task_states

LIKELY = 0.5
SOME_SIGN = 0.1  # the chance of having fixed some task, without which no commit is kept
CLUTTER = 0.0005  # the pass rate that a commit must gain to be worth a reviewer's time
OWN_FIX_WORTH = 0.5  # in tasks: a fix of one task is most often a rule that few others meet
ON_TARGET = 0.5  # of the tasks that a commit fixes are among those that it was written for
MOST_UNGRADED = 2  # rollouts of a task in a row, after which its grader counts as broken
PRIOR_TASKS = 4  # the weight of the prior on task states
PENDING_DISCOUNT = 0.2  # on a task that is running already, whose answer will tell much the same


@dataclass(eq=False)
class Probe:
    """A rollout that was asked for. The stack may change under it while it runs."""

    task: int
    depth: int
    draw: int  # how many rollouts of this tree and task came before it
    exact: bool = True  # Its tree is still in the stack.
    void: bool = False


class Verdict(NamedTuple):
    fixed: list[int]  # the surest first
    broke: list[int]


class Beliefs:
    def __init__(self, tasks: int, repeatable: bool, effects: tuple[Effects, Effects]) -> None:
        self.tasks = tasks
        self.repeatable = repeatable
        self.counts_scores = False  # The objective is the mean score, and not the pass rate.
        self.commits: list[int] = []
        self._ungraded = np.zeros(tasks, int)  # rollouts in a row
        self._missed = np.zeros((2, tasks), "f")  # flips that were expected, and did not come
        self._effects = effects  # fixing, then breaking
        self._pending: list[Probe] = []
        self._credits = np.zeros(0, "f")
        self._aims = np.zeros((0, tasks), "f")
        self._focus = np.zeros((2, 0, tasks), "f")
        self._quoted = np.zeros((0, tasks), bool)
        # [depth, outcome, task], from the trees that stand and from those that they replaced.
        self._exact = np.zeros((1, PASS + 1, tasks), "f")
        self.carried = np.zeros_like(self._exact)
        self._draws = np.zeros((1, tasks), int)
        self._rates = np.zeros((2, 0, tasks), "f")
        self._start = self._occupancy = np.zeros(0, "f")
        self.fit()

    def add(
        self, commit: int, aimed: Sequence[int], quoted: Sequence[int] = (), credit: float = 0.0
    ) -> None:
        """Stack a commit that was written for the `aimed` tasks, and holds the `quoted` ones.

        `credit` is the worth, in pass rate, of what it was measured to do beyond flipping tasks.
        """
        self._credits = np.append(self._credits, np.float32(credit))
        aims, is_quoted = (np.isin(np.arange(self.tasks), tasks) for tasks in (aimed, quoted))
        weights = normalized(aims + np.float32(1e-6))
        self.commits.append(commit)
        self._aims = np.vstack([self._aims, weights])
        self._quoted = np.vstack([self._quoted, is_quoted])
        self._exact, self.carried, self._draws = (
            np.concatenate([rows, np.zeros_like(rows[:1])])
            for rows in (self._exact, self.carried, self._draws)
        )
        failing = 1 - self._flips.passing[-1]
        on_aims = aims * failing.sum() / failing[aims].sum() if aimed else 1
        focus = np.ones((2, self.tasks), "f")
        focus[0] += ON_TARGET * (on_aims - 1)
        self._focus = np.concatenate([self._focus, focus[:, None]], 1)
        rates = np.stack(list(map(Effects.prior_rates, self._effects, (weights, weights), focus)))
        self._rates = np.concatenate([self._rates, rates[:, None]], 1)

    def ask(self, task: int, depth: int) -> Probe:
        self._pending.append(Probe(task, depth, int(self._draws[depth, task])))
        self._draws[depth, task] += 1
        return self._pending[-1]

    def tell(self, probe: Probe, outcome: int | None, crashed: bool = False) -> None:
        self._pending.remove(probe)
        if outcome is None or probe.void:
            return
        if probe.exact and (self.repeatable or crashed):
            # What other trees did says nothing against a result of this one that is no luck.
            self.carried[probe.depth, :, probe.task] = 0
        (self._exact if probe.exact else self.carried)[probe.depth, outcome, probe.task] += 1

    def note_grade(self, task: int, graded: bool) -> None:
        self._ungraded[task] = 0 if graded else self._ungraded[task] + 1

    @property
    def ungradable(self) -> NDArray[np.bool_]:
        """[task]: whether its grader keeps breaking, so that running it tells nothing."""
        return self._ungraded >= MOST_UNGRADED

    @property
    def running(self) -> set[int]:
        """The tasks with a rollout in flight."""
        return {probe.task for probe in self._pending}

    def fit(self) -> None:
        """One round of belief propagation between tasks and commits, from where the last ended.

        Everything below reads its result, so call it after adding a commit.
        """
        tallies = self._exact + self.carried
        is_partial = bool(tallies[:, 1:PASS].any())
        model = task_states(self.repeatable, is_partial, self.counts_scores)
        if len(self._start) != len(model.prior):
            self._start = self._occupancy = model.prior
        self.seen: NDArray[np.bool_] = tallies.sum((0, 1)) > 0
        # A commit that quotes a task may well fix it, and that is no evidence on other tasks.
        self._rates[0][self._quoted] = CERTAIN
        flips = self._flips = Flips(model, tallies, self._rates, self._start, self._occupancy)
        counts = flips.states @ self.seen.astype("f") + PRIOR_TASKS * model.prior
        self._start, self._occupancy = normalized(counts[0]), normalized(counts.mean(0))

        fix, harm = self._effects
        fixing, up = fix.fit(
            self._aims, self._focus[0], self._rates[0], flips.slope[0] * ~self._quoted
        )
        breaking, down = harm.fit(self._aims, self._focus[1], self._rates[1], flips.slope[1])
        self._rates = (self._rates + np.stack([up, down])) / 2  # Damping makes it converge.
        # One more row stands for a commit that is not yet written.
        fixing, breaking = np.vstack([fixing, fix.mix]), np.vstack([breaking, harm.mix])
        reach_up, reach_down = flips.reach()[..., None]
        won = reach_up * fix.shares + fix.fixes_own * OWN_FIX_WORTH / self.tasks - CLUTTER
        won[:-1] += self._credits[:, None]
        gain, upside, stakes = prospects(fixing, breaking, won, reach_down * harm.shares)
        self._gain, self._upside, self._stakes = gain[:-1], upside[:-1], stakes[:, :-1]
        self.promise = float(upside[-1]) + 1e-5  # of a new commit
        has_fixed = (flips.chance[0] * ~self._quoted).max(1) >= SOME_SIGN
        for at in np.flatnonzero((self._gain > 0) & (self._credits <= 0)).tolist():
            if self.repeatable and not is_partial and self._is_shown_to_lose(at):
                self._gain[at] = self._upside[at] = self._stakes[:, at] = 0
        self._is_kept = (self._gain > 0) & (has_fixed | (self._credits > 0))
        self.kept = [self.commits[at] for at in np.flatnonzero(self._is_kept)]

    def gain(self, commit: int) -> float:
        """The change in pass rate that it is expected to bring."""
        return float(self._gain[self.commits.index(commit)])

    def verdict(self, commit: int) -> Verdict:
        """A task is listed only if the nearest rollouts on both sides of the commit differed."""
        at = self.commits.index(commit)
        chances = self._flips.chance[:, at]
        before, after = self._around(at)
        if self.repeatable:  # A flip between these very trees is a fact.
            chances = np.maximum(chances, LIKELY * self._exact[at : at + 2].any(1).all(0))
        fixed, broke = (
            [task for task in np.argsort(-chance, kind="stable").tolist() if is_listed[task]]
            for chance, differs in zip(chances, (after > before, after < before), strict=True)
            for is_listed in [differs & (chance >= LIKELY)]
        )
        return Verdict(fixed, broke)

    def quality_before(self, commit: int) -> Array:
        """[task]: as the nearest rollouts without the commit show it."""
        return self._around(self.commits.index(commit))[0]

    def was_run(self, commit: int) -> bool:
        above = self.commits.index(commit) + 1
        return bool(self._exact[above:].any() or self.carried[above:].any())

    def hopeless(self, least_upside: float) -> list[int]:
        doomed = ~self._is_kept & (self._upside < least_upside)
        return [self.commits[at] for at in np.flatnonzero(doomed)]

    def worth_running(self, count: int, price: float) -> list[tuple[int, int]]:
        """Depth and task of the best rollouts, among those that are worth more than `price`."""
        # A task that many commits left alone is the best known, and would be run for ever.
        movable, passing = 1 / (1 + self._missed), self._flips.passing[-1]
        movable /= np.average(movable, 1, np.stack([1 - passing, passing]), keepdims=True)
        values = self._flips.values(self._stakes[..., None] * movable[:, None])
        values[0, ~self.seen & (self._draws[0] == 0)] = np.inf
        return self._best(values, count, price)

    def worth_recording(self, count: int) -> list[tuple[int, int]]:
        """Rollouts that run every task on the whole stack, and trace each flip to its commit."""
        tallies = self._exact + self.carried
        passes = 2 * tallies[:, PASS] > tallies.sum(1)
        wanted = [(len(self.commits), task) for task in range(self.tasks)]
        for task in np.flatnonzero(passes.any(0)).tolist():
            for low, high in pairwise(np.flatnonzero(tallies[..., task].any(1)).tolist()):
                if passes[low, task] != passes[high, task]:
                    depths = [(low + high) // 2] if high - low > 1 else [low, high]
                    wanted += [(depth, task) for depth in depths]
        return [cell for cell in dict.fromkeys(wanted) if not self._draws[cell]][:count]

    def failing(self, commits: Collection[int]) -> Array:
        """[task]: the chance that it fails with only these commits."""
        passing, held = self._flips.passing, np.isin(self.commits, list(commits))
        chance: Array = 1 - passing[0] - np.diff(passing, axis=0)[held].sum(0)
        return chance

    def drop(self, commits: Collection[int], hid_everything: bool = False) -> None:
        """Rollouts that held these commits still count, on the tasks that they did not move."""
        gone = np.isin(self.commits, list(commits))
        for effects in self._effects:
            effects.remember(np.flatnonzero(gone).tolist())
        passing = self._flips.passing[:-1]
        missed = self._rates * np.stack([1 - passing, passing]) - self._flips.chance
        self._missed = np.maximum(self._missed + missed[:, gone].sum(1), 0)
        # A commit that breaks nearly everything also hides the fixes of those above it.
        moved = np.maximum(self._flips.chance.sum(0), self._rates[1]) + hid_everything
        sound = np.vstack([np.ones(self.tasks, bool), (moved * gone[:, None]).cumsum(0) < LIKELY])
        depths = np.append(0, np.cumsum(~gone))
        rebuilt = int(gone.argmax()) + 1
        carried = (self._exact + self.carried) * sound[:, None]
        self.carried[rebuilt:] = self._exact[rebuilt:] = self._draws[rebuilt:] = 0
        np.add.at(self.carried, depths[rebuilt:], carried[rebuilt:])
        for probe in self._pending:
            probe.void |= not sound[probe.depth, probe.task]
            probe.exact &= probe.depth < rebuilt
            probe.depth = int(depths[probe.depth])
        self._retain(np.flatnonzero(~gone).tolist(), slice(depths[-1] + 1))

    def settle(self) -> None:
        """Make the oldest commit part of the base, so that the stack stays short."""
        unmoved = self._flips.chance[:, 0].sum(0) < LIKELY
        is_known = self._exact[1].any(0) & self.repeatable
        self.carried[1] += (self._exact[0] + self.carried[0]) * (unmoved & ~is_known)
        for probe in self._pending:
            probe.void |= not probe.depth
            probe.depth = max(probe.depth - 1, 0)
        self._retain(list(range(1, len(self.commits))), slice(1, None))

    def _is_shown_to_lose(self, at: int) -> bool:
        """Whether it broke as much as it can have fixed. The model takes a few flips for noise."""
        is_exact = self._exact[at : at + 2].any(1).all(0)
        if not (is_exact & (self._exact[at, PASS] > self._exact[at + 1, PASS])).any():
            return False
        before, after = self._around(at)
        may_be_hidden = ~is_exact & (self._rates[1, at + 1 :].sum(0) >= LIKELY)  # by a later commit
        at_best = np.nan_to_num(np.where(may_be_hidden, 1, after) - before, nan=1)
        return bool(at_best[is_exact | (at_best > 0)].sum() <= 0)

    def _around(self, at: int) -> tuple[Array, Array]:
        return self._nearest(slice(at, None, -1)), self._nearest(slice(at + 1, None))

    def _best(self, values: Array, count: int, least: float) -> list[tuple[int, int]]:
        if self.repeatable:
            values[self._draws > 0] = 0
        values[:, self.ungradable] = 0
        for probe in self._pending:
            values[:, probe.task] *= PENDING_DISCOUNT
        depths, best = values.argmax(0), values.max(0)
        order = np.argsort(-best, kind="stable")[:count]
        return [(int(depths[task]), int(task)) for task in order if best[task] > least]

    def _retain(self, commits: list[int], depths: slice) -> None:
        self.commits = [self.commits[at] for at in commits]
        self._aims, self._quoted = self._aims[commits], self._quoted[commits]
        self._rates, self._focus = self._rates[:, commits], self._focus[:, commits]
        self._credits = self._credits[commits]
        self._exact, self.carried = self._exact[depths], self.carried[depths]
        self._draws = self._draws[depths]
        self.fit()

    def _nearest(self, depths: slice) -> Array:
        """[task]: the quality at the first of these depths where it was run, or else NaN."""
        tallies, outcomes = (self._exact + self.carried)[depths], np.arange(PASS + 1)
        nearest = tallies[tallies.any(1).argmax(0), :, np.arange(self.tasks)]
        qualities = outcomes / PASS if self.counts_scores else outcomes == PASS
        with np.errstate(invalid="ignore"):
            mean: Array = nearest @ qualities / nearest.sum(1)
        return mean
