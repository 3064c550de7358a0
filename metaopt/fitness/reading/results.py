"""The one number that a reply gives as its result.

It is read without a look at the expected number, so a reply gains nothing by naming several.
"""

from __future__ import annotations

from bisect import bisect_left
from collections.abc import Sequence
from contextlib import suppress
from itertools import pairwise
from operator import attrgetter

import regex

from metaopt.fitness.reading.marks import (
    CONCLUSION,
    GUESS,
    INFERENCE,
    RESULT_WITHIN,
    Mark,
    Span,
    Unsure,
    last_correction,
    marks_in,
    sentences_in,
    without_other_fields,
)
from metaopt.fitness.reading.notation import plain_notation
from metaopt.fitness.reading.numbers import Number, numbers_in, quantity_of
from metaopt.fitness.reading.spelled import UNREADABLE, with_digits
from metaopt.fitness.reading.units import units_clash

NONE = "holds no number as its result"
SEVERAL = "holds several numbers, and marks no single one as the result"
PART = "gives an expression, a bound or an ill-formed number, and no plain number"
DENIED = "only says what the result is not"

_SOLVED = regex.compile(r"(?rm)^####|(?:\\boxed.{1,60})?\\boxed")
_STEP = regex.compile(r"(?im)^[#⟪ ]*step \d+|\bstep \d+:")
_ITEM = regex.compile(r"(?m)^[#⟪ ]*(\d{1,2})[.)] +(?=\S)")
# After one of these words, brackets may hold the result. After a number or a sentence, they cite.
_LINK = r"(?i:is|are|was|be|ha[sd]|equals|gives|makes|leaves|gets?|got|or|and|to|not|so|answer)\b"
_BRACKETED = r"(?: ?\[\^?\d{1,2}(?:[,–-] ?\d{1,2})*\])++"
_CITATION = regex.compile(rf"(?<=\d[%⟫]*(?: (?!{_LINK})\p{{L}}+){{0,2}}⟫?|[\w⟫]\.⟫?){_BRACKETED}")
_PERHAPS_CITATION = regex.compile(rf"(?<=\b(?!{_LINK})\p{{Latin}}+){_BRACKETED}")
_SOURCE = regex.compile(r"\n\[\^?\d{1,2}\]:? \S.*")
_OPENING = regex.compile(
    r"(?i)(?:[ ⟪(\"'≈~=+]|approx\w*\.?|about|around|roughly|exactly|therefore|simply|[a-z] ?=)*+"
)
_CLOSING = regex.compile(r"[ ⟫.!)\"'%°]*+(?:[\p{L}\p{Sc}/²]+ ?){0,2}[ ⟫.]*+")
_AFTERTHOUGHT = regex.compile(
    r"(?i)[\W_]*(?:(?:that|this|it)(?: is|'s) (?:because|since)|(?:please )?note|explanation"
    r"|reasoning|working|verif\w+|(?:\w+[- ])?check|to (?:check|verify)"
    r"|confidence|source|here's (?:how|why)"
    r"|I (?:\w+-)?(?:checked|verified|used)|(?:it|this|that) took \w+ steps)\b| *\([^()]*\)?$"
)
# After a result, such a sentence may only repeat what was given: "Each of 9 crates holds 5."
_PREMISE = regex.compile(r"(?i)\W*(?:each|every|there (?:are|were) \S+ \w+ (?:with|of))\b[^=]*$")
_UNFINISHED = regex.compile(
    r"(?i)\b(?:we (?:\w+ )?need to|let me (?:try|think|re)|(?:the|an?|of|to|is)\Z"
    r"|(?:that|this)(?:'s| is) (?:wrong|incorrect|not (?:right|correct)))"
)
_GIVING_UP = regex.compile(
    r"(?i)(?:n't|not|unable to|impossible to) (?:be )?"
    r"(?:know|tell|say|determine|sure|answer|solve|help with|assist)"
    r"|(?:not enough|insufficient) info|(?m:^\W*error\b)"
)
_REASON = regex.compile(r"(?i)\b(?:because|since|weil|denn|parce|porque|perché|потому)\b|因为")
_CONDITION = regex.compile(
    r"(?i)\b(?:given|assuming|if|when|which|where|whereas|while|after|before|so that"
    r"|as(?= \w+ (?:is|are)))\b"
)
_CLAUSE_END = regex.compile(r", |;|\b(?:then|so)\b")
_ASIDE = regex.compile(r"\((?:[^()\n]++|(?R))*+\)")
# These stand before a number that only sets the scene, as the 3 does in "$300 after 3 years".
_SETTING = regex.compile(
    r"(?i)(?<=(?:\b(?:in|for|over|during|within|per|from|with|at|on|across|among|into|by|than|en"
    r"|(?<!\b(?:total|sum|average|profit|cost|price|\w+ed|an? \w+) )of|each|every|the|these|those"
    r"|all|both|first|last|next|his|her|their|an?"
    r"|(?<!\b(?:needs?|needed|ha(?:s|ve|d)|going|able) )to (?!get|be|give)\w+)) ⟪?)"
)
_ADJECTIVE = regex.compile(r"(?:st|nd|rd|th)\b|-\p{L}")
_EITHER = regex.compile(
    r"(?i)[^=.\n]{0,30}?(?:\b(?:or|otherwise|maybe|perhaps|possibly|oder|ou|o|или)\b|或|または)[^\d\n]{0,24}"
)
_LISTED = regex.compile(
    r"(?i)[ ⟫⟧%°]*+(?:[,;、&]|,? ?and|to|out of|point)?[ ⟪⟦]*+(?:[a-z] ?[=≈] ?⟦?)?"
)
_SHARE = regex.compile(r" (?:in|of|by|over) ")
# Between an expression and its value, as in "3 times 16, or 48".
_WORKED_OUT = regex.compile(r"[ )%]*(?:\p{L}+ ?)?(?:, or|is|gives(?: us)?|makes|to get) ⟪?")
_EQUALS = regex.compile(r"(?<![<>!])=|[≈⇒→]|\b(?i:equals|equal to|which (?:is|gives|makes))\b")
_UNSOLVED = regex.compile(
    r"[^=]*?(?:\d ?[nxyz] ?(?=[-+=^])|\b[nxyz] ?[-+^]|[-+] ?[nxyz]\b)[^=]*=[^=]*"
)
_TWO_EQUATIONS = regex.compile(r"[=≈][^=≈]*(?:[,;] |\band\b)[^=≈]*[=≈]|[=≈][^=≈,]*,\D[^=≈]*[=≈]")
_UNITS_ONLY = regex.compile(r"(?:(?!\b[b-fi-knp-ru-z]\b)[\p{L}\p{M}\p{Sc} %°²/.⟫])*+(?:\(.*\))?")
_WORKING = regex.compile(r"⟫? ?= ?[\d(][\d ().,]*+[-+*×÷^][-+*×÷^/\d ().,]*+")  # as in 24 = 8 * 3
_IS_SOLVED = regex.compile(r"(?<=[=≈][ ⟪]*)")


