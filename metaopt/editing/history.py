"""Earlier attempts in words. Whatever is left out is said to be."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

from metaopt.editing.table import cell
from metaopt.records import Attempt, Outcome

LISTED_TASKS = 8  # An attempt's own page lists them all.
LONGEST_REASON = 500


def describe_attempt(
    attempt: Attempt, labels: Mapping[str, str], most_tasks: int | None = LISTED_TASKS
) -> str:
    state = "awaiting its verdict" if attempt.outcome is Outcome.RUNNING else attempt.outcome
    parts = [f"Attempt {attempt.id} ({state}): {attempt.summary or 'no edit'}."]
    parts.append(cell(attempt.reason, LONGEST_REASON))
    for verb, tasks in (("fix", attempt.fixed), ("break", attempt.broke)):
        if tasks:
            parts.append(f"Seen to {verb} {list_tasks(tasks, labels, most_tasks)}.")
    return " ".join(filter(None, parts))


def list_tasks(tasks: Sequence[str], labels: Mapping[str, str], most: int | None = None) -> str:
    named = [labels.get(task, task) for task in tasks[:most]]
    rest = len(tasks) - len(named)
    return ", ".join(named) + (f" and {rest} more" if rest else "")


def describe_history(attempts: Sequence[Attempt], labels: Mapping[str, str], chars: int) -> str:
    """The latest attempts that fit in `chars`, each whole."""
    lines: list[str] = []
    for attempt in reversed(attempts):
        line = f"- {describe_attempt(attempt, labels)}"
        if (chars := chars - len(line)) < 0:
            lines.append(f"[Earlier attempts are left out here, up to number {attempt.id}.]")
            break
        lines.append(line)
    return "\n".join(reversed(lines)) or "Nothing yet."
