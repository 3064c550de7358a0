"""The val tasks that still fail, by cause. Test tasks are never shown."""

from __future__ import annotations

import re
from collections import Counter, defaultdict
from collections.abc import Sequence
from typing import NamedTuple

from metaopt.formatting import one_line
from metaopt.records import Candidate, Rollout, Task
from metaopt.report.model.record import Record

PARTICULARS = re.compile(r'"(?:[^"\\]|\\.)*"?|`[^`]*`|-?\d[\d.,]*(?<![.,])')
SHORTENED = re.compile(r"… … … \(… characters\)")
WEAKEST_CRITERION = re.compile(r"\S+, [\d.]+: (.+)")  # as a panel of judges reports it
SHARED = 3
FEEDBACK_CHARS = 1000  # a cause is named at the start
LABEL = re.compile(r"(?:Answer [\d, ]+: )?([A-Z][A-Za-z ,_-]{2,40}): ")


class TaskResult(NamedTuple):
    task: Task
    after: Rollout | None
    before: Rollout | None = None


class FailureGroup(NamedTuple):
    name: str
    draws: list[tuple[str, str]]  # task and trial


def failures(record: Record, candidate: Candidate) -> list[FailureGroup]:
    """Val tasks that failed when last run, the commonest cause first."""
    latest = record.store.rollouts(
        tree=candidate.tree, split="val", graded=True, latest_per_task=True
    )
    is_solved = record.objective.is_solved
    failed = {(r.task, r.trial): r.feedback[:FEEDBACK_CHARS] for r in latest if not is_solved(r)}
    by_cause = defaultdict(list)
    for draw, cause in zip(failed, name_causes(list(failed.values())), strict=True):
        by_cause[cause].append(draw)
    return sorted(map(FailureGroup._make, by_cause.items()), key=lambda group: -len(group.draws))


def val_result(record: Record, tree: str, task: str, trial: str) -> TaskResult | None:
    rollout = record.store.rollout(tree, "val", task, trial)
    return TaskResult(record.store.task(task), rollout) if rollout else None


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
