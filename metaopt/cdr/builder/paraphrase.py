"""Has a model reword template requests, and keeps the wordings that pass every check."""

from __future__ import annotations

import logging
import re
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from statistics import fmean
from typing import Annotated, Any

from pydantic import BaseModel, Field, ValidationError

from metaopt.cdr.builder.requests import PROMPTS, styles
from metaopt.cdr.rows import digest
from metaopt.chat import Models
from metaopt.concurrency import map_limited
from metaopt.errors import RequestRejected
from metaopt.text import fill, json_object_in

log = logging.getLogger(__name__)

ROLES = WRITER, JUDGE = "writer", "judge"

_DRAFTS = 3
_LEAST_RATING = 3.5
_NUMBER = re.compile(r"\d+(?:\.\d+)?")
_STEP_NUMBER = re.compile(r"(?m)^(?:Rule )?\d+[.:] ")
_CODE_NAME = re.compile(r"\b\w+_(?:mapper|filter)\b|\b(?:min|max|rep)_(?:len|num|ratio)\b")

Rating = Annotated[float, Field(ge=1, le=5)]


class ParaphraseCheck(BaseModel, strict=True):
    equivalent: bool
    same_order: bool
    thresholds_stated: bool
    no_code_names: bool
    stands_alone: bool
    clarity: Rating
    naturalness: Rating
    completeness: Rating
    voice: Rating

    @property
    def accepted(self) -> bool:
        values = self.model_dump().values()
        ratings = [value for value in values if not isinstance(value, bool)]
        return all(values) and fmean(ratings) >= _LEAST_RATING


def distinct_requests(rows: Sequence[Mapping[str, Any]]) -> list[tuple[str, str]]:
    return list(dict.fromkeys(_key(variant) for row in rows for variant in row["prompt_variants"]))


async def reword(
    rows: Sequence[Mapping[str, Any]], models: Callable[[str], Models], workers: int
) -> list[dict[str, Any]]:
    """`models(scope)` serves one request. The models see requests, never documents."""
    requests = distinct_requests(rows)
    log.info(f"Rewording {len(requests):,} requests, at 2 to {2 * _DRAFTS} model calls each.")
    results = await map_limited(lambda r: _reword(*r, models(digest(*r))), requests, workers)
    drafts = {request: draft for request, draft in zip(requests, results, strict=True) if draft}
    log.info(
        f"{len(drafts):,} passed the checks; {len(requests) - len(drafts):,} stay as they were."
    )

    def reworded(variant: Mapping[str, str]) -> dict[str, str]:
        draft = drafts.get(_key(variant))
        return {**variant, **({"user_requirement": draft, "written_by": "model"} if draft else {})}

    return [{**row, "prompt_variants": [*map(reworded, row["prompt_variants"])]} for row in rows]


def _key(variant: Mapping[str, str]) -> tuple[str, str]:
    return variant["style_id"], variant["user_requirement"]


async def _reword(style_id: str, request: str, models: Models) -> str | None:
    async def ask(role: str, prompt: str, temperature: float, **values: object) -> str:
        content = fill(PROMPTS / prompt, voice=styles()[style_id].voice, request=request, **values)
        # A small model may never stop. A large one may reason at length, and refuse a temperature.
        limits = {"max_tokens": 200 + len(request) // 2, "temperature": temperature}
        fields = limits if models.config(role).local else {}
        reply = await models.chat(role, [{"role": "user", "content": content}], **fields)
        return "" if reply.cut_off else reply.text.strip()

    for attempt in range(1, _DRAFTS + 1):
        with suppress(RequestRejected, ValidationError):
            draft = await ask(WRITER, "draft.md", 0.8, attempt=attempt)
            if _passes_code_checks(draft, request):
                verdict = json_object_in(await ask(JUDGE, "judge.md", 0, draft=draft))
                if ParaphraseCheck.model_validate(verdict).accepted:
                    return draft
    return None


def _passes_code_checks(draft: str, request: str) -> bool:
    """Check, without a judge, that every number is still there and no name from code crept in."""
    numbers = set(_NUMBER.findall(_STEP_NUMBER.sub("", request)))
    stated = set(_NUMBER.findall(draft)) | set(_NUMBER.findall(draft.replace(",", "")))
    return bool(draft) and numbers <= stated and not _CODE_NAME.search(draft)
