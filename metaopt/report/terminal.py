"""Text for a terminal. Whatever came from a run is made inert before any colour is added."""

from __future__ import annotations

import os
import sys
import textwrap
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from datetime import datetime
from typing import Any

import click

from metaopt.formatting import SHORT, columns, count, figure, money, one_line, percent, points
from metaopt.records import Outcome
from metaopt.report.model.commands import command, export_command, export_verb
from metaopt.report.model.edits import list_edits, name_of
from metaopt.report.model.lineage import Node, ancestors
from metaopt.report.model.record import Record
from metaopt.report.objectives import describe_change, interval, verdict_details
from metaopt.report.wording import (
    Report,
    audits,
    caveats,
    compared,
    describe_trim,
    kept_so_far,
    outcomes,
    side_by_side,
    spending,
    state,
    verdict,
    why_no_gain,
)
from metaopt.text import printable, scrub

WIDTH = 88
LISTED_EDITS = 20
DIFF_COLOURS = {"+": "green", "-": "red", "@": "cyan"}


def coloured() -> bool:
    return sys.stdout.isatty() and not os.environ.get("NO_COLOR")


class Styler:
    def __init__(self) -> None:
        self._coloured = coloured()

    def __call__(self, text: str, colour: str | None = None, **style: bool) -> str:
        text = printable(scrub(text))
        if not (self._coloured and text and (colour or style)):
            return text
        return click.style(text, colour, bold=style.get("bold"), dim=style.get("dim"))


def page(lines: Iterable[str]) -> None:
    """Prints lines, on a terminal through a pager that quits if one screen holds them."""
    text = "\n".join(lines)
    if not text:
        return
    if sys.stdout.isatty():
        os.environ.setdefault("LESS", "FRX")
        click.echo_via_pager(text, color=coloured())
    else:
        click.echo(text)


def status_lines(report: Report) -> Iterator[str]:
    style, baseline, best = Styler(), report["baseline"], report["best"]
    yield style(f"Run {report['run']} {state(report)}", bold=True)
    if best["id"] != baseline["id"]:
        yield (
            f"Best:     {best['id'][:SHORT]}, val {percent(best['val'])} (optimistic) against"
            f" {percent(baseline['val'])} for the baseline"
        )
    else:
        score = "not scored yet" if best["val"] is None else f"val {percent(best['val'])}"
        yield f"Best:     the baseline, {best['id'][:SHORT]}, {score}"
    if kept := kept_so_far(report["activity"]):
        yield f"So far:   {kept}"
    if report["gain"]:
        yield f"Test:     {_gain(report, ' points')}, {report['verdict']}"
    yield f"Spent:    {', '.join(spending(report))}"
    yield f"Attempts: {outcomes(report)}"
    for attempt in report["recent"]:
        said = one_line(attempt["summary"] or attempt["reason"], 70)
        yield style(f"  #{attempt['attempt']} {attempt['outcome']}{': ' if said else ''}{said}")
    yield from map(style, why_no_gain(report))
    yield from (style(f"Note: {caveat}") for caveat in caveats(report))


def runs_lines(reports: Sequence[Report]) -> list[str]:
    header = ["run", "started", "status", "verdict", "best", "val", "test", "gain (95%)"]
    rows = [[*header, "accepted", "rollouts", "spent"]]
    for report in reports:
        sides, spent = (report["baseline"], report["best"]), report["spent"]
        rows.append(
            [
                report["run"] + (f" (from {report['from_run']})" if report["from_run"] else ""),
                f"{datetime.fromtimestamp(report['created']):%Y-%m-%d %H:%M}",
                report["status"],
                report["verdict"] if report["gain"] else "-",
                report["best"]["id"][:SHORT],
                *(" → ".join(percent(side[split]) for side in sides) for split in ("val", "test")),
                _gain(report) if report["gain"] else "-",
                f"{report['accepted']}/{report['attempts']}",
                f"{spent['rollouts']:,}",
                money(spent["dollars"]),
            ]
        )
    notes = [
        f"Run {report['run']} differs from run {reports[0]['run']} in: {', '.join(changed)}."
        for report in reports
        if (changed := report["differs_in"])
    ]
    return [*columns(rows, left=5), *(["", *notes] if notes else [])]


