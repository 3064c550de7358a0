"""The tasks that an edit fixed or broke, each with an answer from before it and one from after."""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Iterator
from contextlib import suppress
from functools import cache, cached_property
from itertools import product
from typing import Literal, NamedTuple

from metaopt.git import Entry
from metaopt.git.command import GitError
from metaopt.objective import AS_CONFIGURED
from metaopt.records import Attempt, Rollout
from metaopt.report.model.cases import TaskResult
from metaopt.report.model.record import Record

Pair = tuple[Rollout, Rollout]
SENTENCE_END = re.compile(rb"\n|(?<=[.!?]) |" + "。".encode())


class Effects(NamedTuple):
    attempt: Attempt
    split: Literal["train", "val"]
    fixed: list[str]
    broke: list[str]


def train_effects(attempt: Attempt) -> Effects:
    return Effects(attempt, "train", list(attempt.fixed), list(attempt.broke))


class Answers:
    """Finds the rollouts behind an attempt's effects, and remembers what it has looked up."""

    def __init__(self, record: Record) -> None:
        self._record = record
        self._quality = record.objective.quality
        self._gate_pairs = cache(self._find_gate_pairs)
        self._distance = cache(self._measure_distance)
        self._sentences = cache(self._read_sentences)

    def val_effects(self, gate: Attempt) -> Effects:
        changes = {task: self._change(pair) for task, pair in self._gate_pairs(gate).items()}
        fixed, broke = (sorted(t for t in changes if way * changes[t] > 0) for way in (1, -1))
        return Effects(gate, "val", fixed, broke)

    def case(self, attempt: Attempt, split: str, task: str) -> TaskResult | None:
        """None for a task that the attempt did not move, and so for every test task."""
        store = self._record.store
        if split == "val" and task in self._gate_pairs(attempt):
            pair: Pair | None = self._gate_pairs(attempt)[task]
        elif split == "train" and (task in attempt.fixed or task in attempt.broke):
            pair = next(self._train_pairs(attempt, task), None)
        else:
            return None
        before, after = (
            [store.rollout(r.tree, r.split, task, r.trial) for r in pair] if pair else (None, None)
        )
        return TaskResult(store.task(task), after, before)

    def _change(self, pair: Pair) -> float:
        return self._quality(pair[1]) - self._quality(pair[0])

    def _find_gate_pairs(self, gate: Attempt) -> dict[str, Pair]:
        """For each task, the first trial that ran on both sides."""
        if not gate.mutant or gate.val is None:
            return {}
        old, new = (
            {(rollout.task, rollout.trial): rollout for rollout in grades}
            for side in (gate.parent, gate.mutant)
            for grades in [self._record.store.grades("val", side.tree)]
        )
        return {draw[0]: (old[draw], new[draw]) for draw in reversed(new) if draw in old}

    def _train_pairs(self, attempt: Attempt, task: str) -> Iterator[Pair]:
        """Rollouts without the edit and with it that show its effect, the nearest versions first.

        The screen runs a commit inside stacks that are on no record. So a version counts as
        holding the edit if its text is nearer to the edit's result than to what it was made on.
        """
        assert attempt.mutant
        sides: tuple[list[tuple[int, Rollout]], ...] = ([], [])
        for rollout in self._on_train[task]:
            with suppress(GitError):  # `git gc` removes the trees that no commit holds.
                ends = [
                    self._distance(rollout.tree, c.tree) for c in (attempt.parent, attempt.mutant)
                ]
                for side, distance in zip(sides, ends, strict=True):
                    side += [(distance, rollout)] if distance == min(ends) else []
        befores, afters = ([r for _, r in sorted(side, key=lambda s: s[0])] for side in sides)
        way = 1 if task in attempt.fixed else -1
        for after, before in product(afters, befores):
            if before.tree != after.tree and way * self._change((before, after)) > 0:
                yield before, after

    @cached_property
    def _on_train(self) -> dict[str, list[Rollout]]:
        by_task = defaultdict(list)
        for rollout in self._record.store.grades("train"):
            if not rollout.tree.endswith(AS_CONFIGURED):
                by_task[rollout.task].append(rollout)
        return by_task

    def _measure_distance(self, tree: str, other: str) -> int:
        """The files that differ, plus the lines and sentences that only one side has."""
        repo = self._record.repo
        return sum(
            1 + len(self._sentences(entry) ^ self._sentences(repo.entry(tree, path)))
            for path, entry in repo.changes(tree, other).items()
        )

    def _read_sentences(self, entry: Entry | None) -> frozenset[bytes]:
        return frozenset(SENTENCE_END.split(self._record.repo.read(entry.sha)) if entry else ())
