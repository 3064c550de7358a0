"""Figures and verdicts in words, the same in a terminal, a page and a commit message."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from metaopt.text import columns

SHORT = 8  # characters of an id that are shown
STOP_REASONS = {
    "edits": "it used its budget of edits",
    "rollouts": "it used its budget of rollouts",
    "dollars": "it used its budget of dollars",
    "hours": "it used its budget of hours",
    "perfect": "the best candidate passes every val task",
    "no_failures": "the kept edits pass every train task that was tried",
    "stalled": "the editor stopped making new edits",
    "provider": "a model provider could not be used",
    "grader": "the grader kept failing",
    "interrupted": "it was interrupted",
    "error": "it met an error",
}


def percent(rate: float | None) -> str:
    return "-" if rate is None else f"{rate:.1%}"


def points(change: float) -> str:
    return f"{100 * change:+.1f}"


def count(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'s' * (number != 1)}"


def few(names: list[str], most: int = 4) -> str:
    more = f" and {len(names) - most:,} more" if len(names) > most else ""
    return ", ".join(names[:most]) + more


def money(dollars: float | None) -> str:
    if dollars is None:
        return "-"
    if not 0 < dollars < 0.1:
        return f"${dollars:,.2f}"
    return f"${float(f'{dollars:.2g}'):.10f}".rstrip("0")


def size(number: float) -> str:
    for unit, scale in (("GB", 1e9), ("MB", 1e6), ("kB", 1e3)):
        if abs(number) >= scale:
            return f"{number / scale:.1f} {unit}"
    return f"{number:.0f} B"


def figure(value: float | None, form: str = ",.3g") -> str:
    if value is None:
        return "-"
    return f"{value:,.0f}" if abs(value) >= 999.5 else format(value, form)


def one_line(text: str, limit: int = 100) -> str:
    line = " ".join(text[: 4 * limit].split())
    return line if len(line) <= limit else f"{line[: limit - 1]}…"


def interval(gain: Mapping[str, float]) -> str:
    return (
        f"{points(gain['estimate'])} points"
        f" (95% interval {points(gain['low'])} to {points(gain['high'])})"
    )


def compared(result: Mapping[str, Any] | None, tasks: str = "test task") -> str:
    """What a paired comparison with the baseline shows."""
    if not result:
        return "Not shown to be better than the baseline: it has no comparison on the test split."
    opening = {
        "improved": "Better than the baseline",
        "worse": "Worse than the baseline",
        "inconclusive": "Not shown to be better than the baseline",
    }[result["verdict"]]
    return (
        f"{opening}: on {count(result['tasks'], tasks)} it passes {percent(result['best'])} against"
        f" {percent(result['baseline'])}, a change of {interval(result['gain'])}."
    )


def audits(result: Mapping[str, Any]) -> list[str]:
    """The fitness's own doubts about a gain, such as a judge that was held back."""
    found = result.get("audit", {}).values()
    return ["Warning: " * audit["warning"] + audit["summary"] for audit in found]


def describe_trim(trimmed: Mapping[str, Any]) -> str:
    """What came of pruning, or of dropping edits."""
    removed, (before, after) = trimmed["removed"], (trimmed["before"], trimmed["after"])
    if not removed:
        why = "every edit is needed" if before["edits"] else "it has no edits"
        return f"Nothing was removed: {why}."
    lines = [f"Removed {len(removed)} of {count(before['edits'], 'edit')}:"]
    lines += [f"  {edit['id'][:SHORT]}  {one_line(edit['summary'])}" for edit in removed]
    rows = [
        ["", "before", "after"],
        ["val pass rate (optimistic)", percent(before["val"]), percent(after["val"])],
        ["lines in the diff", f"{before['lines']:,}", f"{after['lines']:,}"],
    ]
    return "\n".join([*lines, "", *columns(rows), ""])


def describe_score(scored: Mapping[str, Any]) -> str:
    low, high = scored["interval"]
    lines = [describe_trim(scored["dropped"])] if scored["dropped"] else []
    lines += [
        f"Candidate {scored['id'][:SHORT]} passes {scored['passed']:,} of"
        f" {count(scored['tasks'], 'task')} in {scored['split']}: {percent(scored['pass_rate'])}"
        f" (95% interval {percent(low)} to {percent(high)})."
    ]
    if scored["gain"]:
        lines.append(
            f"The baseline passes {percent(scored['baseline']['pass_rate'])}, so the change is"
            f" {interval(scored['gain'])}{f': {said}' if (said := scored['verdict']) else ''}."
        )
    return "\n".join([*lines, *(f"Note: {note}" for note in scored["notes"])])
