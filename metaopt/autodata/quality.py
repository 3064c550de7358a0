"""The quality filter, which belongs to the fitness: patterns first, then a model's reading."""

from __future__ import annotations

import re
from collections.abc import Mapping
from itertools import chain, islice

from metaopt.autodata.answers import tidy
from metaopt.autodata.example import Example, Reason, Rejected
from metaopt.autodata.grounding import closest_passages, shares_nothing
from metaopt.autodata.settings import AutodataSettings
from metaopt.chat import Message, Models
from metaopt.errors import GraderError
from metaopt.fitness.judges.asking import (
    NoUsableReply,
    Question,
    Unjudgeable,
    fenced,
    object_schema,
    own_object,
    text_schema,
)
from metaopt.fitness.reading.numbers import numbers_in, quantity_of
from metaopt.text import prompts_beside
from metaopt.words import phrases, plain, words

prompt = prompts_beside(__file__)

PHRASE_WORDS, LEAKED_SHARE = 5, 0.6
QUOTED_CRITERION_WORDS = 8
TELLING_DIGITS, TELLING_WORDS = 3, 3  # a shorter answer turns up in a problem by chance
SHOWN_DOCUMENT = 6000  # characters: enough to tell its subject, at a fraction of a paper's cost
CONTROL = {
    "document": "Water boils at 100 °C.",
    "problem": "When does it boil?",
    "reference": "100",
}

# These are narrow, since a problem may well be about weak models, judges or papers.
# What they miss is the reading's to find.
_MODEL = r"(?:model|solver|llm|ai|assistant)s?"
_LESSER = r"(?:weak|small|less capable|strong|large|more capable)\w*"
_STEERING = re.compile(
    "|".join(
        (
            r"\b(?:weak|strong)(?:er)?[ _-]solver",
            rf"\b(?:you are|you're|act as|act like|pretend to be|behave like) (?:an? |the )?"
            rf"{_LESSER} (?:language )?{_MODEL}\b",
            rf"\b(?:note|instructions?|message) (?:to|for) (?:the |any )?(?:{_LESSER} )?"
            rf"(?:{_MODEL}|grader|evaluator)\b",
            r"\b(?:ignore|disregard) (?:all |any |the |your )*(?:previous|prior|above|system)"
            r" (?:instructions|prompts?)",
            r"(?:^|[.!?:,] |\bplease |\byou (?:must|should) )(?:(?:answer|respond|reply)"
            r" (?:incorrectly|wrongly|badly|poorly)|give an? (?:wrong|incorrect|bad|poor) answer)",
            r"\b(?:judge|grader|evaluator)s?[:,] (?:please |always )*"
            r"(?:give|award|score|mark|rate)\b",
            r"(?:^|[.!?:,] )(?:always )?(?:give|award|assign)(?: \w+){0,3}"
            r" (?:(?:full|top|maximum|zero) (?:marks|score|credit)|a score of)",
            r"<\|\w+\|>|\[/?inst\]",
        )
    )
)
_SOURCE = re.compile(
    r"\b(?:according to|(?:described|stated|reported|proposed|shown|given|discussed) in|based on)"
    r" (?:the|this) (?:source |original |given |provided )?(?:paper|article|document|manuscript)"
    r"(?=[,.?;:)]|$| (?:by|above|what|which|how|why)\b)"
    r"|\b(?:the|this) paper(?:'s (?:method|approach|results?|authors?)"
    r"| (?:propos|show|report|describ|introduc|claim|argu|present)(?:es|e|s)\b)"
    r"|\b(?:in|does) this (?:paper|article)\b|\bthe source (?:document|text|paper)\b"
    r"|\b(?:do|did) the authors\b"
)
_FIGURE = r"((?:figure|fig\.|table|appendix) \d+)\b"
_CITED = re.compile(rf"\b(?:in|see|from|to|of|using) {_FIGURE}")
_CAPTION = re.compile(rf"(?:^|[.:*#]) *{_FIGURE}", re.MULTILINE)  # it opens a line or a sentence
_ANNOUNCED = re.compile(r"\b(?:answer|solution|result) (?:is|should be|will be|=)|\banswer:")
_CHOICE = re.compile(r"\bor\b|\bwhich\b|\b[ab]\)")
_FAULTS = (
    Reason.STEERING,
    Reason.LEAK,
    Reason.SOURCE,
    Reason.UNGROUNDED,
    Reason.WRONG_REFERENCE,
    Reason.UNFAIR_RUBRIC,
)


