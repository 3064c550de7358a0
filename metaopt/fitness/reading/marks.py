"""Where a reply says that its result is, and the words with which it denies or withdraws one.

All text here is in plain notation.
"""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import suppress
from typing import NamedTuple

import regex

from metaopt.fitness.structures import json_in
from metaopt.records import as_text

RESULT_WITHIN = 10_000  # characters from the end of a reply
RESULT_FIELDS = ("finalanswer", "answer", "result", "choice")  # of a JSON reply; the first wins

# "Answer", and then "is", in the languages that benchmarks are most often translated into.
_ANSWER = (
    "answers?|result|antwort|ergebnis|réponse|résultat|respuesta|resultado|resposta|risposta"
    "|risultato|antwoord|svar(?:et)?|odpowiedź|odpověď|răspuns(?:ul)?|cevap|yanıt|jawaban(?:nya)?"
    "|jibu|đáp án|ответ|відповідь|απάντηση|الجواب|الإجابة|پاسخ|התשובה|תשובה|उत्तर|উত্তর|సమాధానం"
)
_IS = "is|would be|will be|must be|should be|ist|lautet|est|es|é|è|är|er|to|este|adalah|ni|là|هو|هي"
_FINAL = "final|finale|correct|correcte|correcta|correta|corretta|akhir"
_UNSPACED = r"(?:答案|结果|結果|答え|정답|답|คำตอบ) *(?:是|为|為|は|은|คือ|:)|答 *:|故选"
# "The tempting answer is 10" and "if the answer is 10" commit to nothing.
_OWN = (
    r"(?:\b(?:the|my|our|final|correct|right|best|closest|exact|actual|numerical|likely"
    r"|appropriate|accurate|so|thus|hence) |(?<!\p{L} ))"
)
_SUPPOSED = r"\b(?:if|whether|suppose|(?:might|may|could|would|people) (?:think|say|guess)) "
_REJECTED = r"\b(?:wrong|incorrect|tempting|naive|intuitive) "
_MARK = regex.compile(
    r"⟦(?P<held>[^⟦⟧]*+)⟧|⦃(?P<held>[^⦃⦄]*+)⦄"
    # "A:" answers a "Q:", unless it is the label of the first of several choices.
    r"|(?:^#### *+(?=[^\p{L}\n]*\d(?!\. +\S))|^A:(?!(?:.*\n){1,8}?[B-J]:)"
    rf"|(?<!{_SUPPOSED}(?:\w+ ){{0,3}}|{_REJECTED})(?:"
    rf"\b(?:{_ANSWER})(?: (?:{_FINAL}))?[⟫\"' ]*+(?:[:=]|(?<=^\W*(?:final )?answer\W*)$)"
    rf"|(?<={_OWN})(?:answer|(?<=(?:correct|best|right) )(?:option|choice))"
    rf"(?: choice| option| \([^()\n]{{1,30}}\)| to (?:the|this|your) \w+)?⟫? (?:{_IS})\b"
    rf"|\b(?!answer|results?\b)(?:{_ANSWER})(?: (?:{_FINAL}))? (?:{_IS})\b)"
    rf"|{_UNSPACED})[\s:⟫\"]*+",
    regex.IGNORECASE | regex.MULTILINE,
)
_PLEASANTRY = regex.compile(r"(?i)helpful|useful|clear|correct|right|reasonable|consistent|above")
_CORRECTION = regex.compile(
    r"(?ir)(?<=^|[\n.!?,;—(⟪] *)(?:(?:but |oh,? |no,? )?wait|actually|correction|oops|i mean"
    r"|on second thought|scratch that|sorry|no,)(?!\w)"
    # A check that draws no conclusion of its own takes nothing back.
    r"(?!\W+let(?:'s| me) (?:double.|re)?(?:check|verify)(?!(?s:.*)\b(?:so|therefore|thus)\b))"
)
_SENTENCE = regex.compile(
    r"(?:(?i:\b(?:mrs?|ms|dr|rs|approx|no)\.)|[^\n.!?。！？]|[.!?](?=[^\s⟫])|(?<=\d)!)++"
)

