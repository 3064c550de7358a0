"""Reads labelled rows for the semantic tracks."""

from __future__ import annotations

import json
import re
from contextlib import suppress
from itertools import pairwise
from typing import Any, NamedTuple

from pydantic import AliasChoices, BaseModel, Field, TypeAdapter, ValidationError

from metaopt.cdr.builder.documents import Document
from metaopt.errors import InputError
from metaopt.tasks import Row
from metaopt.tasks.rows import is_blank


class Span(NamedTuple):
    start: int
    end: int
    type: str


class _GivenSpan(BaseModel, coerce_numbers_to_str=True):
    type: str = Field(validation_alias=AliasChoices("type", "label"), min_length=1)
    text: str | None = Field(None, validation_alias=AliasChoices("text", "value"))
    start: int | None = None
    end: int | None = None


_SPANS = TypeAdapter(list[_GivenSpan])


class Labelled(NamedTuple):
    document: Document
    row: Row

    def cell(self, column: str) -> Any:
        if is_blank(value := self.row.values.get(column)):
            raise InputError(f"{self.row.where}: {column} is missing. Label the row, or remove it.")
        return value

    def value(self, column: str) -> Any:
        """A cell of a flat table may hold a number, a truth value or a list as text."""
        value = self.cell(column)
        if isinstance(value, str):
            value = value.strip()
            with suppress(ValueError):
                value = json.loads(value.lower() if value.lower() in ("true", "false") else value)
        return int(value) if isinstance(value, float) and value.is_integer() else value

    def spans(self) -> list[Span]:
        """List the spans in order. One given only as text stands for each place with that text."""
        try:
            given = _SPANS.validate_python(self.value("spans"))
        except ValidationError:
            raise InputError(
                f'{self.row.where}: spans should be a list such as [{{"text": "Ada", "type": '
                '"name"}], or with "start" and "end" in place of "text". Write [] for none.'
            ) from None
        spans = sorted({span for each in given for span in self._placed(each)})
        for one, other in pairwise(spans):
            if other.start < one.end:
                raise InputError(
                    f"{self.row.where}: two spans overlap at character {other.start}. "
                    'Give each its own "start" and "end".'
                )
        return spans

    def _placed(self, span: _GivenSpan) -> list[Span]:
        text, places = self.document.text, []
        if span.start is not None and span.end is not None:
            inside = 0 <= span.start < span.end <= len(text)
            if inside and span.text in (None, text[span.start : span.end]):
                places = [(span.start, span.end)]
        elif span.text:
            whole_word = rf"(?<![A-Za-z0-9]){re.escape(span.text)}(?![A-Za-z0-9])"
            places = [match.span() for match in re.finditer(whole_word, text)]
        if not places:
            raise InputError(
                f"{self.row.where}: the span {span.model_dump(exclude_none=True)!r:.120} is not in "
                "the text. Count offsets in characters from 0, with the end excluded."
            )
        return [Span(start, end, span.type) for start, end in places]
