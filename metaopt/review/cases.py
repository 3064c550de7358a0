"""Single tasks: which an edit fixed or broke, and which still fail. Test tasks are never shown."""

from __future__ import annotations

import re
from collections import defaultdict
from typing import Literal, NamedTuple

from metaopt.records import Attempt, Candidate, Rollout, Task
from metaopt.review.record import Record
from metaopt.review.wording import one_line

OpenSplit = Literal["train", "val"]
PARTICULARS = re.compile(r'"(?:[^"\\]|\\.)*"?|`[^`]*`|-?\d[\d.,]*(?<![.,])')
LABEL = re.compile(r"(?:Answer [\d, ]+: )?([A-Z][A-Za-z -]{2,30}): ")


class Case(NamedTuple):
    task: Task
    after: Rollout
    before: Rollout | None = None


class Effects(NamedTuple):
    split: OpenSplit
    fixed: list[str]
    broke: list[str]
    cases: list[Case]  # a few of each


class Cause(NamedTuple):
    name: str
    tasks: int
    cases: list[Case]


def effects(record: Record, attempt: Attempt, split: OpenSplit, shown: int) -> Effects:
    """From rollouts of the parent and the mutant, paired by task and, where it can be, by trial."""
    assert attempt.mutant
    old, new = (_draws(record, side, split) for side in (attempt.parent, attempt.mutant))
    trials = {}
    for task in sorted(old.keys() & new.keys()):
        shared = next((trial for trial in new[task] if trial in old[task]), None)
        first = next(iter(old[task])), next(iter(new[task]))
        trials[task] = first if shared is None else (shared, shared)
    change = {task: new[task][now] - old[task][was] for task, (was, now) in trials.items()}
    fixed, broke = ([task for task in change if change[task] == way] for way in (1, -1))
    cases = [
        Case(
            record.store.task(task),
            _rollout(record, attempt.mutant, split, task, trials[task][1]),
            _rollout(record, attempt.parent, split, task, trials[task][0]),
        )
        for task in (*fixed[:shown], *broke[:shown])
    ]
    return Effects(split, fixed, broke, cases)


def failures(record: Record, candidate: Candidate, shown: int) -> list[Cause]:
    """Val tasks that failed when last run, the commonest cause first."""
    rows = record.store.conn.execute(
        "SELECT task, trial, passed, substr(feedback, 1, 1000), max(rowid) FROM rollouts"
        " WHERE tree = ? AND split = 'val' AND graded GROUP BY task",
        (candidate.tree,),
    )
    by_cause = defaultdict(list)
    for task, trial, passed, feedback, _ in rows:
        if not passed:
            by_cause[cause_of(feedback)].append((task, trial))
    return [
        Cause(
            name,
            len(found),
            [
                Case(record.store.task(task), _rollout(record, candidate, "val", task, trial))
                for task, trial in found[:shown]
            ],
        )
        for name, found in sorted(by_cause.items(), key=lambda item: -len(item[1]))
    ]


def cause_of(feedback: str) -> str:
    """The grader's label for the fault, or else its first sentence with the particulars blanked."""
    line = feedback.strip().partition("\n")[0]
    if (label := LABEL.match(line)) and not label[1].endswith("no answer"):
        return label[1]
    blanked = PARTICULARS.sub("…", line).replace("… … … (… characters)", "…")
    return one_line(blanked.partition(". ")[0].rstrip("."), 80) or "The grader gave no reason"


def _draws(record: Record, candidate: Candidate, split: OpenSplit) -> dict[str, dict[str, int]]:
    """Passes by task and trial, the earliest trial first."""
    draws: dict[str, dict[str, int]] = defaultdict(dict)
    for task, trial, passed in record.store.conn.execute(
        "SELECT task, trial, passed FROM rollouts"
        " WHERE tree = ? AND split = ? AND graded ORDER BY rowid",
        (candidate.tree, split),
    ):
        draws[task][trial] = passed
    return draws


def _rollout(record: Record, side: Candidate, split: OpenSplit, task: str, trial: str) -> Rollout:
    found = record.store.rollout(side.tree, split, task, trial)
    assert found
    return found
