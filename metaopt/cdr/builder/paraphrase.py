"""Has a model reword template requests, and keeps the wordings that pass every check."""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence
from contextlib import suppress
from statistics import fmean
from typing import Annotated, Any, NamedTuple

from pydantic import BaseModel, Field, ValidationError

from metaopt.cdr.builder.requests import prompt_file, styles
from metaopt.chat import Models
from metaopt.concurrency import map_limited
from metaopt.errors import RequestRejected
from metaopt.text import json_object_in

_DRAFTS = 3
_IN_FLIGHT = 16
_LEAST_RATING = 3.5
_NUMBER = re.compile(r"\d+(?:\.\d+)?")
_STEP_NUMBER = re.compile(r"(?m)^(?:Rule )?\d+[.:] ")
_CODE_NAME = re.compile(r"\b\w+_(?:mapper|filter)\b|\b(?:min|max|rep)_(?:len|num|ratio)\b")

Rating = Annotated[float, Field(ge=1, le=5)]


class Verdict(BaseModel, strict=True):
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


class Paraphrased(NamedTuple):
    rows: list[dict[str, Any]]
    accepted: int  # distinct requests
    kept_template: int


async def paraphrase(rows: Sequence[Mapping[str, Any]], models: Models) -> Paraphrased:
    """Each distinct request is reworded once. The models see requests, never documents."""
    requests = list(dict.fromkeys(_key(v) for row in rows for v in row["prompt_variants"]))
    results = await map_limited(lambda request: _reword(*request, models), requests, _IN_FLIGHT)
    drafts = dict(zip(requests, results, strict=True))

    def reworded(variant: Mapping[str, str]) -> dict[str, str]:
        draft = drafts[_key(variant)]
        return {**variant, **({"user_requirement": draft, "written_by": "model"} if draft else {})}

    accepted = sum(draft is not None for draft in drafts.values())
    changed = [{**r, "prompt_variants": [*map(reworded, r["prompt_variants"])]} for r in rows]
    return Paraphrased(changed, accepted, len(drafts) - accepted)


def _key(variant: Mapping[str, str]) -> tuple[str, str]:
    return variant["style_id"], variant["user_requirement"]


async def _reword(style_id: str, request: str, models: Models) -> str | None:
    async def ask(role: str, prompt: str, temperature: float, **values: object) -> str:
        content = prompt_file(prompt).format(
            voice=styles()[style_id].voice, request=request, **values
        )
        messages = [{"role": "user", "content": content}]
        reply = await models.chat(role, messages, temperature=temperature)
        return "" if reply.cut_off else reply.text.strip()

    for attempt in range(1, _DRAFTS + 1):
        with suppress(RequestRejected, ValidationError):
            draft = await ask("writer", "draft.md", 0.8, attempt=attempt)
            if _passes_code_checks(draft, request):
                verdict = json_object_in(await ask("judge", "judge.md", 0, draft=draft))
                if Verdict.model_validate(verdict).accepted:
                    return draft
    return None


def _passes_code_checks(draft: str, request: str) -> bool:
    """What needs no judge: every number is still there, and no name from code has crept in."""
    numbers = set(_NUMBER.findall(_STEP_NUMBER.sub("", request)))
    stated = set(_NUMBER.findall(draft)) | set(_NUMBER.findall(draft.replace(",", "")))
    return bool(draft) and numbers <= stated and not _CODE_NAME.search(draft)
