"""Renders the page and its parts. Every value is escaped; nothing from a run is ever markup."""

from __future__ import annotations

import re
from datetime import datetime
from functools import cache, partial
from pathlib import Path
from typing import Any, NamedTuple

from jinja2 import Environment, FileSystemLoader, StrictUndefined
from markupsafe import Markup

from metaopt import formatting
from metaopt.digests import digest
from metaopt.records import as_text
from metaopt.report import wording
from metaopt.report.model import commands, summary
from metaopt.report.model.cases import failures, val_result
from metaopt.report.model.edits import VERBS
from metaopt.report.model.effects import train_effects
from metaopt.report.model.front import front_of
from metaopt.report.model.lineage import nodes_of
from metaopt.report.model.measures import breakdown
from metaopt.report.model.record import Record
from metaopt.report.page import charts
from metaopt.report.page.content import Content, attempts_beside, contenders
from metaopt.text import clip, printable, scrub

TEMPLATES = Path(__file__).parent / "templates"
OPENED_ATTEMPTS = 20  # a file has the details of this many; the server fetches any
CODE = re.compile("`([^`\n]+)`")


class Live(NamedTuple):
    """What a server adds to the page."""

    config: Path | None = None  # as the user gave it, where commands would not find it unaided
    version: str = ""
    oldest: int | None = None  # the attempt to which the reader's list reaches back


def render_page(record: Record, live: Live | None = None) -> str:
    report, nodes = summary.full_report(record), nodes_of(record)
    shared = _shared_values(record, live)
    steps = shared["content"].steps()
    values = {
        "report": report,
        "saved": f"{datetime.now().astimezone():%Y-%m-%d %H:%M %Z}",
        "agent": Path(record.source.repo or "").name,
        "export": commands.export_command(report, live.config if live else None),
        "export_verb": commands.export_verb(report),
        "tables": report["breakdown"]
        or (breakdown(record) if record.status == "running" else None),
        "progress": charts.progress(record, nodes),
        "front": front_of(record),
        "places": charts.lanes(nodes, record.best.id),
        "population": len(nodes),
        "contenders": contenders(record, nodes, report["tasks"]["val"]),
        "steps": steps,
        "causes": failures(record, record.best),
        "attempts": attempts_beside(record, steps, live.oldest if live else None),
        "opened": OPENED_ATTEMPTS,
    }
    return _environment().get_template("page.html").render(shared | values)


def render_part(record: Record, live: Live, macro: str, *arguments: object) -> str:
    """What a section of the live page loads when it is opened."""
    parts = _environment().get_template("parts.html").make_module(_shared_values(record, live))
    return str(getattr(parts, macro)(*arguments))


def _shared_values(record: Record, live: Live | None) -> dict[str, Any]:
    return {
        "live": live,
        "record": record,
        "objective": record.objective,
        "content": Content(record, live is not None),
        "verbs": VERBS[record.objective.maximize],
        "command": partial(commands.command, record.folder.name, config=live and live.config),
        "val_result": partial(val_result, record),
    }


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
    environment.filters |= {
        "as_text": as_text,
        "clip": clip,
        "amount": formatting.amount,
        "interval": wording.interval,
    }
    environment.filters["short"] = lambda commit: commit[: formatting.SHORT]
    environment.filters |= {"digest": digest, "around_code": CODE.split}
    environment.globals |= {"say": wording, "gain_axis": charts.gain_axis, "axis": charts.axis}
    environment.globals["train_effects"] = train_effects
    return environment


def _inert(value: object) -> object:
    """Shows control characters, which escaping leaves alone and which could disguise a diff."""
    if isinstance(value, str) and not isinstance(value, Markup):
        return printable(scrub(value.replace("\r\n", "\n")))
    return value
