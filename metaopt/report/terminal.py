"""Text for a terminal. Whatever came from a run is made inert before any colour is added."""

from __future__ import annotations

import os
import sys
import textwrap
from collections.abc import Iterable, Iterator, Mapping, Sequence
from datetime import datetime
from typing import Any

import click

from metaopt.report.lineage import Node, draw_tree
from metaopt.report.narration import Report, caveats, outcomes, spending, state
from metaopt.report.record import Record
from metaopt.report.wording import (
    SHORT,
    compared,
    figure,
    money,
    one_line,
    percent,
    points,
)
from metaopt.text import columns, printable, scrub

DIFF_COLOURS = {"+": "green", "-": "red", "@": "cyan"}


def coloured() -> bool:
    return sys.stdout.isatty() and not os.environ.get("NO_COLOR")


class Pen:
    def __init__(self) -> None:
        self._coloured = coloured()

    def __call__(self, text: str, colour: str | None = None, **style: bool) -> str:
        text = printable(scrub(text))
        if not (self._coloured and text and (colour or style)):
            return text
        return click.style(text, colour, bold=style.get("bold"), dim=style.get("dim"))


def page(lines: Iterable[str]) -> None:
    """As git does: through a pager on a terminal, which quits at once if one screen holds it."""
    text = "\n".join(lines)
    if not text:
        return
    if sys.stdout.isatty():
        os.environ.setdefault("LESS", "FRX")
        click.echo_via_pager(text, color=coloured())
    else:
        click.echo(text)


def status_lines(report: Report) -> Iterator[str]:
    pen, baseline, best = Pen(), report["baseline"], report["best"]
    yield pen(f"Run {report['run']} {state(report)}", bold=True)
    if best["id"] != baseline["id"]:
        yield (
            f"Best:     {best['id'][:SHORT]}, val {percent(best['val'])} (optimistic) against"
            f" {percent(baseline['val'])} for the baseline"
        )
    else:
        score = "not scored yet" if best["val"] is None else f"val {percent(best['val'])}"
        yield f"Best:     the baseline, {best['id'][:SHORT]}, {score}"
    if report["gain"]:
        yield f"Test:     {_gain(report)} points, {report['verdict']}"
    yield f"Spent:    {', '.join(spending(report))}"
    yield f"Attempts: {outcomes(report)}"
    for attempt in report["recent"]:
        said = one_line(attempt["summary"] or attempt["reason"], 70)
        yield pen(f"  #{attempt['attempt']} {attempt['outcome']}{': ' * bool(said)}{said}")
    yield from (pen(f"Note: {caveat}") for caveat in caveats(report))


def runs_lines(reports: Sequence[Report]) -> list[str]:
    header = ["run", "started", "status", "verdict", "best", "val", "test", "gain (95%)"]
    rows = [[*header, "accepted", "rollouts", "spent"]]
    for report in reports:
        sides, spent = (report["baseline"], report["best"]), report["spent"]
        rows.append(
            [
                report["run"] + f" (from {report['from_run']})" * bool(report["from_run"]),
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
    return [*columns(rows, left=5), *[""] * bool(notes), *notes]


def log_lines(record: Record, nodes: list[Node]) -> Iterator[str]:
    pen = Pen()
    names = {record.baseline.id: "", record.best.id: "(best) "}
    for lead, node in draw_tree(nodes, record.best.id):
        commit = (node.id or "-" * SHORT)[:SHORT]
        number = f"#{node.attempt} " if node.attempt else ""
        score = "" if node.val is None else f"val {percent(node.val)}  "
        if node.is_candidate:
            name = names.get(node.id or "", "")
            name = name if node.outcome == "accepted" else f"({node.outcome}) {name}"
            head = f"● {pen(commit, 'yellow')} {pen(name, 'cyan', bold=True)}"
            yield f"{lead}{head}{score}{number}{pen(one_line(node.summary))}".rstrip()
        else:
            said = one_line(". ".join(filter(None, (node.summary, node.reason))), 140)
            yield lead + pen(f"○ {commit} {number}{node.outcome}: {said}".rstrip(": "), dim=True)


def detail_lines(detail: Mapping[str, Any]) -> Iterator[str]:
    pen = Pen()
    names = f" ({', '.join(detail['names'])})" if detail.get("names") else ""
    if detail["id"]:
        yield pen(f"candidate {detail['id']}", "yellow") + pen(names, "cyan", bold=True)
    yield from (pen(f"{label + ':':<10}{text}") for label, text in _facts(detail) if text)
    for flag in detail.get("flags", ()):
        yield pen(f"Flag:     {flag['kind']}: {flag['detail']}", "magenta")
    for text in filter(None, (detail["summary"], detail.get("diagnosis"))):
        yield f"\n{pen(textwrap.indent(text.replace(chr(13) + chr(10), chr(10)), '    '))}"
    if edits := detail.get("edits"):
        yield "\nEdits since the baseline:"
        for edit in edits:
            yield f"  {pen(edit['id'][:SHORT], 'yellow')}  {pen(one_line(edit['summary']))}"
            yield pen(f"{'':12}{edit['evidence']}", dim=True)
    if detail.get("diff"):
        yield ""
        yield from diff_lines(detail["diff"])


def diff_lines(text: str) -> Iterator[str]:
    pen, in_header = Pen(), False
    for line in text.split("\n")[:-1]:
        in_header = line.startswith("diff --git") or (in_header and not line.startswith("@@"))
        # A line's own CR is harmless at its end, and a patch needs it.
        body, ending = (line[:-1], "\r") if line.endswith("\r") else (line, "")
        yield (
            pen(body, bold=True) if in_header else pen(body, DIFF_COLOURS.get(line[:1]))
        ) + ending


def stat_lines(files: Sequence[Mapping[str, Any]]) -> list[str]:
    rows = [[f["path"], f["note"], f"+{f['added']}", f"-{f['removed']}"] for f in files]
    return list(map(Pen(), columns(rows, left=2)))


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


def _gain(report: Report) -> str:
    gain = report["gain"]
    return f"{points(gain['estimate'])} ({points(gain['low'])} to {points(gain['high'])})"
