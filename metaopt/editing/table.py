"""Train results as a compact table: one task a line."""

from __future__ import annotations

import json
from collections.abc import Sequence
from typing import Any

from metaopt.editing.brief import RunContext
from metaopt.fitness.matching import Matching
from metaopt.formatting import amount
from metaopt.records import Rollout, as_text

WIDTHS = (2000, 800, 400, 200, 100)  # of a cell, from the widest to the narrowest that still tells
OLDER_MARK = "*"


def cell(text: str, width: int) -> str:
    """Text on one line, with its middle cut out if it is long."""
    if len(text) > width:
        half = width // 2
        text = f"{text[:half]}[{len(text) - 2 * half:,} characters cut]{text[-half:]}"
    return text.replace("\r", "\\r").replace("\n", "\\n").replace("\t", "\\t")


def results_table(context: RunContext, rollouts: Sequence[Rollout], tree: str, chars: int) -> str:
    """Cells narrow until every row fits in `chars`. If they still do not, it says what is cut."""
    if not rollouts:
        return "None."
    rows = [_row(context, rollout, tree) for rollout in rollouts]
    names = [name for name in rows[0] if any(row[name] for row in rows)]
    for width in WIDTHS:
        lines = ["\t".join(cell(row[name], width) for name in names) for row in rows]
        if sum(map(len, lines)) <= chars:
            break
    shown = ["\t".join(names)]
    for line in lines:
        if (chars := chars - len(line)) < 0 and len(shown) > 1:
            shown.append(f"[{len(lines) - len(shown) + 1} more rows are left out here.]")
            break
        shown.append(line)
    if any(rollout.tree != tree for rollout in rollouts):
        shown.append(f"[{OLDER_MARK} Last run on a slightly different version of the agent.]")
    return "\n".join(shown)


def _row(context: RunContext, rollout: Rollout, tree: str) -> dict[str, str]:
    task, fitness = context.train[rollout.task], context.evaluator.fitness
    # A matching kind's feedback only repeats the expected and the given answer.
    objective = context.evaluator.objective
    is_solved = objective.is_solved(rollout)
    is_plain = is_solved or (isinstance(fitness, Matching) and not fitness.options.extract)
    feedback = "" if is_plain else rollout.feedback
    if rollout.crashed:
        feedback = f"{rollout.feedback} {rollout.log.strip().rpartition(chr(10))[2]}"
    expected = "" if task.expected is None else as_text(task.expected)
    got = "" if is_solved and is_plain and expected else "\n\n".join(rollout.answers)
    if isinstance(task.expected, dict) and is_plain:
        expected, got = _compact(task.expected), _differences(task.expected, got)
    return {
        "task": context.labels[task.id] + ("" if rollout.tree == tree else OLDER_MARK),
        "score": f"{rollout.score:.2f}" if objective.maximize == "score" else "",
        "cost": amount(objective.cost(rollout), objective.minimize) if objective.minimize else "",
        "input": "\n\n".join(fitness.inputs(task)),
        "expected": expected,
        "got": got,
        "feedback": feedback,
    }


def _compact(value: object) -> str:
    return json.dumps(value, ensure_ascii=False, separators=(",", ":"))


def _differences(expected: dict[str, Any], answer: str) -> str:
    """An object without the fields that it has right, which are most of a long row."""
    try:
        given = json.loads(answer)
    except (ValueError, RecursionError):
        return answer
    if not isinstance(given, dict):
        return answer
    wrong = {key: value for key, value in given.items() if (key, value) not in expected.items()}
    missing = [key for key in expected if key not in given]
    parts = [_compact(wrong) if wrong else "", f"lacks {','.join(missing)}" if missing else ""]
    rest = "rest right" if len(wrong) < len(given) else ""
    return "; ".join(filter(None, [*parts, rest]))
