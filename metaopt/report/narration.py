"""A report in words, for the terminal and the page."""

from __future__ import annotations

import textwrap
from collections.abc import Iterator, Mapping
from typing import Any

from metaopt.report.wording import (
    SHORT,
    STOP_REASONS,
    audits,
    compared,
    count,
    figure,
    money,
    one_line,
    percent,
    size,
)
from metaopt.text import columns, duration

Report = Mapping[str, Any]
WIDTH = 88
LISTED_EDITS = 20


def verdict(report: Report) -> str:
    if report["status"] != "finished" and not report["gain"]:
        return "No verdict yet: the test split stays sealed until the search ends."
    if report["best"]["id"] == report["baseline"]["id"]:
        news = "nothing new" if report["from_run"] else "nothing"
        return f"No edit did better than the baseline, so there is {news} to ship."
    if not report["gain"]:
        why = "the budget ended before the test" if report["tasks"]["test"] else "no test task"
        return f"Not shown to be better than the baseline: {why}."
    rates = {side: report[side]["test"] for side in ("baseline", "best")}
    return compared({**report, **rates, "tasks": report["test_tasks"]})


def state(report: Report) -> str:
    """Where the run stands, and why."""
    reason = STOP_REASONS.get(report["stop_reason"], report["stop_reason"])
    return {
        "running": "is running.",
        "finished": f"finished: {reason}.",
        "stopped": f"stopped: {reason}. `metaopt run` carries on.",
        "killed": "was killed before it finished. `metaopt run` carries on.",
    }[report["status"]]


def spending(report: Report) -> list[str]:
    spent, budget = report["spent"], report["budget"] or {}

    def of(used: str, limit: str, form: str = "{:,}") -> str:
        return used if budget.get(limit) is None else f"{used} of {form.format(budget[limit])}"

    return [
        of(money(spent["dollars"]), "dollars", "${:g}"),
        f"{of(format(spent['rollouts'], ','), 'rollouts')} rollouts",
        f"{of(format(spent['edits'], ','), 'edits')} edits",
        of(duration(spent["seconds"]), "hours", "{:g} h"),
    ]


def outcomes(report: Report) -> str:
    return ", ".join(f"{n:,} {name}" for name, n in report["outcomes"].items()) or "none"


def caveats(report: Report) -> Iterator[str]:
    if report["error"]:
        yield report["error"]
    kept = report["outcomes"].get("kept")
    if kept and not report["accepted"] and report["status"] != "finished":
        yield (
            f"Screening has kept {count(kept, 'edit')}, which `metaopt log --all` lists. The best"
            " candidate gets them only at a gate, which may come as late as the end of the run."
        )
    if report["from_run"]:
        yield f"The baseline is the best of run {report['from_run']}. Exports hold its edits too."
    if 0 < report["test_tasks"] < report["tasks"]["test"]:
        yield (
            f"The budget ended after {report['test_tasks']} of {report['tasks']['test']} test"
            " tasks. `metaopt eval --split test` finishes them."
        )
    if (opened := report["test_opened"]) > 1:
        yield (
            f"The test split has been opened {opened} times. Each interval is widened to allow"
            " for the openings before it."
        )
    if report["not_repeatable"]:
        yield "The agent is declared repeatable, but gave two results for one task."
    if report["unpriced"]:
        yield (
            f"No price is known for the models of: {', '.join(report['unpriced'])}. Dollars leave"
            " them out; set `price` under [models]."
        )
    if later := report["spent_afterwards"]:
        yield (
            f"The spend includes {count(later['rollouts'], 'rollout')} and"
            f" {money(later['dollars'])} for scoring outside the search."
        )


def side_by_side(report: Report) -> list[list[str]]:
    sides = [report["baseline"], report["best"]]
    each = [side["per_task"] for side in sides]
    return [
        ["test pass rate", *(percent(side["test"]) for side in sides)],
        ["val pass rate (optimistic)", *(percent(side["val"]) for side in sides)],
        ["model calls per task", *(figure(one["calls"]) for one in each)],
        ["cost per task", *(money(one["dollars"]) for one in each)],
        ["seconds per task", *(figure(one["seconds"], ".2f") for one in each)],
        ["size of files", *(size(side["bytes"]) for side in sides)],
    ]


def describe(report: Report) -> str:
    ids = [report[side]["id"][:SHORT] for side in ("baseline", "best")]
    table = [["", "baseline", "best"], ["id", *ids], *side_by_side(report)]
    blocks = [
        [f"Run {report['run']} {state(report)}"],
        textwrap.wrap(verdict(report), WIDTH),
        [textwrap.fill(audit, WIDTH) for audit in audits(report)],
        columns(table),
        _edit_lines(report["edits"]),
        _breakdown_lines(report["breakdown"]),
        [f"Spent: {', '.join(spending(report))}.", f"Attempts: {outcomes(report)}."],
        [f"Note: {caveat}" for caveat in caveats(report)],
        ["Next: `metaopt review` to read the edits, `metaopt export` to ship them."]
        * bool(report["edits"]),
    ]
    return "\n\n".join("\n".join(block) for block in blocks if block)


def _edit_lines(edits: list[dict[str, Any]]) -> list[str]:
    lines = [f"  {edit['id'][:SHORT]}  {one_line(edit['summary'])}" for edit in edits]
    if (more := len(lines) - LISTED_EDITS) > 0:
        lines[LISTED_EDITS:] = [f"  and {more} more, which `metaopt show best` lists"]
    return [f"The best candidate makes {count(len(edits), 'edit')}:", *lines] if edits else []


def _breakdown_lines(breakdown: Report | None) -> list[str]:
    if not breakdown:
        return []
    rows = [[f"On {breakdown['split']}", "baseline", "best"]]
    for title, table in breakdown["tables"].items():
        rows.append([title, "", ""])
        rows += [
            [f"  {name}", *(figure(sides.get(side), ".3f") for side in ("baseline", "best"))]
            for name, sides in table.items()
        ]
    return columns(rows)
