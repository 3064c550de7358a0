"""How one answer compares with its row's reference."""

from __future__ import annotations

import json
import re
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from rapidfuzz.distance import Levenshtein

from metaopt.cdr.answers import ParsedAnswer, extract_json
from metaopt.cdr.rows import TaskRow
from metaopt.records import as_text

_BLANK_LINES = re.compile("\n\n\n+")
_SPACES = re.compile("  +")
_SPACE_BEFORE_MARK = re.compile(" (?=[,.;:!?])")
_NARROW_BAND = 31  # edits beyond the difference in length
_JSON_DEPTH = 200  # no reference is this deep, so nothing below can make an answer right


def tidy_lines(text: str) -> str:
    """The first four steps of the benchmark's normalisation."""
    lines = text.replace("\r\n", "\n").replace("\r", "\n").split("\n")
    return _BLANK_LINES.sub("\n\n", "\n".join([line.rstrip(" \t") for line in lines])).strip()


def normalize(text: str) -> str:
    return _SPACE_BEFORE_MARK.sub("", _SPACES.sub(" ", tidy_lines(text).replace("\t", " ")))


def distance(one: str, other: str, cutoff: int | None = None) -> int:
    """Levenshtein distance, or `cutoff + 1` for any beyond `cutoff`."""
    # The cost grows with the band searched, so try a narrow one, then guess a width from words.
    narrow = abs(len(one) - len(other)) + _NARROW_BAND
    if cutoff is not None and cutoff <= narrow:
        return Levenshtein.distance(one, other, score_cutoff=cutoff)
    if (found := Levenshtein.distance(one, other, score_cutoff=narrow)) <= narrow:
        return found
    share = Levenshtein.normalized_distance(one.split(), other.split())
    hint = max(int(share * max(len(one), len(other))), 2 * narrow)
    return Levenshtein.distance(one, other, score_cutoff=cutoff, score_hint=hint)


def _ink(text: str) -> int:
    """The number of characters that normalisation never removes."""
    trimmed = text.strip()
    return len(trimmed) - sum(map(trimmed.count, " \t\r\n"))


def canonical_json(value: Any, depth: int = 0) -> Any:
    if depth > _JSON_DEPTH:
        return None
    if isinstance(value, str):
        return value.strip().lower()
    if isinstance(value, dict):
        return {key: canonical_json(item, depth + 1) for key, item in value.items()}
    if isinstance(value, list):
        items = [canonical_json(item, depth + 1) for item in value]
        return sorted(items, key=lambda item: json.dumps(item, sort_keys=True, ensure_ascii=False))
    return value


class Reference:
    """The facts that all answers to one row share, worked out once."""

    def __init__(self, row: TaskRow) -> None:
        self.row = row
        self.text = row.reference_text
        self.has_text = (profile := row.profile) != "structured_json"
        self.has_json = profile != "text_refinement"

    @cached_property
    def normalized(self) -> str:
        return normalize(self.text)

    @cached_property
    def effort(self) -> int:
        return distance(self.row.input_text, self.text)

    @cached_property
    def json(self) -> Any:
        source = self.row.reference_json if self.has_text else self.text
        return canonical_json(extract_json(source))


@dataclass
class AnswerMetrics:
    """Figures are worked out when asked for, since distances are most of the cost of scoring."""

    reference: Reference
    answer: ParsedAnswer

    @cached_property
    def parsed(self) -> Any:
        return extract_json(self.answer.text)

    @cached_property
    def text(self) -> str:
        if not self.reference.has_json:
            return self.answer.text
        corrected = self.parsed.get("corrected_text") if isinstance(self.parsed, dict) else None
        return "" if corrected is None else as_text(corrected)

    @property
    def status_match(self) -> bool:
        return self.answer.status.strip().upper() == self.reference.row.status

    @cached_property
    def text_match(self) -> bool:
        if self.text == self.reference.text:
            return True
        may_match = _ink(self.text) == _ink(self.reference.text)  # far cheaper than normalising
        return may_match and normalize(self.text) == self.reference.normalized

    @property
    def json_match(self) -> bool:
        return self.parsed is not None and canonical_json(self.parsed) == self.reference.json

    @cached_property
    def success(self) -> bool:
        if self.reference.has_json and not self.json_match:
            return False
        return not self.reference.has_text or (self.status_match and self.text_match)

    @cached_property
    def gain(self) -> float | None:
        """RG: the share of the distance from input to reference that the answer covered."""
        if not self.reference.has_text:
            return None
        if self.text == self.reference.text:
            return 1.0
        if self.text == self.reference.row.input_text or not (effort := self.reference.effort):
            return 0.0
        return max(effort - distance(self.text, self.reference.text, effort), 0) / effort

    @cached_property
    def field_matches(self) -> dict[str, bool]:
        given, wanted = canonical_json(self.parsed), self.reference.json
        if not (isinstance(given, dict) and isinstance(wanted, dict)):
            return {}
        return {key: given.get(key) == wanted.get(key) for key in sorted(given | wanted)}

    @property
    def field_accuracy(self) -> float | None:
        matches = self.field_matches
        return sum(matches.values()) / len(matches) if matches else None

    @property
    def stop_margin(self) -> int | None:
        """How much nearer the answer is to the text at the DROP than to the full run's."""
        row = self.reference.row
        if not self._has_full_run or row.reference_text_full_run == row.reference_text:
            return None
        return distance(self.text, row.reference_text_full_run) - self._to_reference

    @cached_property
    def _to_reference(self) -> int:
        return distance(self.text, self.reference.text)

    @property
    def _has_full_run(self) -> bool:
        row = self.reference.row
        return (
            self.reference.has_text and row.status == "DROP" and bool(row.reference_text_full_run)
        )

    def diagnostics(self) -> dict[str, Any]:
        """Every figure that the official scorer records for a variant, under its names."""
        figures: dict[str, Any] = {}
        if self.reference.has_json:
            figures |= {
                "json_parse_success": self.parsed is not None,
                "json_exact_match": self.json_match,
                "field_matches": self.field_matches,
                "field_accuracy": self.field_accuracy,
            }
        if self.reference.has_text:
            figures |= self._distances() | self._text_matches()
        return figures | {"refinement_gain": self.gain}

    def _distances(self) -> dict[str, Any]:
        row, effort, left = self.reference.row, self.reference.effort, self._to_reference
        edits = distance(row.input_text, self.text)
        to_full_run = (
            distance(self.text, row.reference_text_full_run) if self._has_full_run else None
        )
        return {
            "edit_distance_input_to_reference": effort,
            "edit_distance_input_to_prediction": edits,
            "edit_distance_prediction_to_reference": left,
            "edit_distance_prediction_to_full_run_reference": to_full_run,
            "raw_refinement_gain": (effort - left) / max(effort, 1) if left else 1.0,
            "refinement_progress": self.gain,
            "edit_calibration": 1 - abs(edits - effort) / max(edits, effort, 1),
        }

    def _text_matches(self) -> dict[str, bool]:
        exact = self.text == self.reference.text
        tidy = tidy_lines(self.text) == tidy_lines(self.reference.text)
        return {
            "status_match": self.status_match,
            "text_exact_match": exact,
            "normalized_text_exact_match": tidy,
            "norm_text_exact_match": self.text_match,
            "recipe_success_strict": self.status_match and exact,
            "normalized_recipe_success": self.status_match and tidy,
            "norm_recipe_success": self.status_match and self.text_match,
        }
