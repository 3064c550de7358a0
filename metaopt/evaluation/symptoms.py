"""Notices when rollouts fail more than their tasks and their candidates usually do."""

from __future__ import annotations

import math
import random
from collections import defaultdict
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from itertools import cycle
from operator import attrgetter

from metaopt.budget import RunningMean
from metaopt.records import Rollout, Split, Task

SUREST = 0.995  # the highest chance of success that a history is taken to show


@dataclass(frozen=True)
class Control:
    """A version and a task that are known to work together."""

    tree: str
    split: Split
    task: Task


@dataclass
class Observation:
    rollout: Rollout
    task: Task
    time: float  # when it ended, on the monotonic clock
    is_recorded: bool = False
    is_withdrawn: bool = False

    @property
    def control(self) -> Control:
        return Control(self.rollout.tree, self.rollout.split, self.task)


@dataclass
class Symptom:
    """One way to fail, watched with Page's CUSUM test. Evidence is a log likelihood ratio."""

    works: Callable[[Rollout], bool]
    in_outage: float  # the share of the usual successes that an outage is taken to leave
    at_worst: float  # the share that a poor night may leave, and still be no outage
    threshold: float  # the evidence at which controls are run
    overall: RunningMean  # the usual rate of success, which starts as a prior
    evidence: float = 0.0
    is_alarmed: bool = False
    # Since the evidence was last zero. They are not yet learned from, or an outage would be usual.
    pending: list[Observation] = field(default_factory=list)
    _rates: dict[tuple[str, str], RunningMean] = field(
        default_factory=lambda: defaultdict(RunningMean)
    )
    _known: dict[str, tuple[Control, Control]] = field(default_factory=dict)  # first and latest

    def observe(self, seen: Observation) -> None:
        self.pending.append(seen)
        self.evidence += self._weigh(self.works(seen.rollout), self._usual(seen))
        self.is_alarmed |= self.evidence >= self.threshold
        if self.evidence <= 0 and not self.is_alarmed:
            self.reset(learn=True)

    def reset(self, learn: bool) -> None:
        for seen in self.pending:
            if learn or self.works(seen.rollout):
                self.learn(seen)
        self.pending, self.evidence, self.is_alarmed = [], 0.0, False

    def learn(self, seen: Observation) -> None:
        worked, task = self.works(seen.rollout), seen.task.id
        self.overall.add(worked)
        self._rates["task", task].add(worked)
        self._rates["tree", seen.rollout.tree].add(worked)
        if worked:
            control = seen.control
            self._known[task] = self._known.get(task, (control,))[0], control

    def suspects(self) -> list[Observation]:
        """The pending failures, the most surprising first."""
        failures = [seen for seen in self.pending if not self.works(seen.rollout)]
        return sorted(failures, key=self._usual, reverse=True)

    def controls(self, rng: random.Random) -> Iterator[Control]:
        """A suspect's own task if it ever worked, then others, in old versions and new."""
        own = [seen.task.id for seen in self.suspects() if seen.task.id in self._known][:1]
        others = [task for task in self._known if task not in own]
        rng.shuffle(others)
        for task, version in zip(cycle([*own, *others]), cycle((0, 1))):
            yield self._known[task][version]

    def weigh_control(self, control: Control, worked: bool) -> float:
        return self._weigh(worked, self.at_worst * self._rate("task", control.task.id))

    def _weigh(self, worked: bool, usual: float) -> float:
        if worked:
            return math.log(self.in_outage)
        return math.log((1 - self.in_outage * usual) / (1 - usual))

    def _usual(self, seen: Observation) -> float:
        """The chance of success. A hard task or a weak candidate is enough to explain a failure."""
        return min(self._rate("task", seen.task.id), self._rate("tree", seen.rollout.tree))

    def _rate(self, kind: str, name: str) -> float:
        """The overall rate counts as one more rollout, which steadies a short history."""
        own = self._rates[kind, name]
        rate = (own.value * own.count + self.overall.value) / (own.count + 1)
        return min(rate, SUREST)


def has_answer(rollout: Rollout) -> bool:
    """An agent that works in a workspace need not say anything."""
    said = any(map(str.strip, rollout.answers)) or bool(rollout.workspace)
    return rollout.passed or (not rollout.crashed and said)


def no_answers() -> Symptom:
    """Crashes and empty answers. One is enough for a control, if they were rare until then."""
    return Symptom(
        has_answer, in_outage=0.5, at_worst=0.9, threshold=3.5, overall=RunningMean(0.5, 2)
    )


def wrong_answers() -> Symptom:
    """These are usual, so only a long streak gets a control, and one pass ends the doubt."""
    weak = RunningMean(0.25, 24)  # so that a weak agent's first failures are no surprise
    return Symptom(attrgetter("passed"), in_outage=0.1, at_worst=0.5, threshold=9.0, overall=weak)
