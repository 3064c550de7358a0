"""Where along the stack each task changes state: a hidden Markov model, one chain per task.

Depth d is the agent with the first d edits, so edit e leads from depth e to depth e + 1.
The last axis of every array is the task. An axis of length two is up, then down.
"""

from __future__ import annotations

import numpy as np

from metaopt.search.pooled.inference.task_states import Array, TaskStates, entropy, normalized

TINY = np.float32(1e-6)


class Flips:
    def __init__(
        self, model: TaskStates, tallies: Array, rates: Array, start: Array, occupancy: Array
    ) -> None:
        """`tallies` is [depth, outcome, task]. `rates` is [2, edit, task]: chances of a move."""
        self.model = model
        self.moves = model.moves(occupancy)
        self._rates = rates = rates / np.maximum(rates.sum(0), 1)
        self._change = self.moves - self.moves.sum(2)[:, None] * np.eye(len(start), dtype="f")
        evidence = np.log(model.emission) @ tallies[:, model.outcomes]
        likelihood = np.exp(evidence - evidence.max(1, keepdims=True)) + TINY
        before, after, self.states = self._sweep(likelihood, start)
        self._before, self._after = before[:-1], after[1:]

        slope = _dot(self._before, self._change[:, None] @ self._after)
        self._total = _dot(self._before, self._after) + (rates * slope).sum(0)
        self.slope: Array = slope / self._total  # of each task's likelihood, in each rate
        self._leaving = self._before * (self.moves[:, None] @ self._after)
        self.chance: Array = np.minimum(rates * self._leaving.sum(2) / self._total, 1 - 1e-4)
        self.worth: Array = model.worth @ self.states  # [depth, task]
        self.passing: Array = model.passing @ self.states  # likewise

    def reach(self) -> Array:
        """[2, depth]: how far the mean worth would move, were an edit to bear on every task."""
        worth = self.model.worth
        distance = (self.moves * np.abs(worth - worth[:, None])).sum(2)
        reach: Array = distance @ self.states.mean(2).T
        return reach

    def values(self, stakes: Array) -> Array:
        """[depth, task]: the use of one more rollout, given each flip's stakes, [2, edit, task].

        That is the information that it gives on the task's state at that depth, times the stakes
        of the flips that the state is correlated with. Sweeping the whole stack at once, bisecting
        a flip and confirming a doubtful one all follow from this one rule.
        """
        worth, emission = self.model.worth, self.model.emission
        variance = np.maximum(worth**2 @ self.states - self.worth**2, TINY)
        arriving = (self.moves.transpose(0, 2, 1)[:, None] @ self._before) * self._after
        odds = stakes * self.chance / (1 - self.chance)

        def explained(flipping: Array, mean: Array) -> Array:
            shift = worth @ flipping / (flipping.sum(2) + 1e-20) - mean
            weighted: Array = (odds * shift**2).sum(0)
            return weighted

        link = self._covariance()
        onward = _carry(explained(arriving, self.worth[1:]), link / variance[:-1])
        back = _carry(explained(self._leaving, self.worth[:-1])[::-1], (link / variance[1:])[::-1])
        information = entropy(emission.T @ self.states, 1) - entropy(emission, 1) @ self.states
        values: Array = information * (onward + back[::-1]) / variance
        return values

    def _sweep(self, likelihood: Array, start: Array) -> tuple[Array, Array, Array]:
        """Forward messages, backward messages, and the posterior: each [depth, state, task]."""
        before, after, beyond = (np.ones_like(likelihood) for _ in range(3))
        forward, rates = self._change.transpose(0, 2, 1), self._rates[:, :, None]
        before[0] = normalized(start[:, None] * likelihood[0], 0)
        for edit in range(rates.shape[1]):
            moved = before[edit] + (rates[:, edit] * (forward @ before[edit])).sum(0)
            before[edit + 1] = normalized(moved * likelihood[edit + 1], 0)
        for edit in reversed(range(rates.shape[1])):
            after[edit + 1] = ahead = normalized(beyond[edit + 1] * likelihood[edit + 1], 0)
            beyond[edit] = ahead + (rates[:, edit] * (self._change @ ahead)).sum(0)
        return before, after, normalized(before * beyond, 1)

    def _covariance(self) -> Array:
        """[edit, task]: of a task's worth just before an edit and just after it."""
        worth = self.model.worth[:, None]
        ahead = self._after * worth
        ahead = ahead + (self._rates[:, :, None] * (self._change[:, None] @ ahead)).sum(0)
        joint = _dot(self._before * worth, ahead) / self._total
        covariance: Array = joint - self.worth[:-1] * self.worth[1:]
        return covariance


def _dot(left: Array, right: Array) -> Array:
    """Over states."""
    product: Array = np.einsum("...kt,...kt->...t", left, right)
    return product


def _carry(sources: Array, slopes: Array) -> Array:
    """Variance that each edit explains at the next depth, summed as it fades along the stack."""
    fading = np.clip(slopes, 0, 1) ** 2
    carried = np.zeros((len(sources) + 1, sources.shape[1]), np.float32)
    for edit, source in enumerate(sources):
        carried[edit + 1] = carried[edit] * fading[edit] + source
    return carried
