"""What an agent's reply says, read by the benchmark's lenient rules."""

from __future__ import annotations

import json
import re
from collections.abc import Iterator
from typing import Any, NamedTuple

from metaopt.cdr.rows import TaskRow

_STATUS = re.compile(r"<status>\s*+(KEEP|DROP)\s*+</status>", re.IGNORECASE)
_JSON_TAGS = ("clean_text", "output", "result", "answer")
_JSON_START = re.compile(r"[{\[]")


class ParsedAnswer(NamedTuple):
    status: str
    text: str


def parse_answer(response: str, output_format: str = "tagged_text") -> ParsedAnswer:
    """A malformed reply is still an answer: KEEP, with the whole reply as its text."""
    if output_format == "json":
        return ParsedAnswer("KEEP", response.strip())
    text = tag_content(response, "clean_text")
    return ParsedAnswer(
        stated_status(response) or "KEEP", response.strip() if text is None else text
    )


def stated_status(response: str) -> str | None:
    return match[1].upper() if (match := _STATUS.search(response)) else None


def tag_content(response: str, tag: str) -> str | None:
    if opening := re.search(f"<{tag}>", response, re.IGNORECASE):
        closing = re.compile(f"</{tag}>", re.IGNORECASE).search(response, opening.end())
        return response[opening.end() : closing.start()] if closing else None
    return None


def format_answer(status: str, text: str) -> str:
    return f"<status>{status}</status><clean_text>{text}</clean_text>"


def ideal_response(row: TaskRow) -> str:
    text = row.reference_json if row.profile == "mixed_structured_text" else row.reference_text
    return text if row.output_format == "json" else format_answer(row.status, text)


def extract_json(text: str) -> Any:
    """The JSON value in a reply, or None if it holds none."""
    for candidate, whole in _json_candidates(text.strip()):
        try:
            return json.loads(candidate) if whole else json.JSONDecoder().raw_decode(candidate)[0]
        except (ValueError, RecursionError):
            continue
    return None


def _json_candidates(text: str) -> Iterator[tuple[str, bool]]:
    yield text, True
    for tag in _JSON_TAGS:
        if (content := tag_content(text, tag)) is not None:
            yield content.strip(), True
    if start := _JSON_START.search(text):
        yield text[start.start() :], False
