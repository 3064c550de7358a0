"""The report of `metaopt data generate`, in words."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import Any

from metaopt.formatting import columns, count, figure, money, one_line, percent

Figures = Mapping[str, Any]

TITLES = {"agentic": "Agentic", "cot": "CoT"}


def _shown(name: str, form: str) -> Callable[[Figures], str]:
    return lambda figures: figure(figures[name], form)


ROWS: dict[str, Callable[[Figures], str]] = {
    "Documents": _shown("documents", ",d"),
    "Accepted": lambda f: f"{f['accepted']:,} ({percent(f['accepted'] / (f['documents'] or 1))})",
    "Weak": _shown("weak", ".3f"),
    "Strong": _shown("strong", ".3f"),
    "Gap": _shown("gap", ".3f"),
    "Weak spread": _shown("weak_spread", ".3f"),
    "Rounds": _shown("rounds", ".2f"),
    "Cost": lambda f: money(f["dollars"]),
    "Cost per accepted example": lambda f: money(f["dollars_per_accepted"]),
    "Exact duplicates": _shown("exact_duplicates", ",d"),
    "Near-duplicates": _shown("near_duplicates", ",d"),
    "Distinct three-word phrases": lambda f: percent(f["distinct_phrases"]),
    "Words that two questions share": lambda f: percent(f["word_overlap"]),
    "Commonest opening": lambda f: next(
        (f'"{one_line(words, 24)}" {share:.0%}' for words, share in f["openings"].items()), "-"
    ),
}
COUNTS = {"rejections": "Rejected documents", "rejected_rounds": "Rejected rounds"}


def generation_text(report: Mapping[str, Any]) -> str:
    methods: Mapping[str, Figures] = report["methods"]
    rows = [["", *(TITLES[method] for method in methods)]]
    rows += [[title, *map(cell, methods.values())] for title, cell in ROWS.items()]
    for key, title in COUNTS.items():
        reasons = dict.fromkeys(reason for figures in methods.values() for reason in figures[key])
        if reasons:
            rows.append([title, *[""] * len(methods)])
        rows += [
            [f"  {reason}", *(f"{f[key].get(reason, 0):,}" for f in methods.values())]
            for reason in reasons
        ]
    return "\n".join([*columns(rows), "", *_notes(report)])


def _notes(report: Mapping[str, Any]) -> list[str]:
    methods = report["methods"]
    notes = [f"Wrote {count(f['written'], 'example')} to {f['file']}." for f in methods.values()]
    if "cot" in methods:
        notes.append("CoT's scores and file cover every example that passed the quality filter.")
    if repeated := report["repeated_documents"]:
        notes.append(f"Left out {count(repeated, 'document')} with the same text as another.")
    if report["lessons"]:
        notes.append(f"The lessons are in {report['lessons']}; --lessons starts from them.")
    if unpriced := report["unpriced"]:
        notes.append(f"Costs leave out models with no `price`: {', '.join(unpriced)}.")
    if limit := report["stop_reason"]:
        done = methods["agentic"]["documents"]
        notes.append(
            f"The budget of {limit} ran out after {done:,} of {report['documents']:,} documents."
            " Raise it and run this again: nothing is paid twice."
        )
    return notes