def log_lines(record: Record, nodes: list[Node]) -> Iterator[str]:
    style = Styler()
    names = {record.baseline.id: "", record.best.id: "(best) "}
    for lead, node in draw_tree(nodes, record.best.id):
        commit = (node.id or "-" * SHORT)[:SHORT]
        number = f"#{node.attempt} " if node.attempt else ""
        score = "" if node.val is None else f"val {percent(node.val)}  "
        if node.is_candidate:
            name = names.get(node.id or "", "")
            name = name if node.outcome == "accepted" else f"({node.outcome}) {name}"
            head = f"● {style(commit, 'yellow')} {style(name, 'cyan', bold=True)}"
            yield f"{lead}{head}{score}{number}{style(one_line(node.summary))}".rstrip()
        else:
            said = one_line(". ".join(filter(None, (node.summary, node.reason))), 140)
            yield lead + style(f"○ {commit} {number}{node.outcome}: {said}".rstrip(": "), dim=True)


def detail_lines(detail: Mapping[str, Any]) -> Iterator[str]:
    style = Styler()
    names = f" ({', '.join(detail['names'])})" if detail.get("names") else ""
    if detail["id"]:
        yield style(f"candidate {detail['id']}", "yellow") + style(names, "cyan", bold=True)
    yield from (style(f"{label + ':':<10}{text}") for label, text in _facts(detail) if text)
    for flag in detail.get("flags", ()):
        yield style(f"Flag:     {flag['kind']}: {flag['detail']}", "magenta")
    for text in filter(None, (detail["summary"], detail.get("diagnosis"))):
        yield f"\n{style(textwrap.indent(text.replace(chr(13) + chr(10), chr(10)), '    '))}"
    if edits := detail.get("edits"):
        yield "\nEdits since the baseline:"
        for edit in edits:
            yield f"  {style(name_of(edit), 'yellow')}  {style(one_line(edit['summary']))}"
            yield style(f"{'':6}{edit['evidence']}", dim=True)
    if detail.get("diff"):
        yield ""
        yield from diff_lines(detail["diff"])


def diff_lines(text: str) -> Iterator[str]:
    style, in_header = Styler(), False
    for line in text.split("\n")[:-1]:
        in_header = line.startswith("diff --git") or (in_header and not line.startswith("@@"))
        # A line's own CR is harmless at its end, and a patch needs it.
        body, ending = (line[:-1], "\r") if line.endswith("\r") else (line, "")
        yield (
            style(body, bold=True) if in_header else style(body, DIFF_COLOURS.get(line[:1]))
        ) + ending


def stat_lines(files: Sequence[Mapping[str, Any]]) -> list[str]:
    rows = [[f["path"], f["note"], f"+{f['added']}", f"-{f['removed']}"] for f in files]
    return list(map(Styler(), columns(rows, left=2)))


def _facts(detail: Mapping[str, Any]) -> Iterator[tuple[str, str | None]]:
    yield "Parent", (detail["parent"] or "")[:SHORT]
    if detail.get("attempt"):
        yield "Attempt", f"#{detail['attempt']}, {detail['outcome']}. {detail['reason']}"
    if detail.get("val") is not None:
        yield "Val", f"{percent(detail['val'])} (optimistic)"
    if detail.get("test") and detail["parent"]:
        yield "Test", compared(detail["test"])
    if (each := detail.get("per_task")) and each["calls"] is not None:
        calls, seconds = figure(each["calls"]), figure(each["seconds"], ".2f")
        yield "Per task", f"model calls {calls}, cost {money(each['dollars'])}, {seconds} s"
    for split, changed in detail.get("tasks", {}).items():
        for verb, tasks in changed.items():
            if tasks:
                yield verb.title(), f"{len(tasks)} on {split}: {one_line(', '.join(tasks), 70)}"


def _gain(report: Report, unit: str = "") -> str:
    gain, saving = report["gain"], report["saving"]
    said = f"{points(gain['estimate'])} ({points(gain['low'])} to {points(gain['high'])}){unit}"
    return f"saves {saving['estimate']:.0%} at {said}" if saving else said


