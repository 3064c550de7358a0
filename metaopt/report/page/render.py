"""Renders the page and its parts. Every value is escaped; nothing from a run is ever markup."""

from __future__ import annotations

from functools import cache, partial
from pathlib import Path
from typing import Any

from jinja2 import Environment, FileSystemLoader, StrictUndefined
from markupsafe import Markup

from metaopt import formatting
from metaopt.records import Attempt, as_text
from metaopt.report import wording
from metaopt.report.model import summary
from metaopt.report.model.cases import failures, train_effects, val_effects
from metaopt.report.model.edits import accepted
from metaopt.report.model.lineage import nodes_of
from metaopt.report.model.measures import breakdown
from metaopt.report.model.record import Record
from metaopt.report.page import charts, content
from metaopt.text import clip, printable, scrub

TEMPLATES = Path(__file__).parent / "templates"
LISTED_ATTEMPTS = 200
OPENED_ATTEMPTS = 20  # a file has the details of this many; the server fetches any


def render_page(record: Record, live: str | None = None) -> str:
    """The page's HTML. `live` is the record's version, when a server stands behind the page."""
    report, nodes = summary.full_report(record), nodes_of(record)
    steps = content.steps_to(record, record.best)
    shipped = {shown.edit.attempt for step in steps for shown in step.edits}
    shipped |= {step.gate for step in steps}
    recent = record.store.attempts(last=LISTED_ATTEMPTS + len(shipped))
    others = [attempt for attempt in reversed(recent) if attempt not in shipped][:LISTED_ATTEMPTS]
    return _render(
        "page.html",
        live=live,
        record=record,
        report=report,
        agent=Path(record.source.repo or "").name,
        tables=report["breakdown"] or (breakdown(record) if record.status == "running" else None),
        progress=charts.progress(record, nodes),
        places=charts.lanes(nodes, record.best.id),
        population=len(nodes),
        contenders=content.contenders(record, nodes, report["tasks"]["val"]),
        steps=steps,
        causes=failures(record, record.best, content.CASES),
        others=others,
        others_in_all=report["attempts"] - len(shipped - {None}),
        opened=0 if live else OPENED_ATTEMPTS,
        attempt_parts=partial(_attempt_parts, record),
    )


def render_attempt(record: Record, attempt: Attempt) -> str:
    return _render("attempt.html", live=True, **_attempt_parts(record, attempt))


def render_trace(record: Record, scope: str) -> str:
    from metaopt.editing.calls import describe_calls

    return _render("trace.html", calls=list(describe_calls(record.store.calls.trace(scope))))


def _attempt_parts(record: Record, attempt: Attempt) -> dict[str, Any]:
    mutant = attempt.mutant
    return {
        "attempt": attempt,
        "change": mutant and content.change_of(record, attempt.parent, mutant, attempt),
        "effects": [val_effects(record, attempt, 1), train_effects(record, attempt, 1)],
    }


def _render(template: str, **values: Any) -> str:
    return _environment().get_template(template).render(values)


@cache
def _environment() -> Environment:
    environment = Environment(
        loader=FileSystemLoader(TEMPLATES),
        autoescape=True,
        undefined=StrictUndefined,
        finalize=_inert,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    words = ("count", "figure", "duration", "money", "one_line", "percent", "points", "size")
    environment.filters |= {name: getattr(formatting, name) for name in words}
    environment.filters |= {"as_text": as_text, "clip": clip, "interval": wording.interval}
    environment.filters["short"] = lambda commit: commit[: formatting.SHORT]
    environment.globals |= {"say": wording, "accepted": accepted, "gain_axis": charts.gain_axis}
    return environment


def _inert(value: object) -> object:
    """Shows control characters, which escaping leaves alone and which could disguise a diff."""
    if isinstance(value, str) and not isinstance(value, Markup):
        return printable(scrub(value.replace("\r\n", "\n")))
    return value
