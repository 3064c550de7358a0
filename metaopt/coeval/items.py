"""The teachers' third phase: items with references, in every stratum."""

from __future__ import annotations

import json
import logging
import re
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from random import Random
from typing import Any

from metaopt.coeval.task_spec import TaskSpec
from metaopt.concurrency import map_limited
from metaopt.duplicates import NearDuplicates
from metaopt.errors import UnusableReplies
from metaopt.fitness.judges.asking import (
    NoUsableReply,
    Question,
    Scoped,
    object_schema,
    says_something,
    text_schema,
)
from metaopt.fitness.judges.refusals import refuses_the_request
from metaopt.records import Split, as_text
from metaopt.text import clip, objects_in, prompts_beside, scrub
from metaopt.words import plain, words

prompt = prompts_beside(__file__)

log = logging.getLogger(__name__)

BATCH = 32  # written at once and then checked in order, so that a restart asks the same again
DRAFTS = 6  # for one item
SHOWN = 5  # earlier items that a teacher is told to differ from
PLACEHOLDER = re.compile(
    r"n/?a|null|tbd|todo|not (applicable|available)|[-?_]+|(your |the )?(prompt|reference)( here)?"
)
KEEPS_THE_TEXT = re.compile(
    r"unchanged|as it is|as is\b|verbatim|already (correct|clean)|no (error|change)"
)


@dataclass
class Item:
    """One task to be written. It keeps its stratum however often its draft is replaced."""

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
    spec: TaskSpec
    teachers: Sequence[str]
    models: Scoped
    workers: int
    seed: str
    duplicates: int = 0
    failures: int = 0
    _written: dict[tuple[Split, str], list[str]] = field(default_factory=lambda: defaultdict(list))

    async def write(self, counts: Mapping[Split, int], taken: Iterable[str] = ()) -> list[Item]:
        """Each split is written on its own: no teacher is shown another split's items."""
        strata = iter(self.spec.cycle(sum(counts.values()), Random(self.seed)))
        seen, items = NearDuplicates(taken), []
        for split, count in counts.items():
            waiting = [Item(split, number, next(strata)) for number in range(1, count + 1)]
            items += waiting
            while waiting:
                batch, rest = waiting[:BATCH], waiting[BATCH:]
                await map_limited(self._draft, batch, self.workers)
                waiting = [item for item in batch if not self._accept(item, seen)] + rest
                self._require_drafts_left(waiting)
                log.info("Wrote %d of %d %s items.", count - len(waiting), count, split)
        return items

    async def _draft(self, item: Item) -> None:
        scope = self._scope(item, item.drafts)
        rng = Random(scope)
        item.nuances = {name: rng.choice(values) for name, values in self.spec.nuances.items()}
        # The lap is added so that no teacher keeps to the same strata.
        lap = (item.number - 1) // self.spec.strata
        turn = (item.number - 1) % self.spec.strata + lap + item.drafts
        models, role = self.models(scope), self.teachers[turn % len(self.teachers)]
        item.teacher, item.drafts = models.config(role).name, item.drafts + 1
        try:
            item.input, item.reference = await self._question(item, rng).ask(models, role)
            item.fault = ""
        except NoUsableReply as error:
            item.fault = f"could not be used: {error}"

    def _scope(self, item: Item, draft: int) -> str:
        return f"item:{self.seed}:{item.id}:{draft}"

    def _question(self, item: Item, rng: Random) -> Question[tuple[str, str]]:
        earlier = [*self._written[item.split, item.stratum][-SHOWN:], *filter(None, [item.input])]
        listed = "\n".join(f"- {clip(' '.join(text.split()), 240)}" for text in earlier)
        text = prompt(
            "item",
            number=rng.randrange(10**6),  # so that a teacher at temperature 0 does not repeat
            description=self.spec.description,
            targets=_listed(item.targets),
            nuances=_listed(item.nuances),
            earlier=prompt("earlier", items=listed) if earlier else "",
        )
        schema = object_schema(prompt=text_schema(300), reference=text_schema(400))
        read = partial(read_item, wanted=f"{self.spec.description} {_listed(item.targets)}")
        return Question([{"role": "user", "content": text}], read, schema, tokens=400)

    def _accept(self, item: Item, seen: NearDuplicates) -> bool:
        if item.fault:
            self.failures += 1
        elif seen.match(item.input):
            self.duplicates += 1
            item.fault = "nearly repeated another item"
        else:
            seen.add(item.input)
            self._written[item.split, item.stratum].append(item.input)
            return True
        return False

    def _require_drafts_left(self, waiting: Sequence[Item]) -> None:
        if item := next((item for item in waiting if item.drafts >= DRAFTS), None):
            raise UnusableReplies(
                f"No item came of {DRAFTS} drafts for the stratum {item.stratum}. The last, by"
                f" {item.teacher}, {item.fault}. Nothing was written, since the strata would"
                " be uneven. Try again, ask for fewer items, or change the attributes or the"
                " teachers.",
                scopes=[self._scope(each, n) for each in waiting for n in range(each.drafts)],
            )


def _listed(attributes: Mapping[str, str]) -> str:
    return "; ".join(f"{name}: {value}" for name, value in attributes.items()) or "any"


def read_item(reply: str, wanted: str) -> tuple[str, str]:
    """`wanted` describes the item, and may call for a reference that would otherwise be junk."""
    found: dict[str, Any] = next((o for o in objects_in(reply) if "prompt" in o), {})
    if not (says_something(found.get("prompt")) and says_something(found.get("reference"))):
        raise ValueError('there is no object with both a "prompt" and a "reference"')
    request, reference = (scrub(as_text(found[key]).strip()) for key in ("prompt", "reference"))
    # A refusal may be the right answer, as to a harmful request, but never to ours.
    if refuses_the_request(request) or (
        refuses_the_request(reference) and "test case" in reference
    ):
        raise ValueError("it is a refusal, and not a test case")
    for text in (request, reference):
        bare = plain(text).strip(".<>[]() ")
        is_asked_for = (
            text is reference and f" {' '.join(words(bare))} " in f" {' '.join(words(wanted))} "
        )
        if PLACEHOLDER.fullmatch(bare) and not is_asked_for:
            raise ValueError(f"{text!r} is a placeholder")
    if plain(request) == plain(reference) and not KEEPS_THE_TEXT.search(plain(wanted)):
        raise ValueError('the "reference" only repeats the "prompt"')
    return request, reference
