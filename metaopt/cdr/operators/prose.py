"""Mappers for characters, words and sentences."""

from __future__ import annotations

import re
import string
import unicodedata
from collections.abc import Callable
from functools import cache
from itertools import groupby
from typing import Literal, cast

import regex

from metaopt.cdr.operators.registry import register_mapper
from metaopt.errors import InputError

SYMBOLS = "◆●■►▼▲▴∆▻▷❖♡□"
_SKIPPED_ABOVE = 80_000  # characters; the benchmark's builder leaves longer texts as they are

_PUNCTUATION = {
    character: plain
    for characters, plain in {
        "，、": ",",
        "。": ".",
        "．": ". ",
        "“”„«»《》「」１": '"',
        "´’": "'",
        "∶：": ":",
        "？": "?",
        "！": "!",
        "；": ";",
        "（": "(",
        "）": ")",
        "～": "~",
        "％": "%",
        "–━►": "-",
        "—": " - ",
        "…": "...",
        "\u3008": "<",
        "\u3009": ">",
        "【": "[",
        "】": "]",
    }.items()
    for character in characters
}
_ODD_SPACE = re.compile("[\t\x84\xa0\u2000-\u200d\u202f\u205f\u2060\u3000\ufffc]")
_TOKEN = re.compile(r"(\S+)")
# In turn. A closing quote also ends a sentence after a brace, a 2 or a 6, as in the benchmark.
_SENTENCE_ENDS = [
    re.compile(f"({end})([^’”])") for end in ("[.!?。！？]", "……", "[.!?。！？…{}26][’”]")
]
_SPECIAL = re.compile("[^a-zA-Z0-9\u4e00-\u9fa5\t ]+")
_SUSPECT_LINE = re.compile(r"(?m)^[\t -%'-~]*+.+\n?")  # more than printable ASCII, or an `&`
# Each takes ftfy quadratic time, and has a short equivalent.
_PILE_OF_MARKS = regex.compile(r"\p{M}{200,}+")
_ESCAPED_OVER_AND_OVER = re.compile("&(?:amp;|AMP;|#0{0,4}38;|#[xX]0{0,4}26;){8,}+")

NormalForm = Literal["NFC", "NFKC", "NFD", "NFKD"]


@register_mapper("fix_unicode_mapper")
def fix_unicode(text: str, normalization: str = "NFC") -> str:
    import ftfy

    form = normalization.upper() or "NFC"
    if form not in ("NFC", "NFKC", "NFD", "NFKD"):
        raise InputError(f"normalization should be NFC, NFKC, NFD or NFKD, not {normalization!r}.")
    # ftfy goes line by line, and decodes entities up to the first line that has a `<`.
    markup = text.rfind("\n", 0, text.index("<")) + 1 if "<" in text else len(text)
    config = ftfy.TextFixerConfig(normalization=cast(NormalForm, form), explain=False)

    def repaired(part: str, config: ftfy.TextFixerConfig) -> str:
        repair = cache(lambda line: ftfy.fix_text(_with_marks_sorted(line), config))
        return _SUSPECT_LINE.sub(lambda line: repair(line[0]), part)

    plain = repaired(_ESCAPED_OVER_AND_OVER.sub("&amp;", text[:markup]), config)
    return plain + repaired(text[markup:], config._replace(unescape_html=False))


def _with_marks_sorted(line: str) -> str:
    return _PILE_OF_MARKS.sub(lambda pile: _in_canonical_order(pile[0]), line)


def _in_canonical_order(marks: str) -> str:
    decomposed = "".join(unicodedata.normalize("NFD", mark) for mark in marks)
    runs = groupby(decomposed, key=lambda mark: unicodedata.combining(mark) > 0)
    return "".join("".join(sorted(run, key=unicodedata.combining)) for _, run in runs)


@register_mapper("punctuation_normalization_mapper")
def normalize_punctuation(text: str) -> str:
    return _replace_each(text, _PUNCTUATION)


@register_mapper("remove_specific_chars_mapper")
def remove_specific_chars(text: str, chars_to_remove: str | list[str] = SYMBOLS) -> str:
    return _replace_each(text, {item: "" for item in chars_to_remove if len(item) == 1})


def _replace_each(text: str, replacements: dict[str, str]) -> str:
    """Replace each key. On text that is not ASCII, `str.translate` is many times slower."""
    for old, new in replacements.items():
        text = text.replace(old, new)
    return text


@register_mapper("whitespace_normalization_mapper")
def normalize_whitespace(text: str) -> str:
    return _ODD_SPACE.sub(" ", text.strip())


@register_mapper("remove_words_with_incorrect_substrings_mapper")
def remove_words_with_substrings(
    text: str, substrings: tuple[str, ...] = ("http", "www", ".com", "href", "//")
) -> str:
    if len(text) > _SKIPPED_ABOVE or not substrings:
        return text
    unwanted = re.compile("|".join(re.escape(part.lower()) for part in substrings))

    def holds_one(part: str) -> bool:
        return bool(unwanted.search(part.lower()))

    lines = text.split("\n")
    return "\n".join(_remove_words(line, holds_one) if holds_one(line) else line for line in lines)


@register_mapper("remove_long_words_mapper")
def remove_long_words(text: str, min_len: int = 1, max_len: int = 0) -> str:
    shortest, longest = min_len or 1, max_len or len(text)
    return _remove_words(text, lambda word: not shortest <= len(word) <= longest)


def _remove_words(text: str, unwanted: Callable[[str], bool]) -> str:
    gone = {token for token in set(text.split()) if unwanted(token.strip(string.punctuation))}
    return "".join([part for part in _TOKEN.split(text) if part not in gone]) if gone else text


@register_mapper("remove_repeat_sentences_mapper")
def remove_repeat_sentences(
    text: str,
    lowercase: bool = False,
    ignore_special_character: bool = True,
    min_repeat_sentence_length: int = 2,
) -> str:
    if len(text) > _SKIPPED_ABOVE:
        return text
    seen = set()

    def is_new(sentence: str) -> bool:
        key = sentence.strip().lower() if lowercase else sentence.strip()
        if ignore_special_character:
            key = _SPECIAL.sub("", key)
        repeated = key in seen and len(key) >= min_repeat_sentence_length
        seen.add(key)
        return not repeated

    lines = text.split("\n")
    return "\n".join(line and "".join(filter(is_new, _sentences(line))) for line in lines)


def _sentences(line: str) -> list[str]:
    for end in _SENTENCE_ENDS:
        line = end.sub(lambda found: f"{found[1]}\n{found[2]}", line)
    return line.split("\n")
