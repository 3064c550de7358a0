"""The official schema of task rows and prediction rows, and how they are read."""

from __future__ import annotations

import hashlib
import json
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Annotated, Any, Literal, Self, TypeVar, get_args

from pydantic import BaseModel, BeforeValidator, ValidationError, model_validator

from metaopt.cdr.executor import Step
from metaopt.errors import InputError
from metaopt.records import as_text
from metaopt.tasks import Row, iter_rows
from metaopt.tasks.rows import is_blank

CoreTrack = Literal["atomic_m", "atomic_f", "agnostic_m", "order_m", "order_f"]
CORE_TRACKS: tuple[CoreTrack, ...] = get_args(CoreTrack)
Profile = Literal["text_refinement", "structured_json", "mixed_structured_text"]

_SLOT_ALIASES = {"front": "pre", "middle": "mid", "end": "post"}
_TEXT_FIELDS = ("input_text", "reference_text")

T = TypeVar("T")
Text = Annotated[str, BeforeValidator(as_text)]
# Tables with flat columns hold lists and objects as JSON text.
Nested = Annotated[T, BeforeValidator(lambda v: json.loads(v) if isinstance(v, str) else v)]


def digest(*parts: object) -> str:
    """The benchmark's stable id of a sequence of values."""
    joined = "||".join(map(str, parts)).encode(errors="surrogatepass")
    return hashlib.sha1(joined, usedforsecurity=False).hexdigest()[:16]


def slot_name(slot: str) -> str:
    return _SLOT_ALIASES.get(slot, slot)


class Variant(BaseModel, frozen=True):
    user_requirement: str
    style_id: str | None = None
    style_label: str | None = None


class TaskRow(BaseModel, frozen=True, coerce_numbers_to_str=True):
    """The fields that metaopt reads. A blank one counts as absent."""

    instance_id: str
    input_text: str
    reference_text: Text
    reference_status: str = "KEEP"
    reference_json: Text = ""
    reference_text_full_run: str = ""
    output_format: str = "tagged_text"
    scoring_profile: Profile | None = None
    benchmark_track: str = ""
    source_track: str = ""
    benchmark_split: str = ""
    track_family: str = ""
    domain: str = ""
    base_sample_id: str = ""
    source_record_id: str = ""
    operator: str = ""
    operator_sequence: Nested[list[str]] = []
    filter_params_by_name: Nested[dict[str, dict[str, Any] | None]] = {}
    recipe_length: int = 0
    recipe_id: str = ""
    recipe_prompt_key: str = ""
    workflow_prompt_key: str = ""
    order_group_instance_id: str = ""
    order_slot: str = ""
    required_slots_for_group_success: Nested[list[str]] = []

    @model_validator(mode="before")
    @classmethod
    def _without_blanks(cls, values: Mapping[str, Any]) -> dict[str, Any]:
        return {
            key: "" if value is None else value
            for key, value in values.items()
            if key in _TEXT_FIELDS or not is_blank(value)
        }

    @classmethod
    def parse(cls, row: Row) -> Self:
        try:
            return cls.model_validate(row.values)
        except ValidationError as error:
            fault = error.errors()[0]
            place = ".".join(map(str, fault["loc"]))
            cause = fault["msg"].removeprefix("Value error, ")
            raise InputError(
                f"{row.where}: {place}{': ' if place else ''}{cause}. "
                "Give rows in the CDR-Bench schema; `metaopt cdr build` writes such tasks."
            ) from None

    @classmethod
    def read(cls, path: Path) -> Iterator[Self]:
        return map(cls.parse, iter_rows(path, columns=list(cls.model_fields)))

    @property
    def track(self) -> str:
        return self.benchmark_track or self.source_track

    @property
    def status(self) -> str:
        return self.reference_status.strip().upper()

    @property
    def profile(self) -> Profile:
        if self.scoring_profile:
            return self.scoring_profile
        try:
            structured = isinstance(json.loads(self.reference_text.strip()), dict | list)
        except (ValueError, RecursionError):
            structured = False
        return "structured_json" if structured else "text_refinement"

    @property
    def recipe(self) -> list[Step]:
        return [(name, self.filter_params_by_name.get(name)) for name in self.operator_sequence]

    def sample(self, indices: Sequence[int], k: int, seed: int) -> list[int]:
        """The positions in `indices` of the `k` variants that count. Zero takes them all."""
        recipe_key = self.recipe_prompt_key or self.workflow_prompt_key or self.recipe_id
        positions = range(len(indices))
        if not 0 < k < len(indices):
            return list(positions)
        prefix = ("prompt-variant-sample", seed, recipe_key, self.instance_id)
        return sorted(sorted(positions, key=lambda at: digest(*prefix, indices[at]))[:k])


class PromptedRow(TaskRow, frozen=True):
    """A task that can be put to an agent. `split` and `group` are metaopt's own columns."""

    prompt_variants: Nested[list[Variant]] = []
    user_requirement: str = ""
    split: str = ""
    group: str = ""

    @model_validator(mode="after")
    def _has_a_request(self) -> Self:
        if not self.variants:
            raise ValueError("the row has neither `prompt_variants` nor `user_requirement`")
        return self

    @property
    def variants(self) -> list[Variant]:
        fallback = [Variant(user_requirement=self.user_requirement)]
        return self.prompt_variants or (fallback if self.user_requirement else [])
