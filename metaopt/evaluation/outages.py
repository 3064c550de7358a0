"""Tells a candidate's failures from an outage, by running versions that are known to work."""

from __future__ import annotations

import asyncio
import logging
import random
import time
import uuid
from collections import deque
from collections.abc import Awaitable, Callable, Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from itertools import chain, islice, zip_longest

from metaopt.budget import Budget
from metaopt.errors import BudgetExhausted, OutageError
from metaopt.evaluation.symptoms import (
    Control,
    Observation,
    Symptom,
    has_answer,
    no_answers,
    wrong_answers,
)
from metaopt.formatting import count, duration
from metaopt.records import Rollout, Task
from metaopt.store import Store
from metaopt.text import clip

log = logging.getLogger("metaopt")

RollOut = Callable[[Rollout, Task], Awaitable[Rollout]]  # fills in a blank rollout

# Evidence, as a log likelihood ratio: chance gives as much once in about 20, 700 and 8,000 times.
LIKELY, SURE, BURST = 3.0, 6.5, 9.0
MOST_CONTROLS = 40  # for one alarm; only an agent that seldom works needs as many
REPEATS = 2  # of a burst's failures. If they all work now, it was not the candidates' doing.
RECALLED = 200  # stored rollouts of each version that a restart learns from
SHORTEST_PAUSE, LONGEST_PAUSE = 0.25, 120.0  # seconds between controls while waiting
PAUSE_SHARE = 0.25  # of the wait so far, which is the most that a run loses by pausing


@dataclass
class Outage:
    symptom: Symptom
    controls: deque[Control]  # and suspects that failed; it is over when one works
    cause: str
    patience: float  # seconds
    began: float = field(default_factory=time.monotonic)

    def error(self) -> OutageError:
        waited = time.monotonic() - self.began
        limit = "the budget" if waited < self.patience else f"a wait of {duration(waited)}"
        return OutageError(
            f"An outage outlasted {limit}, and its failures were not scored. {self.cause}"
        )


