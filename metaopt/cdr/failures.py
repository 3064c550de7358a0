"""Names what went wrong in an answer, and words it as feedback."""

from __future__ import annotations

from dataclasses import dataclass

from metaopt.cdr.answers import stated_status, tag_content
from metaopt.cdr.causes import FaultKind, replayed_causes
from metaopt.cdr.diffs import excerpt, short_diff
from metaopt.cdr.guesses import guessed_cause
from metaopt.cdr.metrics import AnswerMetrics, canonical_json
from metaopt.cdr.replay import Replay
from metaopt.records import as_text


@dataclass(frozen=True, slots=True)
class Failure:
    fault: FaultKind
    step: int | None  # from 1
    explanation: str
    diff: str
    also: tuple[FaultKind, ...] = ()  # other faults that give the very same answer

    def __str__(self) -> str:
        lines = [f"{self.fault.replace('_', ' ').capitalize()}: {self.explanation}."]
        if self.also:
            others = " or ".join(fault.replace("_", " ") for fault in self.also)
            lines.append(f"The same answer would also come from: {others}.")
        return "\n".join([*lines, self.diff]).rstrip()


def classify(comparison: AnswerMetrics, response: str) -> Failure | None:
    """Explain a failed answer, or return None for a success. `response` is the whole reply."""
    if comparison.success:
        return None
    reference = comparison.reference
    if reference.has_json and not comparison.json_match:
        return _json_failure(comparison, response)
    replay = Replay.of(reference.row)
    causes = list(replayed_causes(comparison, replay)) if replay else []
    if flaw := _format_flaw(comparison, response, explained=bool(causes)):
        return Failure(FaultKind.PARSE_ERROR, None, flaw, f"reply: {excerpt(response)}")
    first, *others = causes or [guessed_cause(comparison, replay)]
    also = dict.fromkeys(cause.fault for cause in others if cause.fault != first.fault)
    step = None if first.step is None else first.step + 1
    diff = "" if comparison.text_match else short_diff(reference.text, comparison.text)
    return Failure(first.fault, step, first.explanation, diff, tuple(also))


def _json_failure(comparison: AnswerMetrics, response: str) -> Failure:
    given, wanted = canonical_json(comparison.parsed), comparison.reference.json
    if given is None:
        explanation = "the reply holds no JSON from its first `{` or `[` on"
        return Failure(FaultKind.PARSE_ERROR, None, explanation, f"reply: {excerpt(response)}")
    if not comparison.field_matches:
        diff = short_diff(as_text(wanted), as_text(given))
        return Failure(FaultKind.WRONG_FIELDS, None, "the JSON is not the value asked for", diff)
    wrong = [
        k
        for k, same in comparison.field_matches.items()
        if not same or (k in given) != (k in wanted)
    ]

    def shown(values: dict[str, object], key: str) -> str:
        return excerpt(as_text(values[key])) if key in values else "no such key"

    lines = [
        f"{key!r:.60}: expected {shown(wanted, key)}, got {shown(given, key)}" for key in wrong[:5]
    ]
    explanation = f"{len(wrong)} of {len(comparison.field_matches)} fields differ"
    return Failure(FaultKind.WRONG_FIELDS, None, explanation, "\n".join(lines))


def _format_flaw(comparison: AnswerMetrics, response: str, explained: bool) -> str | None:
    """Missing tags are forgiven by the scorer, so they are blamed only when they are the cause."""
    if comparison.reference.row.output_format == "json":
        return None
    if not response.strip():
        return "the reply is empty"
    if not comparison.status_match and not stated_status(response):
        return "the reply has no <status>KEEP</status> or <status>DROP</status>, which means KEEP"
    if tag_content(response, "clean_text") is None and not explained:
        return "the reply has no complete <clean_text> pair, so all of it counts as the text"
    return None
