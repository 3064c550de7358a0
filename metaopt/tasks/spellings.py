"""Finds tasks that ask one question in different spellings, which share a split like copies do.

A ratio of shared words cannot tell these from tasks that fill one template, so each difference
between two inputs must be of a kind that leaves the question as it was.
"""

from __future__ import annotations

import re
import unicodedata
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from functools import cached_property
from itertools import pairwise

import regex
from rapidfuzz.distance import OSA, Indel

from metaopt.records import Task, leaves
from metaopt.words import UNSPACED, plain

Tokens = tuple[str, ...]

# Signs, operators and brackets are tokens, since they tell "2+3" from "2-3".
ANY_TOKEN = regex.compile(rf"\d+(?:[.,:]\d+)+|[^\W{UNSPACED}]+|[.-]+|\S")
ASCII_TOKEN = re.compile(r"\d+(?:[.,:]\d+)+|\w+|[.-]+|\S")  # the same, in a third of the time
MARKS = ".,;:!?\"'`“”‘„«»¿¡。、「」"
# Punctuation counts as spelling where it touches a word or ends the text, unlike in Morse code.
PUNCTUATION = re.compile(
    rf"(?<=\w)[{MARKS}]+(?!\d)|[{MARKS}]+(?=[^\W\d])"
    rf"|(?<=[^\W\d]{{2}})(?:-| [{MARKS}–—-]+ )(?=[^\W\d])"
)
CONTRACTIONS = {
    "can't": "can not",
    "cannot": "can not",
    "won't": "will not",
    "n't": " not",
    "'s": " is",
    "'m": " am",
    "'re": " are",
    "'ll": " will",
    "'ve": " have",
    "'d": " would",
}
CONTRACTION = re.compile(rf"(?:{'|'.join(CONTRACTIONS)})\b")
THOUSANDS = re.compile(r",(?<=\d,)(?=\d{3}\b)")
ACCENTS = re.compile("[\u0300-\u036f]")
FILLERS = frozenset(
    {"a", "an", "the", "please", "pls", "plz", "kindly", "hi", "hello", "hey", "thanks", "thx"}
    | {"q", "question", "ok", "so", "just"}
)
# Words that open or close a request, as in "Could you tell me ...", and do not say what it is for.
FRAMING = frozenset(
    {"can", "could", "would", "do", "you", "i", "me", "tell", "give", "know", "like", "want", "to"}
    | {"what", "is", "are", "answer", "this", "quick", "wonder", "thank", "for", "in", "advance"}
)
SHORTEST_TYPO, LONG_WORD = 4, 9  # letters; a long word may have two of them wrong
MOST_TYPOS = 3
MOST_SPELLINGS = 8  # words that more inputs than this have in common are a template
LEAST_SHARED = 0.5  # of the longer input's tokens
SHORTEST_QUESTION = 3  # tokens; words added to fewer than these are what is being asked
MOST_CANDIDATES = 50  # inputs with one answer; a token that more of them hold singles out none
PROBES = 3  # of an input's rarest tokens


def same_questions(tasks: Sequence[Task]) -> Iterator[tuple[int, int]]:
    """Pairs of positions in `tasks`. The links that they make do not depend on the tasks' order."""
    copies: dict[Tokens, list[int]] = defaultdict(list)
    for position, task in enumerate(tasks):
        copies[_tokens(task.question) or (task.id,)].append(position)
    questions = list(copies)
    by_answer: dict[Tokens, set[int]] = defaultdict(set)
    for number, positions in enumerate(copies.values()):
        yield from pairwise(positions)
        for position in positions:
            by_answer[_tokens(tasks[position].expected)].add(number)
    everything = _Index(questions, range(len(questions)))
    # To memorize one question helps with another only if the answer is the same.
    for answer, numbers in by_answer.items():
        if len(numbers) == 1:
            continue
        is_label = not answer or len(numbers) > min(MOST_SPELLINGS, len(questions) / 2)
        for one, other in _Index(questions, numbers).candidates():
            pair = sorted((questions[one], questions[other]))
            if _is_respelled(pair[0], pair[1], is_label, everything):
                yield copies[questions[one]][0], copies[questions[other]][0]