class OutageWatch:
    """Failures that come at their usual rate stand. When they do not, controls decide."""

    def __init__(self, roll_out: RollOut, store: Store, budget: Budget) -> None:
        self.withdrawals = 0  # of scores that had been recorded
        self._roll_out, self._store, self._budget = roll_out, store, budget
        self._no_answers, self._wrong_answers = self._symptoms = no_answers(), wrong_answers()
        self._patience: Callable[[], float] | None = None  # None until `start`
        self._outage: Outage | None = None
        self._forgiven: set[str] = set()  # scopes that were withdrawn on weaker evidence
        self._withdrawn: list[Observation] = []  # recorded ones, until they are taken
        self._has_withdrawn = asyncio.Event()
        self._deciding = asyncio.Lock()
        self._in_flight = self._controls_run = 0
        self._landed = asyncio.Event()
        self._rng = random.Random(0)

    def start(
        self, tasks: Iterable[Task], trees: Iterable[str], patience: Callable[[], float]
    ) -> None:
        """Begins to watch, knowing what these versions did on these tasks before a restart."""
        self._patience, by_id = patience, {task.id: task for task in tasks}
        for tree in dict.fromkeys(trees):
            for rollout in self._store.rollouts(tree=tree, graded=True, limit=RECALLED):
                if task := by_id.get(rollout.task):
                    for symptom in self._symptoms_of(rollout):
                        symptom.learn(Observation(rollout, task, 0))

    async def run(self, roll_out: Callable[[], Awaitable[Rollout]], task: Task) -> Rollout:
        """A rollout that may be recorded. It is run again if an outage was to blame."""
        while True:
            await self._settle()
            self._in_flight += 1
            try:
                seen = Observation(await roll_out(), task, time.monotonic())
            except asyncio.CancelledError:
                self._pay_fee()  # The agent was called, so its declared cost is spent.
                raise
            finally:
                self._in_flight -= 1
                self._landed.set()
            if not (self._patience and seen.rollout.graded):
                return seen.rollout
            for symptom in self._symptoms_of(seen.rollout):
                symptom.observe(seen)
            try:
                if not seen.rollout.passed:
                    await self._settle()
            except BaseException:
                self._discard(seen.rollout)
                raise
            if not seen.is_withdrawn:
                seen.is_recorded = True
                return seen.rollout
            self._discard(seen.rollout)
            self._budget.make_room(0)  # The rerun is promised already, but its fee is paid twice.

    async def check(self) -> None:
        """Runs a control now, on a sign of an outage that rollouts do not show."""
        self._no_answers.is_alarmed = True
        await self._settle()

    async def close_doubts(self) -> None:
        """Runs controls on less evidence than usual, since no more will come."""
        for symptom in self._symptoms:
            symptom.is_alarmed |= symptom.evidence >= LIKELY
        await self._settle()
        for symptom in self._symptoms:
            symptom.reset(learn=True)

    @property
    def is_waiting(self) -> bool:
        return bool(self._outage)

    def require_none(self) -> None:
        if self._outage:
            raise self._outage.error()

    async def wait_for_withdrawal(self) -> None:
        await self._has_withdrawn.wait()

    def take_withdrawn(self) -> list[Observation]:
        """The recorded scores that were withdrawn since the last call."""
        taken, self._withdrawn = self._withdrawn, []
        self._has_withdrawn.clear()
        return taken

    def _symptoms_of(self, rollout: Rollout) -> Sequence[Symptom]:
        return self._symptoms if has_answer(rollout) else [self._no_answers]

    async def _settle(self) -> None:
        """Returns once no alarm is open and no outage is on. One caller works; the rest wait."""
        while self._outage or any(symptom.is_alarmed for symptom in self._symptoms):
            async with self._deciding:
                if self._outage:
                    await self._wait_out(self._outage)
                for symptom in self._symptoms:
                    if symptom.is_alarmed and not self._outage:
                        await self._investigate(symptom)

    async def _investigate(self, symptom: Symptom) -> None:
        self._controls_run, kept_back = 0, self._budget.kept_back
        failed, peak, is_sure = await self._run_controls(symptom)
        if not (is_sure or peak >= LIKELY or await self._was_a_burst(symptom)):
            symptom.reset(learn=True)
            return
        while self._in_flight:
            self._landed.clear()
            await self._landed.wait()
        # A candidate that hogs the disk or the memory fails the controls only while it runs.
        if is_sure and not await self._works_again(symptom, failed[-1].control):
            assert self._patience
            in_turn = chain.from_iterable(zip_longest(failed, symptom.suspects()))
            controls = deque(seen.control for seen in in_turn if seen)
            self._outage = Outage(symptom, controls, _cause(failed), self._patience())
            log.warning("Waiting out an outage. %s", self._outage.cause)
        self._store.refund_rollouts(self._controls_run)
        self._budget.kept_back = kept_back
        self._withdraw(symptom)

    async def _run_controls(self, symptom: Symptom) -> tuple[list[Observation], float, bool]:
        """Wald's sequential test: the failures, the peak evidence, and whether it is an outage."""
        failed: list[Observation] = []
        evidence = peak = 0.0
        try:
            for control in islice(symptom.controls(self._rng), MOST_CONTROLS):
                rollout = await self._run_control(control)
                if not (worked := symptom.works(rollout)):
                    failed.append(Observation(rollout, control.task, time.monotonic()))
                evidence += symptom.weigh_control(control, worked)
                peak = max(peak, evidence)
                if not 0 < evidence < SURE:
                    break
        except BudgetExhausted:
            return failed, peak, evidence >= LIKELY
        return failed, peak, evidence >= SURE

    async def _was_a_burst(self, symptom: Symptom) -> bool:
        """Whether many failed at once, from a cause that was gone before a control met it."""
        if symptom.evidence < BURST:
            return False
        for seen in symptom.suspects()[:REPEATS]:
            if not await self._works_again(symptom, seen.control):
                return False
        return True

    def _withdraw(self, symptom: Symptom) -> None:
        """Short of a lasting outage, a rollout gets one more chance, and its failure is learned."""
        suspects = symptom.suspects()
        if not self._outage:
            suspects = [seen for seen in suspects if seen.rollout.scope not in self._forgiven]
            self._forgiven.update(seen.rollout.scope for seen in suspects)
        symptom.reset(learn=not self._outage)
        with self._store.atomic():
            for seen in suspects:
                seen.is_withdrawn = True
                self._store.withdraw_rollout(seen.rollout)
        if recorded := [seen for seen in suspects if seen.is_recorded]:
            self.withdrawals += 1
            self._withdrawn += recorded
            self._has_withdrawn.set()
        if suspects:
            log.info("Withdrew %s, to be run again.", count(len(suspects), "failed rollout"))

    async def _wait_out(self, outage: Outage) -> None:
        with suppress(BudgetExhausted):
            while (waited := time.monotonic() - outage.began) < outage.patience:
                pause = max(PAUSE_SHARE * waited, SHORTEST_PAUSE)
                await asyncio.sleep(min(pause, LONGEST_PAUSE, outage.patience - waited))
                outage.controls.rotate(-1)
                rollout = await self._run_control(outage.controls[-1])
                self._store.refund_rollouts(1)
                if outage.symptom.works(rollout):
                    log.info("The outage is over.")
                    self._outage = None
                    return
        raise outage.error()

    async def _works_again(self, symptom: Symptom, control: Control) -> bool:
        with suppress(BudgetExhausted):
            return symptom.works(await self._run_control(control))
        return False

    async def _run_control(self, control: Control) -> Rollout:
        """It is paid for, and is no score. Its label is new, so that no reply is replayed."""
        trial = f"control {uuid.uuid4().hex}"
        blank = Rollout(control.tree, control.task.id, control.split, trial, False, 0.0)
        self._budget.make_room(1)
        self._store.charge_rollout(self._budget.rollout_fee)  # first, in case it is cancelled
        self._controls_run += 1
        return await self._roll_out(blank, control.task)

    def _discard(self, rollout: Rollout) -> None:
        """Pays for a rollout that was never recorded, and forgets its replies."""
        self._store.withdraw_rollout(rollout)
        self._pay_fee()

    def _pay_fee(self) -> None:
        with self._store.atomic():
            self._store.charge_rollout(self._budget.rollout_fee)
            self._store.refund_rollouts(1)


def _cause(failed: Sequence[Observation]) -> str:
    """What the controls met. An error may quote its task, so none on a test task is shown."""
    shown = min((seen.rollout for seen in failed), key=lambda r: (r.split == "test", not r.crashed))
    symptom = (
        "wrong answers" if has_answer(shown) else "no answer" if shown.crashed else "empty answers"
    )
    cause = f"Versions of the agent that worked now give {symptom}, on the same tasks."
    if shown.crashed and shown.split != "test":
        last_line = shown.log.strip().rpartition("\n")[2]
        cause += f" {clip(shown.feedback, 600)} {clip(last_line, 300)}"
    return cause.rstrip()
