"""Scores a file of predictions, as the official scorer does."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from itertools import chain
from pathlib import Path
from typing import Any, Self

from pydantic import BaseModel, model_validator

from metaopt.cdr.answers import ParsedAnswer
from metaopt.cdr.instances import Instance, VariantResult, order_groups
from metaopt.cdr.metrics import AnswerMetrics, Reference
from metaopt.cdr.rows import Nested, TaskRow
from metaopt.cdr.summary import summarize
from metaopt.errors import InputError
from metaopt.records import as_text

_TEXT_KEYS = ("predicted_clean_text", "clean_text", "text", "output")
_ANSWER_KEYS = {
    *_TEXT_KEYS,
    "parsed_response",
    "raw_response",
    "predicted_status",
    "prediction_error",
    "valid_prediction",
}


class Prediction(BaseModel, frozen=True, extra="allow"):
    prompt_variant_index: int | None = None
    prompt_style_id: Any = None
    predicted_status: Any = None
    prediction_error: Any = None
    valid_prediction: bool | None = None

    @property
    def valid(self) -> bool:
        """Only a failed request is invalid. A malformed answer is a wrong one."""
        return self.valid_prediction is not False and not self.prediction_error

    @property
    def answer(self) -> ParsedAnswer:
        fields = self.model_extra or {}
        texts = [fields.get(key) for key in _TEXT_KEYS]
        if isinstance(parsed := fields.get("parsed_response"), dict):
            texts += [*map(parsed.get, _TEXT_KEYS), parsed]
        text = next((text for text in [*texts, fields.get("raw_response")] if text is not None), "")
        return ParsedAnswer(str(self.predicted_status or "KEEP"), as_text(text))


class PredictionRow(TaskRow, frozen=True):
    request_model: str | None = None
    prompt_mode: str | None = None
    variant_predictions: Nested[list[Prediction]]

    @model_validator(mode="before")
    @classmethod
    def _one_variant_in_the_row(cls, values: Mapping[str, Any]) -> Mapping[str, Any]:
        listed = values.get("variant_predictions")
        if not listed and _ANSWER_KEYS & values.keys():
            own = {key: v for key, v in values.items() if v != "" or key in _TEXT_KEYS}
            return {**values, "variant_predictions": [own]}
        if listed is None:
            raise ValueError("no answer: add `variant_predictions`, or `predicted_clean_text`")
        return values


@dataclass(frozen=True, slots=True)
class Scores:
    summary: dict[str, Any]
    instances: list[Instance]
    variants: list[dict[str, Any]]  # only when diagnostics were asked for

    @classmethod
    def of_files(cls, *paths: Path, k: int = 3, seed: int = 0, diagnostics: bool = False) -> Self:
        instances, variants, model, mode = [], [], None, None
        for row in chain.from_iterable(map(PredictionRow.read, paths)):
            model, mode = model or row.request_model, mode or row.prompt_mode
            reference = Reference(row)
            outcomes = []
            for position, prediction in enumerate(row.variant_predictions):
                index = prediction.prompt_variant_index
                comparison = (
                    AnswerMetrics(reference, prediction.answer) if prediction.valid else None
                )
                outcomes.append(VariantResult.of(position if index is None else index, comparison))
                if diagnostics:
                    variants.append(_variant_record(row, prediction, outcomes[-1], comparison))
            instances.append(Instance.of(row, outcomes, k, seed))
        if not instances:
            raise InputError(f"{paths[0]}: holds no predictions. Write one row for each task.")
        summary = {**summarize(instances, k, seed), "model": model, "prompt_mode": mode}
        return cls(summary, instances, variants)

    def detailed(self) -> dict[str, Any]:
        return self.summary | {
            "order_groups": order_groups(self.instances),
            "instances": [instance._asdict() for instance in self.instances],
            "variants": self.variants,
        }


def _variant_record(
    row: TaskRow, prediction: Prediction, outcome: VariantResult, comparison: AnswerMetrics | None
) -> dict[str, Any]:
    return {
        "instance_id": row.instance_id,
        "prompt_variant_index": outcome.variant,
        "prompt_style_id": prediction.prompt_style_id,
        "prediction_error": prediction.prediction_error,
        "valid_prediction": prediction.valid,
        "scorable_prediction": prediction.valid,
        **(comparison.diagnostics() if comparison else {}),
        "recipe_success": bool(outcome.success),
        "primary_score": float(bool(outcome.success)),
    }
