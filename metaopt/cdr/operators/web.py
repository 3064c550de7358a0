"""Mappers for markup and links."""

from __future__ import annotations

import html
import re
from collections.abc import Iterator

import regex

from metaopt.cdr.operators.patterns import replace
from metaopt.cdr.operators.registry import register_mapper
from metaopt.markup import HTML_COMMENT

_COPYRIGHT = regex.compile("copyright", regex.IGNORECASE)
_LEADING_REMARKS = re.compile(r"(?:(?://|#|--).*\n?|\n)*+")
_TAG = regex.compile(r"<[^>\n]++(*SKIP)>")
_ENDLESS_NUMBER = re.compile(r"&#(?=[0-9]{100})0*([0-9]{1,8})[0-9]*")

_TAIL_CHARACTER = r"""[^\s<>()\[\]{}'"`]"""
_TAIL = re.compile(f"{_TAIL_CHARACTER}*")
_LOCAL_PART = r"[a-z0-9._%+-]++"
_ADDRESS = rf"{_LOCAL_PART}@[a-z0-9.-]+\.[a-z]{{2,}}"
# Each form, and whether a tail follows it. They need `re`'s idea of a boundary, and `re` has no
# (*SKIP), so what is outside the first group is there to be passed over.
_LINK_FORMS = [
    (re.compile(form, re.IGNORECASE), has_tail)
    for form, has_tail in [
        (rf"\b((?:https?|ftp)://|www\d{{0,3}}\.)(?={_TAIL_CHARACTER})", True),
        (r"\b(?:([a-z0-9][a-z0-9.-]+\.[a-z]{2,24}/)|[a-z0-9][a-z0-9.-]*)", True),
        (rf"\b(mailto:{_ADDRESS})", False),
        (rf"\b(?:({_ADDRESS})|{_LOCAL_PART})", False),
    ]
]
_LINK_SIGN = re.compile(r"(?:://|@|www|\.[a-z]{2,24}/)\S*", re.IGNORECASE)  # to the word's end


@register_mapper("clean_copyright_mapper")
def clean_copyright(text: str) -> str:
    before, _, rest = text.partition("/*")
    comment, closed, after = rest.partition("*/")
    if closed:
        return before + after if _COPYRIGHT.search(comment) else text
    return _LEADING_REMARKS.sub("", text, count=1)


@register_mapper("clean_html_mapper")
def clean_html(text: str, repl: str = "") -> str:
    bare = replace(_TAG, repl, replace(HTML_COMMENT, repl, text))
    return html.unescape(shorten_references(bare))


def shorten_references(markup: str) -> str:
    """Python refuses to read a number of thousands of digits. Eight mean the same here."""
    return _ENDLESS_NUMBER.sub(r"&#\1", markup)


@register_mapper("clean_links_mapper")
def clean_links(text: str, repl: str = "") -> str:
    kept, position = [], 0
    for offset, stretch in _stretches_with_a_sign(text):
        for start, end in _links(stretch):
            kept.append(text[position : offset + start])
            position = offset + end
    return repl.join([*kept, text[position:]])


def _stretches_with_a_sign(text: str) -> Iterator[tuple[int, str]]:
    """The stretches that may hold a link, with their offsets. The rest needs no slow search."""
    done = 0
    for sign in _LINK_SIGN.finditer(text):
        start = max(done, *(text.rfind(gap, done, sign.start()) for gap in " \n"))
        done = sign.end()
        yield start, text[start:done]


def _links(text: str) -> Iterator[tuple[int, int]]:
    """Find links as one pattern of alternatives would, but with one scan for each form."""
    upcoming = [(_next_link(form, text, 0), form, tail) for form, tail in _LINK_FORMS]
    while found := [(link.start(), rank) for rank, (link, *_) in enumerate(upcoming) if link]:
        link, _, has_tail = upcoming[min(found)[1]]
        assert link
        tail = _TAIL.match(text, link.end()) if has_tail else None
        end = (tail or link).end()
        yield link.start(), end
        upcoming = [
            (_next_link(form, text, end) if link and link.start() < end else link, form, tail)
            for link, form, tail in upcoming
        ]


def _next_link(form: re.Pattern[str], text: str, position: int) -> re.Match[str] | None:
    return next((match for match in form.finditer(text, position) if match[1]), None)