def result_in(reply: str, decimal: str = ".") -> Number:
    """The number that the reply commits to. Raises Unsure if there is none, or any doubt."""
    reply = without_other_fields(reply)
    text = _without_numbering(_without_citations(plain_notation(reply[-RESULT_WITHIN:])))
    if len(reply) > RESULT_WITHIN and not marks_in(text) and "\n" not in text:
        raise Unsure("is long, and marks no result near its end")
    return _Reading(text, decimal).result()


def expected_number(text: str, decimal: str = ".") -> Number | None:
    """A number as an answer key gives it: alone, or marked in a worked solution."""
    if number := quantity_of(text, decimal):
        return number
    if mark := _SOLVED.search(text):
        with suppress(Unsure):
            number = quantity_of(text[mark.end() :], decimal)
            return (number or result_in(text[mark.start() :], decimal))._replace(unit="")
    return None


def _without_citations(text: str) -> str:
    text, cited = _CITATION.subn("", text)
    text, doubtful = _PERHAPS_CITATION.subn(f" ({UNREADABLE})", text)
    return _SOURCE.sub("", text) if cited or doubtful else text


def _without_numbering(text: str) -> str:
    if {"1", "2"} <= set(_ITEM.findall(text)):
        text = _ITEM.sub("", text)
    return _STEP.sub("", text)