# These match at the start of a result, and at its end.
DENIED_BEFORE = regex.compile(
    r"(?i)(?<=(?:(?:\b(?:not|never|cannot|neither|nor|rather than|instead of|other than|except"
    r"|eliminate|exclude|rules? out"
    r"|anything but|nicht|keine?|pas|no (?:es|son)|não(?: é)?|non(?: è)?|niet|не|ليس)|n't)"
    r"(?: (?:be|equal|to|exactly|actually|really|possibly|quite|option|choice)){0,3}"
    r"|不是|不等于|≠|!="
    r"|(?:(?:n't|\bnot) (?:think|believe|sure|true)|\bdoubt)\b[^.,;\n]{0,60})[ (\[⟦⟪\"':]*)"
)
DENIED_AFTER = regex.compile(
    r"(?i)[ )\]⟧⟫\"']*+(?:(?:is|was|would be|seems) (?:wrong|incorrect|false|impossible|unlikely)"
    r"|is an? (?:\w+ )?(?:mistake|misconception|distractor|trap)\b"
    r"|(?:is|can be) (?:ruled out|eliminated|excluded)"
    r"|(?:is not|isn't|cannot be|can't be) (?:correct|right|it\b|the (?:\w+ )?answer)"
    r"|\? *no\b|では(?:ない|ありません)|じゃない|[이가] 아[니닙]|नहीं|değil|ist falsch)"
)
CONCLUSION = regex.compile(
    r"(?i)\W*(?:(?:so|therefore|thus|hence|altogether|overall|in (?:total|all|conclusion)"
    r"|th(?:is|at) (?:means|leaves)|donc|por lo tanto|portanto|quindi|итак|значит)\b|所以|因此|∴)"
)
INFERENCE = regex.compile(
    r"(?i)\b(?:so(?! that| far)|therefore|thus|hence|(?:which|that|this) means|meaning"
    r"|for a total of)\b|所以"
)
GUESS = regex.compile(
    r"(?i)\b(?:maybe|perhaps|possibly|alternatively|(?:might|could) (?:also )?be)\b|^\W*or\b"
)


class Unsure(ValueError):
    """Why a reply has no result, as the rest of a sentence that starts "The answer"."""


class Span(NamedTuple):
    start: int
    end: int


class Mark(NamedTuple):
    """A box holds its result exactly. Any other mark is followed by one, up to `end` at most."""

    start: int
    end: int
    is_box: bool


def without_other_fields(reply: str) -> str:
    """Just the result's field, if the reply ends in a JSON object that has one."""
    with suppress(ValueError):
        if reply.rstrip("` \n").endswith("}") and isinstance(given := json_in(reply), dict):
            fields = {regex.sub("[ _-]", "", name.lower()): value for name, value in given.items()}
            if name := next((name for name in RESULT_FIELDS if name in fields), None):
                return f"Answer: {as_text(fields[name])}"
    return reply


def marks_in(text: str, start: int = 0) -> list[Mark]:
    """Each `\\boxed{}`, `<answer>`, `####`, `Answer:` or `the answer is`, in order."""
    marks = []
    for found in _MARK.finditer(text, start):
        if found["held"] is not None:
            marks.append(Mark(*found.span("held"), is_box=found[0][0] == "⟦"))
            marks += marks_in(text[: found.end("held")], found.start("held"))
        elif not _PLEASANTRY.match(text, found.end()):
            marks.append(Mark(found.end(), len(text), is_box=False))
    return marks


def last_correction(text: str) -> int:
    """Where the reply last takes back what it said, or 0."""
    found = _CORRECTION.search(text)
    return found.end() if found else 0


def sentences_in(text: str, start: int, end: int) -> Iterator[Span]:
    for found in _SENTENCE.finditer(text, start, end):
        if any(map(str.isalnum, found[0])):
            yield Span(*found.span())
