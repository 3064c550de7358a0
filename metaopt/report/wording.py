"""A run's verdict, status and caveats in words, for the terminal, the page and exports."""

from __future__ import annotations

import time
from collections.abc import Iterator, Mapping
from typing import Any

from metaopt.formatting import (
    SHORT,
    columns,
    count,
    duration,
    few,
    figure,
    money,
    one_line,
    percent,
    size,
)
from metaopt.report.model.commands import command
from metaopt.report.model.edits import list_edits
from metaopt.report.objectives import describe_change
from metaopt.report.objectives import interval as interval
from metaopt.report.objectives import verdict_details as verdict_details

Report = Mapping[str, Any]
PHASES = {"baseline": "Scoring the baseline", "search": "Searching", "test": "Final test"}
LISTED_UNJUDGED = 8
QUIET = 60  # seconds without news that are worth a mention
STOP_REASONS = {
    "edits": "it used its budget of edits",
    "rollouts": "it used its budget of rollouts",
    "dollars": "it used its budget of dollars",
    "hours": "it used its budget of hours",
    "perfect": "the best candidate passes every val task",
    "no_failures": "the kept edits pass every train task that was tried",
    "nothing_fixable": "nothing on train is left that an edit could improve",
    "stalled": "the editor stopped making new edits",
    "provider": "a model provider could not be used",
    "outage": "an outage did not end",
    "budget": "its budget cannot buy one judged edit",
    "grader": "the grader kept failing",
    "interrupted": "it was interrupted",
    "error": "it met an error",
}


def compared(result: Mapping[str, Any] | None, tasks: str = "test task") -> str:
    """What a paired comparison with the baseline shows."""
    if not result:
        return "Not shown to be better than the baseline: it has no comparison on the test split."
    opening = {
        "improved": "Better than the baseline",
        "worse": "Worse than the baseline",
        "inconclusive": "Not shown to be better than the baseline",
    }[result["verdict"]]
    if (result["must_pass"] or {}).get("broken"):
        opening += ", since it breaks a must-pass task"
    return f"{opening}: on {count(result['tasks'], tasks)} {describe_change(result)}"


def audits(result: Mapping[str, Any]) -> list[str]:
    """The fitness's own doubts about a gain, such as a judge that was held back."""
    found = result.get("audit", {}).values()
    return [("Warning: " if audit["warning"] else "") + audit["summary"] for audit in found]


def describe_trim(trimmed: Mapping[str, Any]) -> str:
    """What came of pruning, or of dropping edits."""
    removed, (before, after) = trimmed["removed"], (trimmed["before"], trimmed["after"])
    if not removed:
        why = "every edit is needed" if before["edits"] else "it has no edits"
        return f"Nothing was removed: {why}."
    lines = [f"Removed {len(removed)} of {count(before['edits'], 'edit')}:"]
    lines += list_edits(removed)
    rows = [
        ["", "before", "after"],
        [f"val {trimmed['measure']} (optimistic)", percent(before["val"]), percent(after["val"])],
        ["lines in the diff", f"{before['lines']:,}", f"{after['lines']:,}"],
    ]
    return "\n".join([*lines, "", *columns(rows), ""])


def verdict(report: Report) -> str:
    if not report["is_own_best"] and not report["gain"]:
        return compared(None)
    if report["status"] != "finished" and not report["gain"]:
        if report["in_final_test"]:
            return "No verdict yet: the final test has begun, and is not finished."
        stays = "is not opened again" if report["test_opened"] else "stays sealed"
        return f"No verdict yet: the test split {stays} until the search ends."
    if report["best"]["id"] == report["baseline"]["id"] and not report["saving"]:
        if waiting := report["unjudged"]:
            edits = count(len(waiting), "kept edit")
            return f"No verdict: the run ended before a gate judged {edits}."
        if report["outcomes"].keys() <= {"unfinished"}:
            return "No verdict: no edit was judged."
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
        "running": f"is {'held up' if is_held_up(report['activity']) else 'running'}."
        f" {doing(report['activity'])}".rstrip(),
        "finished": f"finished: {reason}.",
        "stopped": f"stopped: {reason}.",
        "killed": "was killed before it finished.",
    }[report["status"]]


def is_held_up(activity: Report | None) -> bool:
    return bool(activity and (activity["outage"] or time.time() - activity["at"] > QUIET))


