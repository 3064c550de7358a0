"""Turns labelled rows into semantic tasks: one for each label, and one for all at once."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, Literal, NamedTuple

from metaopt.cdr.builder.documents import PLACE_COLUMNS, table_documents
from metaopt.cdr.builder.labels import Labelled, Span
from metaopt.cdr.builder.output import official_row
from metaopt.cdr.builder.plan import Plan
from metaopt.cdr.builder.requests import SEMANTIC_STYLES, prompt_variants, wordings
from metaopt.cdr.rows import digest
from metaopt.errors import InputError
from metaopt.records import as_text

Kind = Literal["pii", "hallucination", "rubric", "safety"]

_MOST_CHOICES = 50


class Subtask(NamedTuple):
    name: str  # empty for the compositional task
    sentences: list[str]
    json: Any = None
    text: str | None = None


def build_semantic_tasks(
    path: Path, kind: Kind, plan: Plan, column: str = "text", labels: Sequence[str] = ()
) -> list[dict[str, Any]]:
    """`labels` are the columns to ask for in rubric and safety tasks; by default, all others."""
    wanted = [*labels, "spans", "corrected_text"]
    distinct = {d.text: Labelled(d, row) for d, row in table_documents(path, column, wanted)}
    items = sorted(distinct.values(), key=lambda item: digest(plan.seed, item.document.text))
    if kind == "pii":
        subtasks = _redactions(items)
    elif kind == "hallucination":
        subtasks = _hallucinations(items)
    else:
        columns = dict.fromkeys(name for item in items for name in item.row.values)
        others = [name for name in columns if name not in (column, *PLACE_COLUMNS)]
        subtasks = _labellings(items, labels or others, "rate" if kind == "rubric" else "tag")
    rows: list[dict[str, Any]] = []
    for item, group in zip(items, subtasks, strict=True):
        if plan.tasks and len(rows) + len(group) > plan.tasks:
            break
        rows += [_row(item, subtask, group, kind, plan) for subtask in group]
    if not rows:
        raise InputError(f"{path}: nothing was built. Add labelled rows, or allow more --tasks.")
    return rows


def _row(
    item: Labelled, task: Subtask, group: list[Subtask], kind: Kind, plan: Plan
) -> dict[str, Any]:
    domain = "hallu" if kind == "hallucination" else kind
    split = "atomic" if task.name else "compositional"
    sentences, fields = task.sentences, {"reference_text": task.text}
    if task.json is not None:
        sentences = [*sentences, wordings("semantic")["json"]["answer"]]
        mixed = task.text is not None
        fields |= {
            "reference_json" if mixed else "reference_text": as_text(task.json),
            "output_format": "json",
            "scoring_profile": "mixed_structured_text" if mixed else "structured_json",
        }
    return official_row(
        item.document,
        [task.name] if task.name else [other.name for other in group if other.name],
        sentences,
        prompt_variants(sentences, plan.style_ids or SEMANTIC_STYLES[: plan.styles]),
        benchmark_track=f"semantic_{kind}",
        source_track=f"semantic_{domain}_{split}",
        benchmark_split=split,
        track_family="semantic_extension",
        domain=domain,
        operator=task.name or None,
        semantic_operator=task.name or f"{domain}_all",
        reports_refinement_gain=task.text is not None,
        **fields,
    )


def _redactions(items: Sequence[Labelled]) -> Iterator[list[Subtask]]:
    spans_by_item = [item.spans() for item in items]
    every_type = sorted({span.type for spans in spans_by_item for span in spans})
    words = wordings("semantic")["pii"]

    def subtask(name: str, text: str, spans: list[Span], types: list[str]) -> Subtask:
        steps = [
            words["redact"].format(kind=t.lower().replace("_", " "), mark=_mark(t)) for t in types
        ]
        for span in reversed(spans):
            if span.type in types:
                text = text[: span.start] + _mark(span.type) + text[span.end :]
        return Subtask(name, [*steps, words["keep"]], text=text)

    for item, spans in zip(items, spans_by_item, strict=True):
        text, present = item.document.text, sorted({span.type for span in spans})
        atomic = [subtask(f"redact_{kind.lower()}", text, spans, [kind]) for kind in present]
        yield [*atomic, subtask("", text, spans, every_type)] if atomic else []


def _mark(span_type: str) -> str:
    return f"[{span_type.upper()}]"


def _hallucinations(items: Sequence[Labelled]) -> Iterator[list[Subtask]]:
    spans_by_item = [item.spans() for item in items]
    every_type = sorted({span.type for spans in spans_by_item for span in spans})
    types = _listing(every_type) or wordings("semantic")["hallucination"]["no_types"]
    words = {
        key: text.format(types=types) for key, text in wordings("semantic")["hallucination"].items()
    }
    for item, spans in zip(items, spans_by_item, strict=True):
        text = item.document.text
        parts: dict[str, dict[str, Any]] = {
            "detection": {"has_hallucination": bool(spans), "hallucination_count": len(spans)},
            "spans": {"spans": [{"text": text[s.start : s.end], "type": s.type} for s in spans]},
            "types": {"types": sorted({span.type for span in spans})},
        }
        corrected = as_text(item.cell("corrected_text")) if spans else text
        whole = {key: value for part in parts.values() for key, value in part.items()}
        steps = [words[name] for name in (*parts, "corrected_text")]
        yield [
            *(Subtask(f"hallucination_{name}", [words[name]], parts[name]) for name in parts),
            Subtask("hallucination_correction", [words["correction"]], text=corrected),
            Subtask("", steps, whole | {"corrected_text": corrected}, corrected),
        ]


def _labellings(
    items: Sequence[Labelled], names: Sequence[str], verb: str
) -> Iterator[list[Subtask]]:
    answers = [{name: item.value(name) for name in names} for item in items]
    steps = {name: _label_step(name, [a[name] for a in answers]) for name in names if answers}
    for answer in answers:
        atomic = [Subtask(f"{verb}_{name}", [steps[name]], {name: answer[name]}) for name in names]
        yield [*atomic, Subtask("", list(steps.values()), answer)] if len(atomic) > 1 else atomic


def _label_step(name: str, values: list[Any]) -> str:
    """States the scale or the choices that the column's values show."""
    words: dict[str, str] = wordings("semantic")["labels"]
    kinds, quoted = set(map(type, values)), _listing([name])
    if kinds <= {int, float}:
        form = "whole" if kinds == {int} else "number"
        return words[form].format(name=quoted, low=min(values), high=max(values))
    choices = [choice for value in values for choice in value] if kinds == {list} else values
    if len(set(map(as_text, choices))) > _MOST_CHOICES or (list in kinds and len(kinds) > 1):
        raise InputError(
            f"the column {name!r} is no label: it should hold numbers, or up to {_MOST_CHOICES} "
            "choices, or lists of them. Name the label columns with --label."
        )
    return words["several" if kinds == {list} else "choice"].format(
        name=quoted, values=_listing(choices)
    )


def _listing(values: Sequence[Any]) -> str:
    return ", ".join(sorted({as_text([value])[1:-1] for value in values}))
