"""Finds the recipes that a set of documents calls for."""

from __future__ import annotations

import logging
import math
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import combinations

from metaopt.cdr.builder.documents import Document
from metaopt.cdr.builder.plan import Plan
from metaopt.cdr.operators import OPERATORS
from metaopt.cdr.operators.patterns import TooCostly
from metaopt.cdr.rows import digest

log = logging.getLogger(__name__)

_MOST_SAMPLES = 10_000
_LONGEST_ANCHOR = 5
_ANCHOR_SHARE = 0.02
_RECIPES_A_FAMILY = 8

Signature = tuple[str, ...]  # mappers, in their domain's order


@dataclass(frozen=True, slots=True)
class Sample:
    document: Document
    domain: str
    active: frozenset[str]  # the mappers, of any chosen domain, that change it


@dataclass(frozen=True, slots=True)
class Recipe:
    domain: str
    mappers: Signature
    samples: list[Sample]

    @property
    def id(self) -> str:
        return f"{self.domain}-{digest(*self.mappers)[:8]}"


def survey(documents: Iterable[Document], plan: Plan) -> list[Sample]:
    """Each distinct text with the domain that has most mappers active on it, in seeded order."""
    domains = plan.mappers_by_domain()
    mappers = {name for names in domains.values() for name in names}
    distinct: dict[str, Document] = {}
    for document in documents:
        distinct.setdefault(document.text, document)
    if len(distinct) > (most := max(_MOST_SAMPLES, plan.tasks or 0)):
        log.warning(f"Using a sample of {most:,} of the {len(distinct):,} texts.")
    samples = []
    for text in sorted(distinct, key=lambda text: digest(plan.seed, text))[:most]:
        try:
            active = frozenset(name for name in mappers if OPERATORS[name].function(text) != text)
        except TooCostly:
            continue
        domain = max(domains, key=lambda domain: len(active.intersection(domains[domain])))
        samples.append(Sample(distinct[text], domain, active))
    return samples


def mine_recipes(samples: Sequence[Sample], plan: Plan) -> list[Recipe]:
    recipes = []
    for domain, order in plan.mappers_by_domain().items():
        members = [
            (signature, sample)
            for sample in samples
            if sample.domain == domain
            and len(signature := tuple(filter(sample.active.__contains__, order))) >= 2
        ]
        recipe_of = _recipes(Counter(signature for signature, _ in members), plan)
        served = defaultdict(list)
        for signature, sample in members:
            if signature in recipe_of:
                served[recipe_of[signature]].append(sample)
        recipes += [Recipe(domain, mappers, served[mappers]) for mappers in sorted(served)]
    return recipes


def _recipes(counts: Counter[Signature], plan: Plan) -> dict[Signature, Signature]:
    """The recipe for each signature: itself if common enough, else its family's anchor."""
    anchors = _anchors(counts, plan)
    families = defaultdict(list)
    for signature in sorted(counts, key=lambda signature: (-counts[signature], signature)):
        fits = {anchor: _fit(signature, anchor, support) for anchor, support in anchors.items()}
        if fits and fits[best := max(fits, key=fits.__getitem__)][1]:
            families[best].append(signature)
    lengths = range(plan.min_length, (plan.max_length or max(map(len, counts), default=0)) + 1)
    recipes: dict[Signature, Signature] = {}
    for anchor, signatures in families.items():
        common = [s for s in signatures if counts[s] >= plan.min_support and len(s) in lengths]
        recipes |= {s: anchor for s in signatures if set(anchor) <= set(s)}
        recipes |= {s: s for s in common[:_RECIPES_A_FAMILY]}
    return recipes


def _anchors(counts: Counter[Signature], plan: Plan) -> dict[Signature, int]:
    """The best supported sets of mappers that each cover new documents, with their support."""
    longest = min(plan.max_length or _LONGEST_ANCHOR, _LONGEST_ANCHOR)
    support: Counter[Signature] = Counter()
    for signature, count in counts.items():
        for size in range(plan.min_length, max(longest, plan.min_length) + 1):
            support.update(dict.fromkeys(combinations(signature, size), count))
    needed = max(plan.min_support, math.ceil(_ANCHOR_SHARE * counts.total()))
    anchors: dict[Signature, int] = {}
    uncovered = set(counts)
    for subset in sorted(support, key=lambda subset: (-support[subset], -len(subset), subset)):
        if support[subset] < needed or len(anchors) == plan.families:
            break
        if covered := {signature for signature in uncovered if set(subset) <= set(signature)}:
            anchors[subset] = support[subset]
            uncovered -= covered
    return anchors


def _fit(signature: Signature, anchor: Signature, support: int) -> tuple[bool, float, int, int]:
    shared = len(set(anchor).intersection(signature))
    return shared == len(anchor), shared / len(anchor), len(anchor), support
