"""The teachers' first two phases: the attributes that items vary in, and the rubric."""

from __future__ import annotations

import json
import logging
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from random import Random
from typing import Any, TypeVar

import tomlkit
from pydantic_core import to_jsonable_python

from metaopt.chat import Models
from metaopt.coeval.settings import Attributes, CoevalSettings
from metaopt.concurrency import gather
from metaopt.errors import UnusableReplies
from metaopt.fitness.judges.asking import (
    NoUsableReply,
    Question,
    Schema,
    Scoped,
    object_schema,
    says_something,
    text_schema,
)
from metaopt.fitness.judges.rubrics import Rubric, merged
from metaopt.tasks.rows import loose
from metaopt.text import objects_in, prompts_beside, scrub

prompt = prompts_beside(__file__)

T = TypeVar("T")
log = logging.getLogger(__name__)

MOST_ATTRIBUTES, MOST_VALUES, MOST_CRITERIA = 3, 4, 5  # from one teacher


@dataclass(frozen=True)
class TaskSpec:
    description: str
    targets: Attributes  # shape the right answer
    nuances: Attributes  # vary only the wording
    rubric: Rubric

    @property
    def strata(self) -> int:
        return math.prod(map(len, self.targets.values()))

    def cycle(self, count: int, rng: Random) -> list[dict[str, str]]:
        """`count` strata, so that any stretch of n holds each at least floor(n / strata) times."""
        order: dict[tuple[str, ...], None] = {}
        while len(order) < min(count, self.strata):  # the cross product may be too large to list
            order[tuple(rng.choice(values) for values in self.targets.values())] = None
        strata = [dict(zip(self.targets, values, strict=True)) for values in order]
        return [strata[position % len(strata)] for position in range(count)]

    def as_json(self) -> dict[str, Any]:
        parts: dict[str, Any] = to_jsonable_python(self)
        return parts

    def as_toml(self) -> str:
        """Format the attributes and the rubric for pasting into metaopt.toml."""
        parts = {name: self.as_json()[name] for name in ("targets", "nuances", "rubric")}
        return tomlkit.dumps({"fitness": parts}).rstrip()


async def propose_spec(settings: CoevalSettings, models: Scoped) -> TaskSpec:
    """Each part is as given, or the union of what is given and what the teachers propose."""

    async def proposals(
        part: str, read: Callable[[Any], T], entry: Schema, **known: str
    ) -> list[T]:
        given = getattr(settings, part)
        if given is not None and part not in settings.extend:
            return []
        seed = prompt("seed", seed=json.dumps(to_jsonable_python(given))) if given else ""
        text = prompt(part, description=settings.description, seed=seed, **known)
        return await _ask_teachers(settings.teachers, models(part), part, text, read, entry)

    values = {"type": "array", "items": text_schema(30), "minItems": 2, "maxItems": 3}
    attribute = object_schema(name=text_schema(30), values=values)
    criterion = object_schema(name=text_schema(30), description=text_schema(120))
    targets = _union(settings.targets or {}, *await proposals("targets", _attributes, attribute))
    taken = ", ".join(targets) or "none"
    nuances = await proposals("nuances", _attributes, attribute, targets=taken)
    fresh = [{k: v for k, v in n.items() if loose(k) not in map(loose, targets)} for n in nuances]
    rubric = merged(settings.rubric or {}, *await proposals("rubric", _criteria, criterion))
    return TaskSpec(settings.description, targets, _union(settings.nuances or {}, *fresh), rubric)


async def _ask_teachers(
    teachers: Sequence[str],
    models: Models,
    part: str,
    text: str,
    read: Callable[[Any], T],
    entry: Schema,
) -> list[T]:
    def entries(reply: str) -> T:
        found = next((o[part] for o in objects_in(scrub(reply)) if part in o), None)
        if not isinstance(found, list) or not (proposal := read(found)):
            raise ValueError(f'there is no list of "{part}" in the shape that was asked for')
        return proposal

    schema = object_schema(
        **{part: {"type": "array", "items": entry, "minItems": 2, "maxItems": 2}}
    )
    question = Question([{"role": "user", "content": text}], entries, schema, tokens=300)
    faults = []

    async def ask(teacher: str) -> list[T]:
        try:
            return [await question.ask(models, teacher)]
        except NoUsableReply as error:
            faults.append(f"{models.config(teacher).name} proposed no {part}: {error}.")
            return []

    proposed = [one for found in await gather(*map(ask, teachers)) for one in found]
    if not proposed:
        raise UnusableReplies(
            f"{faults[0]} Try again, use a stronger teacher, or give `{part}` under [fitness].",
            scopes=[part],
        )
    for fault in faults:
        log.warning(fault)
    return proposed


def _named(entries: list[Any], field: str, kind: type) -> dict[str, Any]:
    return {
        scrub(entry["name"].strip()): entry[field]
        for entry in entries
        if isinstance(entry, dict) and isinstance(entry.get(field), kind)
        if isinstance(entry.get("name"), str) and says_something(entry["name"])
    }


def _attributes(entries: list[Any]) -> Attributes:
    named = [
        (name, [scrub(str(value)).strip() for value in said[:MOST_VALUES]])
        for name, values in _named(entries, "values", list).items()
        if (said := list(filter(says_something, values)))
    ]
    return dict(named[:MOST_ATTRIBUTES])


def _criteria(entries: list[Any]) -> Rubric:
    named = _named(entries, "description", str).items()
    return dict(
        [(name, scrub(text)) for name, text in named if says_something(text)][:MOST_CRITERIA]
    )


def _union(*proposals: Attributes) -> Attributes:
    """Names and values that differ only in case or spacing are one."""
    names: dict[str, str] = {}
    values: dict[str, dict[str, str]] = {}
    for proposal in proposals:
        for name, offered in proposal.items():
            known = values.setdefault(names.setdefault(loose(name), name), {})
            for value in offered:
                known.setdefault(" ".join(value.casefold().split()), value)
    return {name: list(known.values()) for name, known in values.items()}