class _Reading:
    def __init__(self, text: str, decimal: str) -> None:
        marks = marks_in(text)
        # Words count only where no digit follows, since working is full of "the two" and the like.
        words_from = marks[-1].start if marks else 0
        if not regex.search(r"\d", text[words_from:]):
            text = text[:words_from] + with_digits(text[words_from:])
        self.text, self.numbers = text, list(numbers_in(text, decimal))

    def result(self) -> Number:
        whole = Span(0, len(self.text))
        if self._within(corrected := Span(last_correction(self.text), whole.end)):
            whole = corrected
        if marks := marks_in(self.text, whole.start):
            return self._marked(marks[-1])
        return self._unmarked(whole)

    def _within(self, span: Span) -> Sequence[Number]:
        first, last = (bisect_left(self.numbers, at, key=attrgetter("start")) for at in span)
        return self.numbers[first:last]

    def _marked(self, mark: Mark) -> Number:
        span = Span(mark.start, mark.end)
        if mark.is_box:
            result = self._only(self._solved(self._within(span), span))
            rest = self.text[result.end : span.end]
            if not (_UNITS_ONLY.fullmatch(rest) or _WORKING.fullmatch(rest)):
                raise Unsure(PART)
            if _TWO_EQUATIONS.search(self.text, *span):
                raise Unsure(SEVERAL)
            return result
        first = next(sentences_in(self.text, *span), span)
        if not (numbers := self._within(first)):
            is_a_heading = self.text[first.start : first.end].rstrip("⟫ ").endswith(":")
            if not (is_a_heading or len(self._within(span)) > 1):
                raise Unsure(NONE)
        elif self._opens(first, numbers[0]) and not _EQUALS.search(self.text, *first):
            return self._in_sentence(first, lead=numbers[0])
        return self._unmarked(span)

    def _opens(self, sentence: Span, number: Number) -> bool:
        return bool(_OPENING.fullmatch(self.text, sentence.start, number.start))

    def _is_alone(self, sentence: Span) -> bool:
        first, *others = self._within(sentence)
        closes = _CLOSING.fullmatch(self.text, first.end, sentence.end)
        return not others and self._opens(sentence, first) and bool(closes)

    def _unmarked(self, span: Span) -> Number:
        sentences: list[Span] = []
        for sentence in sentences_in(self.text, *span):
            if sentences and _AFTERTHOUGHT.match(self.text, *sentence):
                if not CONCLUSION.match(self.text, self._last_sentence(span).start):
                    break
            elif self._within(sentence):
                sentences.append(sentence)
        if not sentences:
            raise Unsure(NONE)
        *earlier, last = sentences
        gives_up = _GIVING_UP.search(self.text, last.start, span.end)
        if gives_up or _UNFINISHED.search(self.text, last.end, span.end):
            raise Unsure(NONE)
        if earlier and not CONCLUSION.match(self.text, last.start):
            if GUESS.search(self.text[last.start : last.end]):
                raise Unsure(SEVERAL)
            if self._is_alone(last):
                if self._is_alone(earlier[-1]):  # They are a list, unless they are the same.
                    self._only([*self._within(earlier[-1]), *self._within(last)])
            elif self._is_alone(earlier[0]):  # The result comes first, and then its working.
                return self._in_sentence(earlier[0])
            elif len({n.value for n in self._bold(span)}) == 1:
                return self._only(self._bold(span))
            elif _PREMISE.match(self.text, *last) and len(self._within(last)) > 1:
                raise Unsure(SEVERAL)
        return self._in_sentence(last)

    def _last_sentence(self, span: Span) -> Span:
        return [s for s in sentences_in(self.text, *span) if self._within(s)][-1]

    def _bold(self, span: Span) -> list[Number]:
        return [n for n in self._within(span) if self.text.endswith("⟪", 0, n.start)]

    def _in_sentence(self, sentence: Span, lead: Number | None = None) -> Number:
        """The number that a sentence is about. Its reasons, asides and setting may hold others."""
        numbers = self._within(sentence)
        asides = [Span(*found.span()) for found in _ASIDE.finditer(self.text, *sentence)]
        numbers = _outside(numbers, [*asides, *self._clauses(_REASON, numbers[0], sentence)])
        inferred = [] if lead else _after_last(INFERENCE, self.text, numbers, sentence.start)
        numbers = self._solved(inferred or numbers, sentence)
        numbers = _outside(numbers, self._clauses(_CONDITION, numbers[0], sentence))
        if len({n.value for n in numbers}) == 1:
            return self._only(numbers)
        if bold := [n for n in self._bold(sentence) if n in numbers]:
            return self._only(bold)
        if numbers[0] is lead or _IS_SOLVED.match(self.text, numbers[0].start):
            return self._only(numbers[:1] if self._sets_the_scene(numbers[1]) else numbers)
        return self._only([n for n in numbers if not self._sets_the_scene(n)] or numbers)

    def _clauses(self, opener: regex.Pattern[str], first: Number, sentence: Span) -> list[Span]:
        """A clause ends at its comma if it opens the sentence, and otherwise only at a "so"."""
        clauses = []
        for found in opener.finditer(self.text, *sentence):
            end = _CLAUSE_END.search(self.text, found.end(), sentence.end)
            if found.start() > first.start:
                end = INFERENCE.search(self.text, found.end(), sentence.end)
            clauses.append(Span(found.start(), end.end() if end else sentence.end))
        return clauses

    def _sets_the_scene(self, number: Number) -> bool:
        return bool(
            _SETTING.match(self.text, number.start) or _ADJECTIVE.match(self.text, number.end)
        )

    def _solved(self, numbers: Sequence[Number], span: Span) -> Sequence[Number]:
        """The numbers after the last equals sign, where there is one."""
        if not numbers:
            raise Unsure(NONE)
        if _UNSOLVED.fullmatch(self.text, *span):
            raise Unsure(PART)
        first = numbers[0]
        if self._opens(span, first) and _WORKING.fullmatch(self.text, first.end, span.end):
            return numbers[:1]
        numbers = _after_last(_EQUALS, self.text, numbers, span.start) or numbers
        for at in reversed(range(1, len(numbers))):
            one, other = numbers[at - 1], numbers[at]
            if one.value is None and _WORKED_OUT.fullmatch(self.text, one.end, other.start):
                return numbers[at:]
        return numbers

    def _only(self, numbers: Sequence[Number]) -> Number:
        if not (numbers := [n for n in numbers if not n.is_denied]):
            raise Unsure(DENIED)
        first = numbers[0]
        if any(n.value is None for n in numbers):
            raise Unsure(PART)
        if any(n.value != first.value and not self._restates(first, n) for n in numbers):
            raise Unsure(SEVERAL)
        for one, other in pairwise(self.numbers):
            if first in (one, other) and self._are_alternatives(one, other):
                raise Unsure(SEVERAL)
            if other == first and self._rounds(one, other):
                return first._replace(unrounded=one.value)
        return first

    def _rounds(self, exact: Number, rounded: Number) -> bool:
        if exact.value is None or rounded.value is None or exact.step or rounded.step >= 1:
            return False
        is_equated = self.text[exact.end : rounded.start].strip() in ("=", "≈")
        return is_equated and 2 * abs(exact.value - rounded.value) <= rounded.step

    def _restates(self, one: Number, other: Number) -> bool:
        """Whether the second is the first in another unit, as in "120 minutes, or 2 hours"."""
        between = self.text[one.end : other.start]
        if one.value is None or other.value is None or not _EITHER.fullmatch(between):
            return False
        if "%" in (one.unit, other.unit):
            share, percent = (other, one) if one.unit == "%" else (one, other)
            return percent.value == 100 * (share.value or 0)
        return units_clash(one.unit, other.unit)

    def _are_alternatives(self, one: Number, other: Number) -> bool:
        if one.value == other.value or one.is_denied or other.is_denied:
            return False
        between = self.text[one.end : other.start]
        if one.value is None and _WORKED_OUT.fullmatch(between):
            return False
        if _EITHER.fullmatch(between):
            return not self._restates(one, other)
        if _SHARE.fullmatch(between):  # "1 in 6", but not "300 in 3 years"
            return one.text.isdigit() and (one.value == 1 or not other.unit)
        is_an_opening = self._sets_the_scene(one) and between == ", "  # "In 2020, 45 came."
        return bool(_LISTED.fullmatch(between)) and not is_an_opening


def _outside(numbers: Sequence[Number], spans: Sequence[Span]) -> Sequence[Number]:
    """The numbers that lie in none of the spans, or all of them if that leaves none."""
    return [n for n in numbers if not any(s.start <= n.start < s.end for s in spans)] or numbers


def _after_last(
    word: regex.Pattern[str], text: str, numbers: Sequence[Number], start: int
) -> list[Number]:
    """The numbers after the last such word that any of them follows."""
    ends = [found.end() for found in word.finditer(text, start, numbers[-1].start)]
    return [n for n in numbers if ends and n.start >= ends[-1]]
