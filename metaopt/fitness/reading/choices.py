"""The one choice that a reply makes, by its letter or by its text."""

from __future__ import annotations

from collections.abc import Mapping
from typing import NamedTuple

import regex

from metaopt.fitness.reading.marks import (
    CONCLUSION,
    DENIED_AFTER,
    DENIED_BEFORE,
    GUESS,
    INFERENCE,
    RESULT_WITHIN,
    Span,
    Unsure,
    last_correction,
    marks_in,
    sentences_in,
    without_other_fields,
)
from metaopt.fitness.reading.notation import plain_notation, unmarked
from metaopt.fitness.reading.phrases import phrase_pattern

NONE = "names no choice by its letter or its text"
SEVERAL = "names several choices, and marks no single one as its answer"
EXAMINED = "discusses a choice, and does not commit to it"

# A capital on its own, unless it is an article, a pronoun, a unit, an initial or part of a name.
_LETTER = regex.compile(
    r"(?<=[(⟦⦃⟪]|\b(?i:option|choice) )(?P<letter>[A-Za-z])(?=[)⟧⦄⟫]|[.,]?$)(?<![\w']\(\w)"
    r"|(?<=^\W*|: |\bis )(?P<letter>[a-z])(?=\)|\. |\W*\Z)"
    r"|(?<![\p{Latin}\d'°^_\\.-]|\d )"
    r"(?!(?:I|(?<=(?:^|[.!?:\n])\W*)A) (?!(?:is|was|because|since|and|or|seems)\b)\w)"
    r"(?P<letter>[A-Z])(?![\p{Latin}\d'+#^_(-]|\.\w| ?=)",
)
_DECORATION = r"[ \"'(\[⟪⟦#]*+"
_FILLER = "option|choice|letter|therefore|clearly|probably|(?:most )?likely"
_OPENING = regex.compile(rf"(?i)(?:{_DECORATION}(?:{_FILLER}),?)*+{_DECORATION}")
_CLOSING = regex.compile(r"[ \"')\]⟫⟧.!。]*+")
_LABEL_END = regex.compile(r"⟫?(?:[).:\]]|,| [-–—(]| because| since)")
_VERDICT = regex.compile(
    r"(?i)(?:\) [^.,()\n]{1,60}? |[)⟫ ]*+)"
    r"(?:is|seems) (?:the |our )?(?:correct|right|best|answer|most (?:likely|\w+ate))\b"
)
_LABEL = regex.compile(r"(?i)(?<=(?:\bor|\band|,) \(?⟪?)\w(?:\)|\. \w| \()")  # in a list of choices
_JOINED = regex.compile(r"(?i)[ )\]⟫⟧]*+(?:[,/&、]|,? ?(?:or|and|maybe|nor)\b|或|和|,? ?\(?or )?")
_HEDGE = regex.compile(r"(?i)\b(?:or|and|maybe|perhaps|possibly|also)(?: \w+){0,2} \W*$")
_PICKED = regex.compile(
    r"(?i)(?<=\bI(?:'d|'ll| w\w+)? (?:choose|pick|prefer|go with) (?:\w+ )?\W*)"
)
_NAMED = regex.compile(r"(?i)(?<=(?:\b(?:is|be|matches|to)|'s) (?:\w+ )?\W*)")
# These open a clause in which a choice is only looked at or supposed.
_EXAMINING = regex.compile(
    r"(?i)(?<=(?:\b(?:let(?:'s| us| me)(?! (?:go with|choose|pick|say|select)\b)|look(?:ing)? at"
    r"|(?:start|begin)\w* with|(?:what|how) about|as for|whether|suppose(?! to)|assume)"
    r"|(?:^|[.!?,:\n]|\b(?:first|next|now|so|to|will|I|we)|'ll)\W*"
    r"\b(?:if|consider\w*|examin\w+|check\w*|evaluat\w+|analy[sz]\w+|test\w*|try(?! to)|regarding))"
    r"\b(?:(?!\b(?:so|shows?|gives|then|answer)\b)[^.,:;!?\n]){0,60})"
)
# A letter that is merely the only one named must end its clause, as in "I think B."
_ENDS_CLAUSE = regex.compile(
    r"(?im)[ \"'\]⟫⟧]*+(?:[).,:;!(。–—-]|$|(?:because|since|as|here|fits|matches)\b|[^\p{Latin}?])"
)


