"""Names what went wrong in an answer, by replaying other recipes until one gives that answer."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from enum import StrEnum
from itertools import combinations, islice, permutations
from typing import NamedTuple

from rapidfuzz.distance import LCSseq

from metaopt.cdr.answers import stated_status, tag_content
from metaopt.cdr.diffs import excerpt, short_diff
from metaopt.cdr.metrics import Comparison, canonical_json, distance, normalize
from metaopt.cdr.replay import Replay
from metaopt.records import as_text

_MOST_OMISSIONS = 64  # sets of steps to try leaving out, smallest first
_ALL_ORDERS_UP_TO = 4  # steps
_TOKEN = re.compile(r"\w+|[^\w\s]")
_FENCE = re.compile(r"\A\s*+```\w*+|```\s*+\Z")


class Fault(StrEnum):
    THRESHOLD_ERROR = "threshold_error"
    MISSED_OPERATOR = "missed_operator"
    UNDER_APPLICATION = "under_application"
    OVER_APPLICATION = "over_application"
    WRONG_ORDER = "wrong_order"
    CONTINUED_AFTER_DROP = "continued_after_drop"
    FORMATTING_DRIFT = "formatting_drift"
    REWRITE = "rewrite"
    PARSE_ERROR = "parse_error"
    WRONG_FIELDS = "wrong_fields"  # JSON rows only


class Cause(NamedTuple):
    fault: Fault
    explanation: str
    step: int | None = None  # from 0


@dataclass(frozen=True, slots=True)
class Failure:
    fault: Fault
    step: int | None  # from 1
    explanation: str
    diff: str
    also: tuple[Fault, ...] = ()  # other faults that give the very same answer

    def __str__(self) -> str:
        lines = [f"{self.fault.replace('_', ' ').capitalize()}: {self.explanation}."]
        if self.also:
            others = " or ".join(fault.replace("_", " ") for fault in self.also)
            lines.append(f"The same answer would also come from: {others}.")
        return "\n".join([*lines, self.diff]).rstrip()


def classify(comparison: Comparison, response: str) -> Failure | None:
    """None for a success. `response` is the whole reply that the answer was read from."""
    if comparison.success:
        return None
    reference = comparison.reference
    if reference.has_json and not comparison.json_match:
        return _json_failure(comparison, response)
    replay = Replay.of(reference.row)
    causes = list(_replayed_causes(comparison, replay)) if replay else []
    if flaw := _format_flaw(comparison, response, explained=bool(causes)):
        return Failure(Fault.PARSE_ERROR, None, flaw, f"reply: {excerpt(response)}")
    first, *others = causes or [_nearest_cause(comparison, replay)]
    also = dict.fromkeys(cause.fault for cause in others if cause.fault != first.fault)
    step = None if first.step is None else first.step + 1
    diff = "" if comparison.text_match else short_diff(reference.text, comparison.text)
    return Failure(first.fault, step, first.explanation, diff, tuple(also))


def _json_failure(comparison: Comparison, response: str) -> Failure:
    given, wanted = canonical_json(comparison.parsed), comparison.reference.json
    if given is None:
        explanation = "the reply holds no JSON from its first `{` or `[` on"
        return Failure(Fault.PARSE_ERROR, None, explanation, f"reply: {excerpt(response)}")
    if not comparison.field_matches:
        diff = short_diff(as_text(wanted), as_text(given))
        return Failure(Fault.WRONG_FIELDS, None, "the JSON is not the value asked for", diff)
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
    return Failure(Fault.WRONG_FIELDS, None, explanation, "\n".join(lines))


def _format_flaw(comparison: Comparison, response: str, explained: bool) -> str | None:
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


def _replayed_causes(comparison: Comparison, replay: Replay) -> Iterator[Cause]:
    """The faults that give exactly this answer, likeliest first."""
    status, text = comparison.answer.status, normalize(comparison.text)

    def gives(order: Sequence[int], ruling: bool = True) -> bool:
        return replay.outcome(order, ruling) == (status, text)

    steps = replay.steps
    for index in replay.filters:
        if replay.overruled(index) == (status, text):
            yield _threshold_error(replay, index)
    if (stop := replay.stop) is not None and status == "DROP":
        for last in steps[stop + 1 :]:
            if text == replay.normalized(steps[: last + 1]):
                later = replay.name(*steps[stop + 1 : last + 1])
                explanation = f"{replay.name(stop)} rejects the text, yet {later} then ran"
                yield Cause(Fault.CONTINUED_AFTER_DROP, explanation, stop)
                break
    mappers = replay.effective_mappers
    omissions = (c for size in range(1, len(mappers) + 1) for c in combinations(mappers, size))
    for left_out in [*islice(omissions, _MOST_OMISSIONS), mappers]:
        if left_out and gives([index for index in steps if index not in left_out]):
            explanation = f"the answer is the result without {replay.name(*left_out)}"
            yield Cause(Fault.MISSED_OPERATOR, explanation, left_out[0])
            break
    for order in _reorderings(steps):
        if gives(order, ruling=False):
            first = next((index for index in steps if order[index] != index), None)
            explanation = f"the answer is the result of {replay.name(*order, joiner=', then ')}"
            yield Cause(Fault.WRONG_ORDER, explanation, first)
            break


def _reorderings(steps: Sequence[int]) -> Iterator[list[int]]:
    """Each step moved elsewhere, nearest moves first, and then every order if they are few."""
    for source, target in sorted(combinations(steps, 2), key=lambda pair: pair[1] - pair[0]):
        for moved, place in ((source, target), (target, source)):
            order = [index for index in steps if index != moved]
            order.insert(place, moved)
            yield order
    yield from map(list, permutations(steps) if len(steps) <= _ALL_ORDERS_UP_TO else [steps[::-1]])


def _threshold_error(replay: Replay, index: int) -> Cause:
    verdict = "DROP" if index == replay.stop else "KEEP"
    explanation = f"{replay.name(index)} {replay.measurement(index)}, so the text is a {verdict}"
    return Cause(Fault.THRESHOLD_ERROR, explanation, index)


def _nearest_cause(comparison: Comparison, replay: Replay | None) -> Cause:
    """For an answer that no replay gives, from how it differs from the reference."""
    row = comparison.reference.row
    if not comparison.status_match:
        if replay and replay.filters:
            return _threshold_error(
                replay, replay.filters[0] if replay.stop is None else replay.stop
            )
        return Cause(Fault.THRESHOLD_ERROR, f"the status should be {row.status}")
    given, wanted = normalize(comparison.text), comparison.reference.normalized
    source = normalize(row.input_text)
    leftover = _leftover_step(given, wanted, replay)
    if _respaced(given) == _respaced(wanted):
        return Cause(Fault.FORMATTING_DRIFT, "only spacing, line breaks, case or a fence differ")
    if leftover:
        return leftover
    if _letters(given) == _letters(wanted) and not _within(given, wanted):
        return Cause(Fault.FORMATTING_DRIFT, "the words are right, but punctuation differs")
    if (
        replay
        and replay.stop is not None
        and _between(wanted, given, replay.normalized(replay.steps))
    ):
        explanation = f"{replay.name(replay.stop)} rejects the text, yet later steps changed it"
        return Cause(Fault.CONTINUED_AFTER_DROP, explanation, replay.stop)
    if _within(given, wanted):
        return Cause(Fault.OVER_APPLICATION, "text that no step removes is missing")
    return _cause_by_words(given, wanted, source)


def _leftover_step(given: str, wanted: str, replay: Replay | None) -> Cause | None:
    """The step, if the answer lies on the way from the result without it to the reference."""
    for index in replay.effective_mappers if replay else ():
        assert replay
        without = replay.normalized([step for step in replay.executed if step != index])
        if _between(without, given, wanted):
            explanation = f"{replay.name(index)} was applied in some places and not in others"
            return Cause(Fault.UNDER_APPLICATION, explanation, index)
    return None


def _cause_by_words(given: str, wanted: str, source: str) -> Cause:
    have, want, had = (Counter(_TOKEN.findall(text)) for text in (given, wanted, source))
    extra, missing = have - want, want - have
    leftover = extra & (had - want)
    weights = {
        Cause(Fault.REWRITE, "the answer has wording that no step writes"): 2
        * _size(extra - leftover),
        Cause(Fault.UNDER_APPLICATION, "text that the steps remove is still there"): _size(
            leftover
        ),
        Cause(Fault.OVER_APPLICATION, "text that no step removes is missing"): _size(missing & had),
    }
    return max(weights, key=weights.__getitem__)


def _size(tokens: Counter[str]) -> int:
    return sum(len(token) * count for token, count in tokens.items())


def _between(start: str, text: str, end: str) -> bool:
    """Whether `text` is on a shortest way of edits from `start` to `end`, spacing aside."""
    start, text, end = ("".join(each.split()) for each in (start, text, end))
    whole = distance(start, end)
    return distance(start, text, whole) + distance(text, end, whole) <= whole


def _within(part: str, whole: str) -> bool:
    part, whole = "".join(part.split()), "".join(whole.split())
    return LCSseq.similarity(part, whole, score_cutoff=len(part)) == len(part)


def _respaced(text: str) -> str:
    return "".join(_FENCE.sub("", text).replace("\\n", "").casefold().split())


def _letters(text: str) -> str:
    return "".join(filter(str.isalnum, text.casefold()))
