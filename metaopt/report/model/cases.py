"""Single tasks: which an edit fixed or broke, and which still fail. Test tasks are never shown."""

from __future__ import annotations

import re
from collections import Counter, defaultdict
from collections.abc import Sequence
from functools import partial
from typing import Literal, NamedTuple

from metaopt.formatting import one_line
from metaopt.records import Attempt, Candidate, Rollout, Task
from metaopt.report.model.record import Record

Trees = Sequence[str]
PARTICULARS = re.compile(r'"(?:[^"\\]|\\.)*"?|`[^`]*`|-?\d[\d.,]*(?<![.,])')
SHORTENED = re.compile(r"… … … \(… characters\)")
WEAKEST_CRITERION = re.compile(r"\S+, [\d.]+: (.+)")  # as a panel of judges reports it
SHARED = 3
FEEDBACK_CHARS = 1000  # a cause is named at the start
LABEL = re.compile(r"(?:Answer [\d, ]+: )?([A-Z][A-Za-z ,_-]{2,40}): ")


class TaskResult(NamedTuple):
    task: Task
    after: Rollout
    before: Rollout | None = None


class Effects(NamedTuple):
    split: Literal["train", "val"]
    fixed: list[str]
    broke: list[str]
    cases: list[TaskResult]  # a few of each


class FailureGroup(NamedTuple):
    name: str
    tasks: int
    cases: list[TaskResult]


def val_effects(record: Record, gate: Attempt, shown: int) -> Effects:
    """The val tasks that a gate's mutant fixed and broke, from the pairs that it compared."""
    if not gate.mutant or gate.val is None:
        return Effects("val", [], [], [])
    old, new = (record.store.passes(side.tree, "val") for side in (gate.parent, gate.mutant))
    trials = {task: trial for task, trial in reversed(new) if (task, trial) in old}
    change = {task: new[task, trial] - old[task, trial] for task, trial in sorted(trials.items())}
    fixed, broke = ([task for task in change if change[task] == way] for way in (1, -1))
    cases = [
        TaskResult(
            record.store.task(task),
            _rollout(record, gate.mutant, task, trials[task]),
            _rollout(record, gate.parent, task, trials[task]),
        )
        for task in (*fixed[:shown], *broke[:shown])
    ]
    return Effects("val", fixed, broke, cases)


def train_effects(
    record: Record, attempt: Attempt, shown: int, around: tuple[Trees, Trees] = ((), ())
) -> Effects:
    """The train tasks that an edit fixed and broke, with answers from it or the trees `around`."""
    before = [attempt.parent.tree, *around[0]]
    after = [*([attempt.mutant.tree] if attempt.mutant else []), *around[1]]

    def find(trees: Trees, task: str, passed: bool) -> Rollout | None:
        recorded = partial(record.store.rollouts, split="train", task=task, graded=True)
        found = (rollout for tree in trees for rollout in recorded(tree=tree, passed=passed))
        return next(found, None)

    cases = [
        TaskResult(record.store.task(task), new, old)
        for tasks, passes in ((attempt.fixed, True), (attempt.broke, False))
        for task in tasks[:shown]
        if (new := find(after, task, passes)) and (old := find(before, task, not passes))
    ]
    return Effects("train", list(attempt.fixed), list(attempt.broke), cases)


def failures(record: Record, candidate: Candidate, shown: int = 0) -> list[FailureGroup]:
    """Val tasks that failed when last run, the commonest cause first."""
    latest = record.store.rollouts(
        tree=candidate.tree, split="val", graded=True, latest_per_task=True
    )
    failed = {(r.task, r.trial): r.feedback[:FEEDBACK_CHARS] for r in latest if not r.passed}
    by_cause = defaultdict(list)
    for draw, cause in zip(failed, name_causes(list(failed.values())), strict=True):
        by_cause[cause].append(draw)
    return [
        FailureGroup(
            name,
            len(found),
            [
                TaskResult(record.store.task(task), _rollout(record, candidate, task, trial))
                for task, trial in found[:shown]
            ],
        )
        for name, found in sorted(by_cause.items(), key=lambda item: -len(item[1]))
    ]


def name_causes(feedback: Sequence[str]) -> list[str]:
    """The grader's own words, with particulars blanked unless several failures share them."""
    narrow = [_cause(text, keep_quote=True) for text in feedback]
    shared = Counter(narrow)
    return [
        name if shared[name] >= SHARED else _cause(text, keep_quote=False)
        for name, text in zip(narrow, feedback, strict=True)
    ]


def _cause(feedback: str, keep_quote: bool) -> str:
    """The first quote is usually what was expected."""
    line, _, rest = feedback.strip().partition("\n")
    if weakest := WEAKEST_CRITERION.match(rest):
        return one_line(f"Weakest on: {weakest[1]}")
    if (label := LABEL.match(line)) and not label[1].endswith("no answer"):
        return label[1].replace("_", " ")
    kept = line.find('"') if keep_quote else -1
    blanked = PARTICULARS.sub(lambda found: found[0] if found.start() == kept else "…", line)
    return one_line(SHORTENED.sub("…", blanked).rstrip(".")) or "The grader gave no reason"


def _rollout(record: Record, side: Candidate, task: str, trial: str) -> Rollout:
    found = record.store.rollout(side.tree, "val", task, trial)
    assert found
    return found
