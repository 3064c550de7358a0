"""Which edits enter the stack, and which leave it."""

from __future__ import annotations

from collections import deque
from collections.abc import Mapping, Sequence
from contextlib import suppress

from metaopt.concurrency import gather
from metaopt.errors import BudgetExhausted
from metaopt.records import Attempt, Outcome, ReasonCode, Rollout, Task
from metaopt.search.pooled.pool import Pool
from metaopt.search.state import Search

DEEPEST = 30  # edits in the stack, beyond one wave
WAVE = 10  # edits written in a row, so that they share rollouts
CROWDING = 0.9  # what each edit that leaves the stack untried does to a rollout's price
WITNESSES = 3  # tasks that an edit fixed; one pass among them shows that it still works


class Triage:
    def __init__(self, search: Search, pool: Pool) -> None:
        self.search, self.pool, self.screen = search, pool, pool.screen
        self.waiting: list[Attempt] = []  # written, and not yet in the stack
        self.redo: deque[Attempt] = deque()  # for the editor to write again
        self.condemned: dict[int, str] = {}  # by an experiment, with the reason
        self._widest = max(WAVE, search.config.workers // 4)
        self.wave = float(self._widest)  # shrinks where edits clash
        self.discount = (
            1.0  # on a rollout's price, so that edits are not written only to be dropped
        )
        self._on_trial: set[int] = set()
        self._sound: Rollout | None = None  # the latest that did not crash
        self._sound_trees: deque[str] = deque(maxlen=200)

    def admit(self) -> None:
        """An edit that conflicts only with undecided ones waits, which costs nothing."""
        stack, trunk, written = self.pool.stack, self.pool.trunk(), self.waiting
        self.waiting = []
        for attempt in written:
            tree = stack.apply(attempt, stack.trees[-1])
            if tree == stack.trees[-1]:
                self.turn_away(attempt, Outcome.DUPLICATE, "Another edit made the same change.")
            elif tree:
                self.pool.join(attempt, tree)
                self.wave = min(self.wave + 1, self._widest)
            elif stack.apply(attempt, stack.tree_of(trunk)):
                self.waiting.append(attempt)
                self.clashed()
            else:
                self.turn_away(attempt, Outcome.DROPPED, "It conflicts with a kept edit.")
                self._ask_again([attempt])
        if len(self.waiting) < len(written):
            self.screen.fit()
            self.pool.save()

    def clashed(self) -> None:
        self.wave = max(self.wave / 2, 1)

    def prune(self, hopeless: Sequence[int]) -> None:
        """Drops these, unless others were written on them."""
        pool, screen = self.pool, self.screen
        spared = set(pool.trunk()).union(
            *(below for edit, below in pool.built_on.items() if edit not in hopeless)
        )
        judged = {edit: "" for edit in hopeless if edit not in spared} | self.condemned
        self.drop(judged)
        self.discount = min(self.discount / CROWDING ** (len(judged) / 2), 1)
        self.condemned = {}
        while len(screen.edits) > DEEPEST + self._widest:
            self._shorten()

    def _shorten(self) -> None:
        """The oldest edit leaves. While few are kept they stay, to gather more evidence."""
        trunk, edits = self.pool.trunk(), self.screen.edits
        if edits[0] in trunk and len(trunk) > DEEPEST // 2:
            self.pool.settle()
            return
        oldest = next(edit for edit in edits if edit not in trunk)
        if not self.screen.was_run(oldest):
            self.discount = max(self.discount * CROWDING, 0.01)
        self.drop({oldest: ""})

    def summon(self, suspects: Sequence[int]) -> list[int]:
        """Those that are due a `trial`: they are in the trunk only for the sake of others."""
        pool = self.pool
        due = sorted(set(suspects).intersection(pool.trunk()) - pool.needed - self._on_trial)
        self._on_trial.update(due)
        return due

    def drop(self, reasons: Mapping[int, str]) -> None:
        if present := {edit: why for edit, why in reasons.items() if edit in self.screen.edits}:
            trunk = self.pool.trunk()
            self._ask_again([a for a in self.pool.drop(present) if a.id in trunk])

    def make_way(self) -> bool:
        """With nothing left to learn, the weakest edit gives way to those that are waiting."""
        undecided = set(self.screen.edits) - set(self.pool.trunk())
        if blocking := bool(self.waiting and undecided):
            self.drop({min(undecided, key=lambda edit: self.screen.verdict(edit).upside): ""})
        return blocking

    async def trial(self, edit: int) -> None:
        """Keeps it if the kept edits that were written on it lose more without it than it costs."""
        with suppress(BudgetExhausted):  # then it stays, as it was when they were measured
            if edit in self.screen.edits and await self._is_needed(edit):
                self.pool.needed.add(edit)
            else:
                self.condemned[edit] = ""
            self._on_trial.discard(edit)

    def trial_rollouts(self) -> int:
        """To set aside for the trials that may still come."""
        kept = set(self.screen.edits).difference(self.screen.doubtful())
        cleared = kept | self.pool.needed
        carried = set(self.pool.trunk()) - cleared
        pairs = (carried.intersection(self.pool.built_on.get(heir, ())) for heir in kept)
        return 2 * sum(map(len, pairs))

    async def breaks_everything(self, rollout: Rollout, edits: list[int], trees: list[str]) -> bool:
        """Whether one of the rollout's edits crashes the agent outright, and is now condemned.

        Such a crash hides what the other edits do, so it must not count as evidence on them.
        """
        if not rollout.crashed:
            self._sound = rollout
            if rollout.tree not in self._sound_trees:
                self._sound_trees.append(rollout.tree)
        if not (edits and self._sound) or rollout.tree in self._sound_trees:
            return False
        task = self.search.bench.train[self._sound.task]
        low, high = 0, len(edits)
        if task.id == rollout.task or not (crash := await self._run(trees[high], task)).crashed:
            return False
        while high - low > 1:
            middle = (low + high) // 2
            if (tried := await self._run(trees[middle], task)).crashed:
                high, crash = middle, tried
            else:
                low = middle
        if (await self._run(trees[low], task)).crashed:
            return False
        report = f"{crash.feedback} {crash.log.strip()[-300:]}"
        self.condemned[edits[low]] = f"It crashes the agent. {report}"
        return True

    async def _is_needed(self, edit: int) -> bool:
        pool, own_gain = self.pool, self.screen.verdict(edit).gain
        rest = [other for other in pool.trunk() if other != edit]
        applying, tree = pool.stack.build(rest), pool.stack.tree_of(rest)
        heirs = {e: self.screen.verdict(e) for e in rest if edit in pool.built_on.get(e, ())}

        async def loss(heir: int) -> float:
            witnesses = [pool.panel[at] for at in heirs[heir].fixed[:WITNESSES]]
            return (
                0 if heir in applying and await self._works(tree, witnesses) else heirs[heir].gain
            )

        losses = await gather(*(loss(heir) for heir in heirs if heirs[heir].kept))
        return any(losses) and own_gain + sum(losses) > 0

    async def _works(self, tree: str, witnesses: Sequence[Task]) -> bool:
        for task in witnesses:
            if (await self._run(tree, task)).passed:
                return True
        return not witnesses

    async def _run(self, tree: str, task: Task) -> Rollout:
        return (await self.search.evaluate(tree, [task], "check"))[0]

    def turn_away(
        self, attempt: Attempt, outcome: Outcome, reason: str, code: ReasonCode | None = None
    ) -> None:
        self.search.record(attempt, outcome=outcome, reason=reason, reason_code=code)
        self.pool.built_on.pop(attempt.id, None)
        self.clashed()

    def _ask_again(self, attempts: Sequence[Attempt]) -> None:
        self.redo.extend(attempt for attempt in attempts if attempt.kind == "code")