class Mention(NamedTuple):
    letter: str
    start: int
    end: int


def choice_in(reply: str, choices: Mapping[str, str]) -> str:
    """The letter of the choice that the reply commits to. Raises Unsure if there is any doubt.

    `choices` gives each letter's text, which is empty where it is not known.
    """
    text = plain_notation(without_other_fields(reply)[-RESULT_WITHIN:])
    return _Reading(text, choices).result()


def _gist(text: str) -> str:
    return unmarked(text).strip(" \n\"'.。").casefold()


class _Reading:
    def __init__(self, text: str, choices: Mapping[str, str]) -> None:
        self.text = text
        self.texts = {letter: _gist(plain_notation(said)) for letter, said in choices.items()}
        quoted = [q for q in self._quotations(Span(0, len(text))) if q.end - q.start > 1]
        self.letters = [
            Mention(found["letter"].upper(), *found.span())
            for found in _LETTER.finditer(text)
            if found["letter"].upper() in choices and not self._is_denied(*found.span())
            if not any(q.start <= found.start() < q.end for q in quoted)  # as in "vitamin C"
        ]

    def result(self) -> str:
        whole = Span(0, len(self.text))
        if self._letters_in(corrected := Span(last_correction(self.text), whole.end)):
            whole = corrected
        if not (marks := marks_in(self.text, whole.start)):
            return self._unmarked(whole)
        start, end, _ = marks[-1]
        line = Span(start, min(end, (self.text + "\n").index("\n", start)))
        if self._letters_in(line) or self._texts_in(line):
            return self._stated(line)
        return self._unmarked(Span(start, end))

    def _stated(self, span: Span) -> str:
        """The choice in a line that is meant as the answer."""
        letters = self._letters_in(span)
        lead = letters[0] if letters and self._opens(span, letters[0]) else None
        is_bare = lead and _CLOSING.fullmatch(self.text, lead.end, span.end)
        if not is_bare and (quoted := self._with_text(self.text[span.start : span.end])):
            return quoted  # such as "B cells"
        if lead:
            return self._led(lead, span)
        for sentence in sentences_in(self.text, *span):
            if found := self._letters_in(sentence) or self._texts_in(sentence):
                return self._only(found)
        raise Unsure(NONE)

    def _led(self, lead: Mention, span: Span) -> str:
        """The letter that opens an answer, unless another letter or another's text goes with it."""
        rest = self.text[lead.end : span.end].lstrip(" )].:⟫-")
        if self._with_text(rest) not in (None, lead.letter):
            raise Unsure("gives one choice's letter with another's text")
        own = self.texts[lead.letter]
        if own and _gist(rest) == own:
            return lead.letter
        sentences = sentences_in(self.text, 0, len(self.text))
        sentence = next(s for s in sentences if s.end > lead.start)
        if any(self._is_offered_too(other, lead, sentence) for other in self._letters_in(sentence)):
            raise Unsure(SEVERAL)
        rest_of_line = self._letters_in(Span(lead.end, span.end))[:1]
        if any(m.letter != lead.letter and _LABEL.match(self.text, m.start) for m in rest_of_line):
            raise Unsure(SEVERAL)
        return lead.letter

    def _is_offered_too(self, other: Mention, lead: Mention, sentence: Span) -> bool:
        if other.letter == lead.letter:
            return False
        if other.start < lead.start:
            return self._are_joined(other, lead)
        is_hedged = _HEDGE.search(self.text, lead.end, other.start) and (
            _CLOSING.fullmatch(self.text, other.end, sentence.end)
            or self.text[other.end : other.end + 1] == ")"
        )
        return self._are_joined(lead, other) or bool(is_hedged)

    def _are_joined(self, one: Mention, other: Mention) -> bool:
        return bool(_JOINED.fullmatch(self.text[one.end : other.start].rstrip(" ([⟪⟦")))

    def _unmarked(self, span: Span) -> str:
        lines = [Span(*f.span()) for f in regex.compile(".*\\w.*").finditer(self.text, *span)]
        if not lines:
            raise Unsure(NONE)
        if verdicts := [m for m in self._letters_in(span) if _VERDICT.match(self.text, m.end)]:
            before = self._letters_in(Span(0, verdicts[-1].start))[-1:]
            return self._only(verdicts + [m for m in before if self._are_joined(m, verdicts[-1])])
        labelled = [line for line in lines if self._is_labelled(line)]
        bare = [line for line in labelled if self._is_bare(line)]
        if len(bare) == 1 and bare[0] in (lines[0], lines[-1]):
            return self._stated(bare[0])
        if len(lines) == 1 and self._with_text(self.text[span.start : span.end]):
            return self._stated(lines[0])
        if len(labelled) == 1 and labelled[0] in (lines[0], lines[-1]):
            return self._stated(labelled[0])
        return self._in_prose(span, ends_in_a_list=lines[-1] in labelled)

    def _in_prose(self, span: Span, ends_in_a_list: bool) -> str:
        """The choice of a closing sentence, or else the only one that is named at either end."""
        sentences = list(sentences_in(self.text, *span)) or [span]
        first, last = sentences[0], sentences[-1]
        found = self._letters_in(last) or self._texts_in(last)
        if picked := [m for m in found if _PICKED.match(self.text, m.start)]:
            return self._stated(Span(picked[0].start, last.end))
        inferred = max((word.end() for word in INFERENCE.finditer(self.text, *last)), default=None)
        closing = [m for m in found if inferred is not None and m.start >= inferred]
        concludes = CONCLUSION.match(self.text, last.start) or any(
            _NAMED.match(self.text, mention.start) for mention in self._letters_in(last)
        )
        is_doubtful = ends_in_a_list or GUESS.search(self.text[last.start : last.end])
        if (closing or (found and concludes)) and not is_doubtful:
            return self._only(closing or found)
        named = self._letters_in(span) or self._texts_in(span)
        letter = self._only(named if found or (named and named[0].start < first.end) else [])
        if named[0] in self.letters and not any(map(self._is_asserted, named)):
            raise Unsure(EXAMINED)
        return letter

    def _is_asserted(self, letter: Mention) -> bool:
        return bool(
            _NAMED.match(self.text, letter.start) or _ENDS_CLAUSE.match(self.text, letter.end)
        )

    def _only(self, mentions: list[Mention]) -> str:
        if len({mention.letter for mention in mentions}) != 1:
            raise Unsure(SEVERAL if mentions else NONE)
        if all(_EXAMINING.match(self.text, mention.start) for mention in mentions):
            raise Unsure(EXAMINED)
        return mentions[0].letter

    def _is_labelled(self, line: Span) -> bool:
        """Whether the line starts with a letter as its label, as in "B) Lima"."""
        first = next(iter(self._letters_in(line)), None)
        if not (first and self._opens(line, first)):
            return False
        return self._is_bare(line) or bool(_LABEL_END.match(self.text, first.end))

    def _is_bare(self, line: Span) -> bool:
        return bool(_CLOSING.fullmatch(self.text, self._letters_in(line)[0].end, line.end))

    def _opens(self, span: Span, mention: Mention) -> bool:
        return bool(_OPENING.fullmatch(self.text, span.start, mention.start))

    def _letters_in(self, span: Span) -> list[Mention]:
        return [m for m in self.letters if span.start <= m.start < span.end]

    def _with_text(self, text: str) -> str | None:
        """The one choice whose whole text this is."""
        same = [letter for letter, own in self.texts.items() if own and own == _gist(text)]
        return same[0] if len(same) == 1 else None

    def _quotations(self, span: Span) -> list[Mention]:
        folded = self.text[span.start : span.end].casefold()
        return [
            Mention(letter, *match.span())
            for letter, own in self.texts.items()
            if own and own in folded
            for match in regex.finditer(phrase_pattern(own), self.text, regex.I, *span)
        ]

    def _texts_in(self, span: Span) -> list[Mention]:
        """The choices that are quoted, but not merely as a part of a longer one."""
        found, reach = [], Span(0, 0)
        for mention in sorted(self._quotations(span), key=lambda m: (m.start, -m.end)):
            if mention.end > reach.end or reach == mention[1:]:
                reach = Span(mention.start, mention.end)
                found += [] if self._is_denied(*reach) else [mention]
        return found

    def _is_denied(self, start: int, end: int) -> bool:
        return bool(DENIED_BEFORE.match(self.text, start) or DENIED_AFTER.match(self.text, end))
