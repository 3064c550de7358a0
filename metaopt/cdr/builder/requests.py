"""Words a recipe as a request, from templates."""

from __future__ import annotations

import math
import tomllib
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any

from metaopt.cdr.executor import Step
from metaopt.cdr.operators import Mapper, find_operator
from metaopt.cdr.rows import digest
from metaopt.errors import InputError

PROMPTS = Path(__file__).parent.with_name("prompts")
SEMANTIC_STYLES = ("direct", "imperative_checklist", "application_context")


@dataclass(frozen=True, slots=True)
class Style:
    label: str
    voice: str
    template: str
    step: str = "{turn}{text}"
    joiner: str = " "

    def request(self, sentences: Sequence[str], note: str) -> str:
        several = len(sentences) > 1
        turns = ["First, ", *["Then "] * (len(sentences) - 2), "Last, "] if several else [""]
        steps = [
            self.step.format(n=n, turn=turn, Text=text, text=_lowered(text) if turn else text)
            for n, (turn, text) in enumerate(zip(turns, sentences, strict=True), 1)
        ]
        return self.template.format(steps=self.joiner.join([*steps, note] if note else steps))


@cache
def styles() -> dict[str, Style]:
    return {name: Style(**style) for name, style in wordings("styles").items()}


@cache
def wordings(name: str) -> dict[str, Any]:
    return tomllib.loads((PROMPTS / f"{name}.toml").read_text(encoding="utf-8"))


def choose_styles(count: int, *key: object) -> list[str]:
    core = [name for name in styles() if name != "direct"]
    return sorted(core, key=lambda name: digest(*key, name))[:count]


def prompt_variants(
    sentences: Sequence[str], style_ids: Iterable[str], note: str = ""
) -> list[dict[str, str]]:
    return [
        {
            "style_id": name,
            "style_label": styles()[name].label,
            "user_requirement": styles()[name].request(sentences, note),
        }
        for name in dict.fromkeys(style_ids)
    ]


def wording(name: str) -> str:
    """A mapper's step or a filter's statistic, in plain words."""
    operator = find_operator(name)
    built_in = wordings("operators")["mappers" if isinstance(operator, Mapper) else "filters"]
    if text := operator.wording or built_in.get(name):
        return str(text)
    raise InputError(f"{name} has no wording for requests. Give one where you register it.")


def spacing_note(sentences: Iterable[str]) -> str:
    """The scorer forgives a doubled space, but not one lost at the start of a line."""
    deletes = any("delete" in sentence.lower() for sentence in sentences)
    return str(wordings("operators")["sentences"]["spacing"]) if deletes else ""


def step_sentence(step: Step) -> str:
    name, params = step
    operator = find_operator(name)
    if isinstance(operator, Mapper):
        return wording(name)
    low, high = operator.bounds(params or {})
    sentences = wordings("operators")["sentences"]
    form = "at_least" if high == math.inf else "between" if low else "at_most"
    bounds = sentences[form].format(low=f"{low:.10g}", high=f"{high:.10g}")
    return str(sentences["filter"].format(statistic=wording(name), bounds=bounds))


def _lowered(sentence: str) -> str:
    """Lower the first letter for use in a sentence. A word such as "URLs" keeps its capitals."""
    return sentence[0].lower() + sentence[1:] if sentence[1:2].islower() else sentence
