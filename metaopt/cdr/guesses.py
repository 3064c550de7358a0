"""The likeliest fault of an answer that no replay gives, from how it leaves the reference."""

from __future__ import annotations

import re
from collections import Counter

from rapidfuzz.distance import LCSseq

from metaopt.cdr.causes import FailureCause, FaultKind, threshold_error
from metaopt.cdr.metrics import AnswerMetrics, distance, normalize
from metaopt.cdr.replay import Replay

_TOKEN = re.compile(r"\w+|[^\w\s]")
_FENCE = re.compile(r"\A\s*+```\w*+|```\s*+\Z")
_REWRITTEN = FailureCause(FaultKind.REWRITE, "the answer has wording that no step writes")
_TEXT_LEFT = FailureCause(FaultKind.UNDER_APPLICATION, "text that the steps remove is still there")
_TEXT_LOST = FailureCause(FaultKind.OVER_APPLICATION, "text that no step removes is missing")


def guessed_cause(comparison: AnswerMetrics, replay: Replay | None) -> FailureCause:
    row = comparison.reference.row
    if not comparison.status_match:
        if replay and replay.filters:
            return threshold_error(
                replay, replay.filters[0] if replay.stop is None else replay.stop
            )
        return FailureCause(FaultKind.THRESHOLD_ERROR, f"the status should be {row.status}")
    given, wanted = normalize(comparison.text), comparison.reference.normalized
    source = normalize(row.input_text)
    leftover = _leftover_step(given, wanted, replay) if replay else None
    if _respaced(given) == _respaced(wanted):
        return FailureCause(
            FaultKind.FORMATTING_DRIFT, "only spacing, line breaks, case or a fence differ"
        )
    if leftover:
        return leftover
    if _letters(given) == _letters(wanted) and not _within(given, wanted):
        return FailureCause(
            FaultKind.FORMATTING_DRIFT, "the words are right, but punctuation differs"
        )
    if (
        replay
        and replay.stop is not None
        and _between(wanted, given, replay.normalized(replay.steps))
    ):
        explanation = f"{replay.name(replay.stop)} rejects the text, yet later steps changed it"
        return FailureCause(FaultKind.CONTINUED_AFTER_DROP, explanation, replay.stop)
    if _within(given, wanted):
        return _TEXT_LOST
    return _cause_by_words(given, wanted, source)


def _leftover_step(given: str, wanted: str, replay: Replay) -> FailureCause | None:
    """The step, if the answer lies on the way from the result without it to the reference."""
    for index in replay.effective_mappers:
        without = replay.normalized([step for step in replay.executed if step != index])
        if _between(without, given, wanted):
            explanation = f"{replay.name(index)} was applied in some places and not in others"
            return FailureCause(FaultKind.UNDER_APPLICATION, explanation, index)
    return None


def _cause_by_words(given: str, wanted: str, source: str) -> FailureCause:
    have, want, had = (Counter(_TOKEN.findall(text)) for text in (given, wanted, source))
    extra, missing = have - want, want - have
    leftover = extra & (had - want)
    weights = {
        _REWRITTEN: 2 * _size(extra - leftover),
        _TEXT_LEFT: _size(leftover),
        _TEXT_LOST: _size(missing & had),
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