def describe(report: Report) -> str:
    ids = [report[side]["id"][:SHORT] for side in ("baseline", "best")]
    which = "best" if report["is_own_best"] else "candidate"
    table = [["", "baseline", which], ["id", *ids], *side_by_side(report)]
    blocks = [
        [f"Run {report['run']} {state(report)}"],
        textwrap.wrap(verdict(report), WIDTH),
        [textwrap.fill(line, WIDTH) for line in (*verdict_details(report), *audits(report))],
        why_no_gain(report),
        columns(table),
        _edit_lines(report),
        _breakdown_lines(report["breakdown"]),
        [f"Spent: {', '.join(spending(report))}.", f"Attempts: {outcomes(report)}."],
        [f"Note: {caveat}" for caveat in caveats(report)],
        _next_steps(report),
    ]
    return "\n\n".join("\n".join(block) for block in blocks if block)


def _edit_lines(report: Report) -> list[str]:
    edits, best = report["edits"], report["best"]["id"][:SHORT]
    lines = list_edits(edits)
    if (more := len(lines) - LISTED_EDITS) > 0:
        show = command(report["run"], "show", best)
        lines[LISTED_EDITS:] = [f"  and {more} more, which `{show}` lists"]
    which = "The best candidate" if report["is_own_best"] else f"Candidate {best}"
    return [f"{which} makes {count(len(edits), 'edit')}:", *lines] if edits else []


def _next_steps(report: Report) -> list[str]:
    if not report["edits"]:
        return []
    verb = export_verb(report)
    return [
        f"Read the edits with `{command(report['run'], 'review')}`.",
        *([f"{verb} them with `{export_command(report)}`."] if verb else []),
    ]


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


def describe_score(scored: Mapping[str, Any]) -> str:
    low, high = scored["interval"]
    lines = [describe_trim(scored["dropped"])] if scored["dropped"] else []
    lines += [
        f"Candidate {scored['id'][:SHORT]} passes {scored['passed']:,} of"
        f" {count(scored['tasks'], 'task')} in {scored['split']}: {percent(scored['pass_rate'])}"
        f" (95% interval {percent(low)} to {percent(high)})."
    ]
    objective, said = scored["objective"], scored["verdict"]
    if objective["maximize"] == "score" and not scored["gain"]:
        lines.append(f"Its mean score is {percent(scored['mean_score'])}.")
    if scored["gain"] and objective["maximize"] == "pass_rate" and not objective["minimize"]:
        lines.append(
            f"The baseline passes {percent(scored['baseline']['pass_rate'])}, so the change is"
            f" {interval(scored['gain'])}{f': {said}' if said else ''}."
        )
    elif scored["gain"]:
        rate = "mean_score" if objective["maximize"] == "score" else "pass_rate"
        sides = {"best": scored[rate], "baseline": scored["baseline"][rate]}
        change = describe_change({**scored, **sides})
        lines.append(f"Against the baseline, {change}{f' Verdict: {said}.' if said else ''}")
    lines += verdict_details(scored)
    return "\n".join([*lines, *(f"Note: {note}" for note in scored["notes"])])


def draw_tree(nodes: list[Node], best: str) -> Iterator[tuple[str, Node]]:
    """Each node after its branch lines. One child stays in its parent's column, as in git."""
    trunk = set(ancestors(nodes, best))
    children: dict[str | None, list[Node]] = defaultdict(list)
    for node in nodes:
        children[node.parent].append(node)
    waiting = [("", "", nodes[0])]
    while waiting:
        lead, indent, node = waiting.pop()
        yield lead, node
        below = children[node.id] if node.is_candidate else []
        accepted = [child for child in below if child.outcome == Outcome.ACCEPTED]
        main_child = max(reversed(accepted), key=lambda child: child.id in trunk, default=None)
        if main_child:
            waiting.append((indent, indent, main_child))
        for place, child in enumerate(reversed([c for c in below if c is not main_child])):
            branch, under = ("├─", "│ ") if main_child or place else ("└─", "  ")
            waiting.append((indent + branch, indent + under, child))