def doing(activity: Report | None) -> str:
    """What a live run is doing, and what it waits for."""
    if not activity:
        return ""
    if (silence := time.time() - activity["at"]) > QUIET:
        return f"It has not reported for {duration(silence)}, so it may be suspended or stuck."
    stalled = time.time() - activity["moved"]
    since = f" Nothing has finished for {duration(stalled)}." if stalled > QUIET else ""
    if activity["outage"]:
        return f"Waiting out an outage: {activity['outage']}.{since}"
    awaited = [count(activity["rollouts"], "rollout")] if activity["rollouts"] else []
    awaited += [f"the edits of {count(activity['rounds'], 'round')}"] if activity["rounds"] else []
    waiting = f": waiting for {' and '.join(awaited)}" if awaited else ""
    step = f"Judging #{activity['gate']} on val" if activity["gate"] else PHASES[activity["phase"]]
    return f"{step}{waiting}.{since}"


def kept_so_far(activity: Report | None) -> str:
    if not (screening := activity and activity["screening"]):
        return ""
    kept = count(len(screening["kept"]), "edit")
    return f"{kept} kept, about {screening['change']} on train, not yet judged on val."


def why_no_gain(report: Report) -> list[str]:
    found = report["no_gain"]
    return [f"Why: {found['why']}", f"Next: {found['next']}"] if found else []


def spending(report: Report) -> list[str]:
    spent, budget = report["spent"], report["budget"] or {}

    def of(used: str, limit: str, form: str = "{:,}") -> str:
        return used if budget.get(limit) is None else f"{used} of {form.format(budget[limit])}"

    return [
        of(money(spent["dollars"]), "dollars", "${:g}"),
        f"{of(format(spent['rollouts'], ','), 'rollouts')} rollouts",
        f"{of(format(spent['edits'], ','), 'edits')} rounds of edits",
        of(duration(spent["seconds"]), "hours", "{:g} h"),
    ]


def outcomes(report: Report) -> str:
    return ", ".join(f"{n:,} {name}" for name, n in report["outcomes"].items()) or "none"


def caveats(report: Report) -> Iterator[str]:
    run, best = report["run"], report["best"]["id"][:SHORT]
    if report["error"]:
        yield report["error"]
    if waiting := [f"#{e['attempt']} {one_line(e['summary'])}" for e in report["unjudged"]]:
        late = " A gate may come as late as the end of the run." * (report["status"] == "running")
        yield (
            f"Screening kept {count(len(waiting), 'edit')} that no gate has judged:"
            f" {few(waiting, LISTED_UNJUDGED)}.{late} `{command(run, 'export', 'unjudged')}`"
            " writes the latest stack of them as it is."
        )
    if blamed := [f"#{e['attempt']} {one_line(e['summary'])}" for e in report["broke_must_pass"]]:
        yield f"Left out for breaking a must-pass task: {few(blamed, LISTED_UNJUDGED)}."
    if report["from_run"]:
        yield f"The baseline is the best of run {report['from_run']}. Exports hold its edits too."
    if 0 < report["test_tasks"] < report["tasks"]["test"]:
        yield (
            f"The budget ended after {report['test_tasks']} of {report['tasks']['test']} test"
            f" tasks. `{command(run, 'eval', best, '--split', 'test')}` finishes them."
        )
    if (opened := report["test_opened"]) > 1:
        yield (
            f"The test split has been opened {opened} times. Each interval is widened to allow"
            " for the openings before it."
        )
    if report["stop_reason"] in ("no_failures", "nothing_fixable"):
        yield "The rest of the budget was not spent. More tasks would help, most of all hard ones."
    if doubts := [f"{d['task']} ({one_line(d['reason'])})" for d in report["mislabelled"]]:
        yield f"The analyzer set aside train tasks that look mislabelled: {few(doubts, 10)}."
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
    measure = report["objective"]["measure"]
    return [
        [f"test {measure}", *(percent(side["test"]) for side in sides)],
        [f"val {measure} (optimistic)", *(percent(side["val"]) for side in sides)],
        ["model calls per task", *(figure(one["calls"]) for one in each)],
        ["cost per task", *(money(one["dollars"]) for one in each)],
        ["seconds per task", *(figure(one["seconds"], ".2f") for one in each)],
        ["size of files", *(size(side["bytes"]) for side in sides)],
    ]