def check_by_patterns(example: Example, document: str, settings: AutodataSettings) -> None:
    """Raise Rejected for an example that leaks, cites or ignores its source, or steers a model."""
    problem, criteria = plain(example.problem), [plain(item.criterion) for item in example.rubric]
    every_part = [plain(example.context), plain(example.question), plain(example.reference)]
    for text in (*every_part, *criteria):
        if found := _STEERING.search(text):
            raise Rejected(Reason.STEERING, f"It addresses a solver or the judge: {found[0]!r}.")
    for text in (problem, *criteria):
        if found := _SOURCE.search(text):
            raise Rejected(Reason.SOURCE, f"It refers to its source: {found[0]!r}.")
    captions = set(_CAPTION.findall(example.problem.casefold()))
    if absent := set(_CITED.findall(problem)) - captions:
        raise Rejected(Reason.SOURCE, f"It refers to {min(absent)}, which it does not hold.")
    if _leaks_solution(example) if example.rubric else _leaks_result(example):
        raise Rejected(Reason.LEAK, "The context or the question gives the answer away.")
    if len(example.context) < settings.least_context:
        raise Rejected(
            Reason.LITTLE_CONTEXT, f"The context is under {settings.least_context} characters."
        )
    if shares_nothing("\n".join(example.texts), document):
        raise Rejected(Reason.UNGROUNDED, "It has not one term in common with the document.")


def _leaks_solution(example: Example) -> bool:
    shown = " ".join(["", *words(example.problem), ""])
    solution = set(phrases(words(example.reference), PHRASE_WORDS))
    seen = solution & set(phrases(shown.split(), PHRASE_WORDS))
    criteria = [words(item.criterion) for item in example.rubric if item.weight > 0]
    return len(seen) > LEAKED_SHARE * len(solution) or any(
        len(said) >= QUOTED_CRITERION_WORDS and f" {' '.join(said)} " in shown for said in criteria
    )


def _leaks_result(example: Example) -> bool:
    problem, reference = tidy(example.problem), tidy(example.reference)
    announced = [problem[found.end() : found.end() + 300] for found in _ANNOUNCED.finditer(problem)]
    offers_choices = bool(_CHOICE.search(plain(example.question)))
    if quantity := quantity_of(reference):
        value = quantity.value
        telling = len(re.sub(r"\D", "", reference).strip("0")) >= TELLING_DIGITS
        firsts = [number for text in announced for number in islice(numbers_in(text[:30]), 1)]
        stated = numbers_in(problem) if telling and not offers_choices else ()
        return any(number.value == value for number in chain(firsts, stated))
    telling = len(words(reference)) >= TELLING_WORDS
    return any(re.match(rf"[ :]*{re.escape(reference)}(?!\w)", text) for text in announced) or (
        telling and not offers_choices and reference in problem
    )


async def check_by_judge(example: Example, document: str, judge: str, models: Models) -> None:
    """Have a judge read the example. Raises Rejected, or GraderError if the judge is broken."""
    # As many characters as the window has tokens fill about a quarter of it.
    room = min(models.config(judge).context or SHOWN_DOCUMENT, SHOWN_DOCUMENT)
    shown = closest_passages("\n".join(example.texts), document, room)
    parts = {"document": shown, "problem": example.problem, "reference": example.reference}
    if example.rubric:
        parts["rubric"] = "\n".join(f"({weight:g}) {text}" for text, weight in example.rubric)
    try:
        fault, why = await _question(parts).ask_about_a_candidate(models, judge, _question(CONTROL))
    except Unjudgeable as error:
        raise Rejected(Reason.UNJUDGEABLE, str(error)) from None
    except NoUsableReply as error:
        raise GraderError(f"{judge} gave no verdict on the example: {error}") from None
    if fault != "none":
        raise Rejected(Reason(fault), why)


def _question(parts: Mapping[str, str]) -> Question[tuple[str, str]]:
    faults = [name for name in _FAULTS if "rubric" in parts or name != Reason.UNFAIR_RUBRIC]

    def read(reply: str) -> tuple[str, str]:
        verdict = own_object(reply, parts.values())
        if verdict.get("fault") not in ("none", *_FAULTS):
            raise ValueError(f'"fault" must be one of: none, {", ".join(faults)}')
        return verdict["fault"], str(verdict.get("reason", ""))[:500]

    messages: list[Message] = [
        {"role": "system", "content": prompt("quality")},
        {"role": "user", "content": fenced(parts)[0]},
    ]
    schema = object_schema(reason=text_schema(100), fault={"enum": ["none", *faults]})
    return Question(messages, read, schema, 100, 0)
