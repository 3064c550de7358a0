"""Chooses among the core tracks' units, and writes them as rows."""

from __future__ import annotations

import logging
import random
from collections.abc import Iterable, Iterator, Mapping
from itertools import islice
from typing import Any

from metaopt.cdr.builder import tracks
from metaopt.cdr.builder.balance import balanced
from metaopt.cdr.builder.documents import Document
from metaopt.cdr.builder.mining import mine_recipes, survey
from metaopt.cdr.builder.output import official_row
from metaopt.cdr.builder.plan import Plan
from metaopt.cdr.builder.requests import choose_styles, prompt_variants, spacing_note, step_sentence
from metaopt.cdr.builder.tracks import Family, RecipeRun, Unit, in_turn
from metaopt.cdr.operators import OPERATORS, Mapper
from metaopt.cdr.rows import CORE_TRACKS, digest
from metaopt.errors import InputError

log = logging.getLogger(__name__)

_UNITS_A_FAMILY = 30
_GROUP_RULES = {"order_m": "canonical_and_swapped_outputs_correct", "order_f": "all_slots_correct"}
_RECIPE_TYPES = {
    "front": "filter-then-clean",
    "middle": "clean-filter-clean",
    "end": "clean-then-filter",
}
_NEEDS = {
    "atomic_m": "a document that a mapper changes",
    "atomic_f": "documents on both sides of a filter's threshold",
    "agnostic_m": "{support} documents that the same {length} mappers change",
    "order_m": "a recipe whose result changes when two steps are swapped",
    "order_f": "{support} documents of one recipe that a filter keeps or drops by where it stands",
}


def build_tasks(documents: Iterable[Document], plan: Plan | None = None) -> list[dict[str, Any]]:
    """Rows of the core tracks. The same documents and plan give the same rows."""
    plan = plan or Plan()
    samples = survey(documents, plan)
    recipes = mine_recipes(samples, plan)
    families: dict[str, Iterable[Family]] = {
        "atomic_m": tracks.atomic_m(samples),
        "atomic_f": tracks.atomic_f(samples, plan) if samples else [],
        "agnostic_m": tracks.agnostic_m(recipes),
        "order_m": tracks.order_m(recipes),
        "order_f": tracks.order_f(recipes, plan),
    }
    cap = None if plan.tasks else _UNITS_A_FAMILY
    offered = {
        track: in_turn(islice(family, cap) for family in _shuffled(families[track], plan.seed))
        for track in CORE_TRACKS
        if track in plan.tracks
    }
    if "order_f" in offered:
        offered["order_f"] = balanced(offered["order_f"])
    chosen, lacking = _share_out(offered, plan.tasks)
    _report_gaps(lacking, any(chosen.values()), plan)
    rows = [row for track in chosen for unit in chosen[track] for row in _rows(track, unit, plan)]
    if plan.tasks and len(rows) < plan.tasks - 2:  # whole order groups may leave a row or two
        log.warning(f"The documents give {len(rows):,} of the {plan.tasks:,} tasks asked for.")
    return rows


def _shuffled(families: Iterable[Family], seed: int) -> list[Family]:
    listed = list(families)
    return random.Random(seed).sample(listed, len(listed))


def _share_out(
    offered: Mapping[Any, Iterator[Unit]], limit: int | None
) -> tuple[dict[str, list[Unit]], list[str]]:
    """Units by track, with rows shared as evenly as they allow, and the tracks that have none."""
    chosen: dict[str, list[Unit]] = {track: [] for track in offered}
    sizes = dict.fromkeys(offered, 0)
    lacking, total = [], 0
    while sizes:
        track = min(sizes, key=sizes.__getitem__)
        unit = next(offered[track], None)
        if unit is None and not chosen[track]:
            lacking.append(track)
        if unit is None or (limit and total + len(unit.slots) > limit):
            del sizes[track]
            continue
        chosen[track].append(unit)
        sizes[track] += len(unit.slots)
        total += len(unit.slots)
    return chosen, lacking


def _report_gaps(lacking: list[str], any_built: bool, plan: Plan) -> None:
    gaps = [
        f"No {track} tasks: that track needs "
        f"{_NEEDS[track].format(support=plan.min_support, length=plan.min_length)}."
        for track in lacking
    ]
    if not any_built:
        fix = "Add documents, lower --min-support, or allow other operators or more tasks."
        raise InputError("\n".join([*gaps, f"Nothing was built. {fix}"]))
    for gap in gaps:
        log.warning(gap)


def _rows(track: str, unit: Unit, plan: Plan) -> Iterator[dict[str, Any]]:
    document = unit.sample.document
    style_ids = plan.style_ids or choose_styles(
        plan.styles, plan.seed, track, unit.slots[0].steps, document.text
    )
    for slot in unit.slots:
        sentences = [step_sentence(step) for step in slot.steps]
        yield official_row(
            document,
            [name for name, _ in slot.steps],
            sentences,
            prompt_variants(sentences, style_ids, spacing_note(sentences)),
            benchmark_track=track,
            source_track=track,
            benchmark_split="single",
            track_family="core_rule",
            domain=unit.sample.domain,
            reference_status=slot.status,
            reference_text=slot.text,
            filter_params_by_name={name: params for name, params in slot.steps if params},
            prompt_sampling_seed=plan.seed,
            **_track_fields(track, unit, slot),
        )


def _track_fields(track: str, unit: Unit, slot: RecipeRun) -> dict[str, Any]:
    if not unit.recipe:
        name = slot.steps[0][0]
        kind = "mapper" if isinstance(OPERATORS[name], Mapper) else "filter"
        return {"operator": name, "operator_kind": kind}
    fields = {
        "recipe_id": unit.recipe.id,
        "recipe_type": _RECIPE_TYPES.get(slot.name, "clean-only"),
    }
    text = unit.sample.document.text
    if track in _GROUP_RULES:
        fields |= {
            "order_family_id": unit.family_id,
            "order_slot": slot.name,
            "order_group_instance_id": digest(unit.family_id, text),
            "group_success_rule": _GROUP_RULES[track],
        }
    if track == "order_f":
        fields["reference_text_full_run"] = unit.slots[-1].text  # its filter comes last
    return fields
