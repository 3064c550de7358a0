"""A report as the text of a pull request. It quotes no val or test task.

Whatever a model wrote is set as code, where it can be no link, image, mention or "Fixes #1".
"""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence

from metaopt.formatting import SHORT, count, one_line
from metaopt.report import wording
from metaopt.report.model.commands import command, export_command
from metaopt.report.model.diffs import diff_text, parse_diff
from metaopt.report.model.edits import Edit, shipped_edits
from metaopt.report.model.flags import flags_for
from metaopt.report.model.record import Record
from metaopt.report.model.summary import full_report
from metaopt.text import clip, printable, scrub

LONGEST = 60_000  # characters; GitHub refuses a description of more than 65,536
DIAGNOSIS_CHARS = 1500
NAMED_FILES = 8
# Outside code, these could start markup, a mention, or a link to an issue or a site.
ACTIVE = re.compile(r"[`*_\[\]<>|~\\#@&]|://|www\.|GH-\d", re.IGNORECASE)
SPAN_OR_WORD = re.compile(r"(`[^`]+`|\S+?)(?=[.,;:]?(?: |$))")


def describe_in_markdown(record: Record) -> str:
    report, edits = full_report(record), shipped_edits(record, record.best)
    run, best = report["run"], report["best"]["id"][:SHORT]
    # An error or a label in doubt may quote a task, and concerns the run and not its edits.
    caveats = wording.caveats({**report, "error": None, "mislabelled": []})
    head = [
        f"**{wording.verdict(report)}**",
        *map(_prose, wording.verdict_details(report)),
        *map(_prose, wording.audits(report)),
        *map(_prose, wording.why_no_gain(report)),
        _table([["", "baseline", "candidate"], *wording.side_by_side(report)]),
        *(f"> {_prose(caveat)}" for caveat in caveats),
    ]
    foot = (
        f"Candidate `{best}` of metaopt run {run}, which {_prose(wording.state(report))}"
        f" Spent: {', '.join(wording.spending(report))}."
    )
    if edits:
        head.append(f"## {count(len(edits), 'edit')}")
        foot += f"\n\nTo leave one out, add `--drop NUMBER` to `{export_command(report)}`."
    room, described = LONGEST - len("".join([*head, foot])), list[str]()
    for edit in edits:
        text = "\n\n".join(_describe(record, edit))
        if (room := room - len(printable(text))) < 0:
            more = len(edits) - len(described)
            described.append(f"And {more} more, which `{command(run, 'show', best)}` lists.")
            break
        described.append(text)
    return printable(scrub("\n\n".join([*head, *described, "---", foot]))) + "\n"


def _describe(record: Record, edit: Edit) -> Iterator[str]:
    files = parse_diff(diff_text(record.repo, edit.parent.tree, edit.commit.tree))
    changed = [
        f"{_code(file.path)} (+{len(file.lines('+'))} −{len(file.lines('-'))})"
        for file in files[:NAMED_FILES]
    ]
    changed += [f"{len(files) - NAMED_FILES} more"] if files[NAMED_FILES:] else []
    yield f"### {_code(f'{edit.name} {edit.summary}')}"
    yield f"Changes {', '.join(changed)}. {_prose(edit.evidence)}"
    for flag in flags_for(record, edit.parent.tree, edit.commit.tree, files, edit.attempt):
        yield f"**Worth a second look:** {flag.kind}. {_code(flag.detail)}"
    if edit.diagnosis:
        why = clip(edit.diagnosis.replace("\r\n", "\n"), DIAGNOSIS_CHARS)
        fence = _fence(why, 3)
        yield f"<details><summary>Why</summary>\n\n{fence}text\n{why}\n{fence}\n\n</details>"


def _table(rows: Sequence[Sequence[str]]) -> str:
    lines = [f"| {' | '.join(row)} |" for row in rows]
    return "\n".join([lines[0], "|---" + "|--:" * (len(rows[0]) - 1) + "|", *lines[1:]])


def _prose(text: str) -> str:
    """A sentence of metaopt's that may quote others. Code stays code, as does any active word."""

    def inert(found: re.Match[str]) -> str:
        is_code = re.fullmatch(r"`[^`]+`", found[0])
        return _code(found[0]) if ACTIVE.search(found[0]) and not is_code else found[0]

    return SPAN_OR_WORD.sub(inert, one_line(text, 2000))


def _code(text: str) -> str:
    line = one_line(text, 300)
    fence, gap = _fence(line, 1), " " if "`" in line else ""
    return f"{fence}{gap}{line}{gap}{fence}"


def _fence(text: str, shortest: int) -> str:
    """More backticks than any run of them in the text."""
    return "`" * max([shortest, *(len(run) + 1 for run in re.findall("`+", text))])
