"""Rows in the official schema."""

from __future__ import annotations

from bisect import bisect_left
from collections.abc import Mapping, Sequence
from typing import Any

from metaopt.cdr.builder.documents import Document
from metaopt.cdr.rows import digest

_FIELDS = """instance_id benchmark_track benchmark_split track_family source_track base_sample_id
    domain source_record_id source_benchmark input_text input_length_chars input_length_bucket
    operator operator_kind operator_sequence semantic_operator recipe_id recipe_prompt_key
    recipe_type recipe_length order_family_id order_slot order_group_instance_id group_success_rule
    reference_status reference_text reference_json reference_text_full_run output_format
    scoring_profile reports_refinement_gain prompt_variants prompt_variant_count
    selected_prompt_variant_indices prompt_candidate_pool_count prompt_sampling_policy
    prompt_sampling_seed difficulty_score difficulty_label pii_meta hallu_meta rubric_meta
    safety_meta filter_params_by_name"""
_BUCKETS, _BUCKET_LIMITS = ("short", "medium", "long"), (4000, 8000)


def official_row(
    document: Document,
    operators: Sequence[str],
    sentences: Sequence[str],
    variants: Sequence[Mapping[str, str]],
    **fields: Any,
) -> dict[str, Any]:
    """A row of tagged text unless `fields` say otherwise. Fields that do not apply are null."""
    length, key = len(document.text), digest(*sentences)
    identity = (fields["source_track"], fields.get("order_family_id"), key, document.text)
    row: dict[str, Any] = dict.fromkeys(_FIELDS.split()) | {
        "instance_id": digest(*identity),
        "base_sample_id": digest(document.text),
        "source_record_id": document.id,
        "input_text": document.text,
        "input_length_chars": length,
        "input_length_bucket": _BUCKETS[bisect_left(_BUCKET_LIMITS, length)],
        "operator_sequence": list(operators),
        "recipe_prompt_key": key,
        "recipe_length": len(operators),
        "reference_status": "KEEP",
        "output_format": "tagged_text",
        "scoring_profile": "text_refinement",
        "reports_refinement_gain": True,
        "prompt_variants": list(variants),
        "prompt_variant_count": len(variants),
        "filter_params_by_name": {},
    }
    places = {"split": document.split, "group": document.group}
    return row | fields | {name: value for name, value in places.items() if value}
