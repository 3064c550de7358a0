"""The teachers' third phase: items with references, in every stratum."""

from __future__ import annotations

import json
import logging
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from random import Random
from typing import Any

from metaopt.coeval.blueprint import Blueprint
from metaopt.coeval.duplicates import NearDuplicates
from metaopt.concurrency import map_limited
from metaopt.errors import MetaoptError
from metaopt.fitness.judges.asking import (
    NoUsableReply,
    Question,
    Scoped,
    object_schema,
    says_something,
    text_schema,
)
from metaopt.records import Split, as_text
from metaopt.text import clip, objects_in, prompts_beside, scrub

prompt = prompts_beside(__file__)

log = logging.getLogger(__name__)

BATCH = 32  # written at once and then checked in order, so that a restart asks the same again
DRAFTS = 6  # for one item
SHOWN = 5  # earlier items that a teacher is told to differ from


@dataclass
class Slot:
    """A place for one item. It keeps its stratum however often its draft is replaced."""

    split: Split
    number: int
    targets: dict[str, str]
    nuances: dict[str, str] = field(default_factory=dict)
    teacher: str = ""
    input: str = ""
    reference: str = ""
    drafts: int = 0
    fault: str = ""  # of the last draft

    @property
    def id(self) -> str:
        return f"{self.split}-{self.number:04}"

    @property
    def stratum(self) -> str:
        return json.dumps(self.targets, ensure_ascii=False)


@dataclass
class ItemWriter:
    blueprint: Blueprint
    teachers: Sequence[str]
    models: Scoped
    workers: int
    seed: str
    duplicates: int = 0
    failures: int = 0
    _written: dict[tuple[Split, str], list[str]] = field(default_factory=lambda: defaultdict(list))

    async def write(self, counts: Mapping[Split, int], taken: Iterable[str] = ()) -> list[Slot]:
        """Each split is written on its own: no teacher is shown another split's items."""
        strata = iter(self.blueprint.cycle(sum(counts.values()), Random(self.seed)))
        seen, slots = NearDuplicates(taken), []
        for split, count in counts.items():
            waiting = [Slot(split, number, next(strata)) for number in range(1, count + 1)]
            slots += waiting
            while waiting:
                batch, rest = waiting[:BATCH], waiting[BATCH:]
                await map_limited(self._draft, batch, self.workers)
                waiting = [slot for slot in batch if not self._accept(slot, seen)] + rest
                log.info("Wrote %d of %d %s items.", count - len(waiting), count, split)
        return slots

    async def _draft(self, slot: Slot) -> None:
        scope = f"item:{self.seed}:{slot.id}:{slot.drafts}"
        rng = Random(scope)
        slot.nuances = {name: rng.choice(values) for name, values in self.blueprint.nuances.items()}
        # The lap is added so that no teacher keeps to the same strata.
        lap = (slot.number - 1) // self.blueprint.strata
        turn = (slot.number - 1) % self.blueprint.strata + lap + slot.drafts
        models, role = self.models(scope), self.teachers[turn % len(self.teachers)]
        slot.teacher, slot.drafts = models.config(role).name, slot.drafts + 1
        try:
            item = await self._question(slot, rng).ask(models, role)
            slot.input, slot.reference, slot.fault = *item, ""
        except NoUsableReply as error:
            slot.fault = f"could not be used: {error}"

    def _question(self, slot: Slot, rng: Random) -> Question[tuple[str, str]]:
        earlier = [*self._written[slot.split, slot.stratum][-SHOWN:], *filter(None, [slot.input])]
        listed = "\n".join(f"- {clip(' '.join(text.split()), 240)}" for text in earlier)
        text = prompt(
            "item",
            number=rng.randrange(10**6),  # so that a teacher at temperature 0 does not repeat
            description=self.blueprint.description,
            targets=_listed(slot.targets),
            nuances=_listed(slot.nuances),
            earlier=prompt("earlier", items=listed) if earlier else "",
        )
        schema = object_schema(prompt=text_schema(300), reference=text_schema(400))
        return Question([{"role": "user", "content": text}], _read_item, schema, tokens=400)

    def _accept(self, slot: Slot, seen: NearDuplicates) -> bool:
        if slot.fault:
            self.failures += 1
        elif seen.match(slot.input) is not None:
            self.duplicates += 1
            slot.fault = "nearly repeated another item"
        else:
            seen.add(slot.input)
            self._written[slot.split, slot.stratum].append(slot.input)
            return True
        if slot.drafts >= DRAFTS:
            raise MetaoptError(
                f"No item came of {DRAFTS} drafts for the stratum {slot.stratum}. The last, by"
                f" {slot.teacher}, {slot.fault}. Nothing was written, since the strata would"
                " be uneven. Ask for fewer items, change the attributes or the teachers, or try"
                " another --seed."
            )
        return False


def _listed(attributes: Mapping[str, str]) -> str:
    return "; ".join(f"{name}: {value}" for name, value in attributes.items()) or "any"


def _read_item(reply: str) -> tuple[str, str]:
    found: dict[str, Any] = next((o for o in objects_in(reply) if "prompt" in o), {})
    if not (says_something(found.get("prompt")) and says_something(found.get("reference"))):
        raise ValueError('there is no object with both a "prompt" and a "reference"')
    return scrub(as_text(found["prompt"]).strip()), scrub(as_text(found["reference"]).strip())