def _tokens(value: object) -> Tokens:
    parts = [value[key] for key in sorted(value)] if isinstance(value, dict) else value
    text = " ".join(map(str, leaves(parts)))
    if not text.isascii():
        text = ACCENTS.sub("", unicodedata.normalize("NFD", plain(text)))
    token = ASCII_TOKEN if text.isascii() else ANY_TOKEN
    text = CONTRACTION.sub(lambda found: CONTRACTIONS[found[0]], THOUSANDS.sub("", text.lower()))
    return tuple(token.findall(PUNCTUATION.sub(" ", text.rstrip(f"{MARKS} \n"))))


class _Index:
    """Some of the questions, by the tokens that they hold."""

    def __init__(self, questions: Sequence[Tokens], numbers: Iterable[int]) -> None:
        self._questions, self._numbers = questions, numbers

    @cached_property
    def _holders(self) -> dict[str, set[int]]:
        holders = defaultdict(set)
        for number in self._numbers:
            for token in self._questions[number]:
                holders[token].add(number)
        return holders

    def candidates(self) -> set[tuple[int, int]]:
        """Pairs that share a rare token, where one holds nearly all of the other's tokens."""
        holders, pairs = self._holders, set()
        tokens = {
            number: {*self._questions[number]} - FILLERS - FRAMING for number in self._numbers
        }
        for number, own in tokens.items():
            shared = sorted((len(holders[t]), t) for t in own if len(holders[t]) > 1)
            rare = [holders[token] for count, token in shared[:PROBES] if count <= MOST_CANDIDATES]
            for other in set().union(*rare) - {number}:
                if len(own - tokens[other]) <= min(MOST_TYPOS, len(own) / 2):
                    pairs.add((min(number, other), max(number, other)))
        return pairs

    def are_as_common(self, tokens: Iterable[str]) -> bool:
        """Whether all recur, and none more than twice as often as another."""
        counts = [len(self._holders[token]) for token in tokens]
        return min(counts) > 1 and max(counts) <= 2 * min(counts)

    def is_template(self, tokens: Iterable[str]) -> bool:
        rarest_first = sorted((self._holders[token] for token in set(tokens)), key=len)
        return len(set.intersection(*rarest_first)) > MOST_SPELLINGS


def _is_respelled(one: Tokens, other: Tokens, is_label: bool, everything: _Index) -> bool:
    """Whether the two differ only by typos, fillers, and words added at either end."""
    one, other = (tuple(t for t in tokens if t not in FILLERS) for tokens in (one, other))
    if one == other:
        return True
    return _aligns(one, other, is_label, everything) or (
        not is_label and _aligns(_unframed(one), _unframed(other), is_label, everything)
    )


def _unframed(tokens: Tokens) -> Tokens:
    said = [position for position, token in enumerate(tokens) if token not in FRAMING]
    return tokens[said[0] : said[-1] + 1] if said else ()


def _aligns(one: Tokens, other: Tokens, is_label: bool, everything: _Index) -> bool:
    if abs(len(one) - len(other)) > LEAST_SHARED * max(len(one), len(other)):
        return False
    shared: list[str] = []
    added: list[str] = []
    typos = done = other_done = 0
    for start, other_start, size in Indel.opcodes(one, other).as_matching_blocks():
        own, others = one[done:start], other[other_done:other_start]
        if own and others and _is_typo(own, others):
            # Names may differ by a letter too, but a typo is much rarer than the right word.
            if is_label and len(own) == len(others) and everything.are_as_common([*own, *others]):
                return False
            typos += 1
        elif (own and others) or ((own or others) and shared and size):
            return False
        else:
            added += own or others
        shared += one[start : start + size]
        done, other_done = start + size, other_start + size
    if typos > MOST_TYPOS or len(shared) + typos < LEAST_SHARED * max(len(one), len(other)):
        return False
    if added and len(shared) + typos < SHORTEST_QUESTION:
        return False
    if is_label and any(map(str.isdigit, "".join(added))):
        return False
    could_fill_a_slot = added or (typos and is_label)
    return bool(shared) and not (could_fill_a_slot and everything.is_template(shared))


def _is_typo(one: Tokens, other: Tokens) -> bool:
    """Whether the words differ by a slip or by their spacing. Numbers never do."""
    first, second = "".join(one), "".join(other)
    length = max(len(first), len(second))
    if not (first + second).isalpha() or length < SHORTEST_TYPO:
        return first == second and first.isalpha()
    return OSA.distance(first, second) <= (2 if length >= LONG_WORD else 1)
