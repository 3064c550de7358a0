"""Mappers that cut parts out of LaTeX source."""

from __future__ import annotations

import re

from metaopt.cdr.operators.registry import register_mapper
from metaopt.markup import remove_comments

_BACK_MATTER = re.compile(
    r"\\(?:appendix|begin\{(?:references|REFERENCES|thebibliography)\}|(bibliography\{))"
)
_HEADING = re.compile(r"\\(?:chapter|part|(?:sub){0,2}section|(paragraph))\*?([\[{])")
_SUBPARAGRAPH = re.compile(r"\}\\subparagraph\*?(?=([\[{]))")


@register_mapper("remove_bibliography_mapper")
def remove_bibliography(text: str) -> str:
    last_brace = text.rfind("}")
    for match in _BACK_MATTER.finditer(text):
        if not match[1] or match.end() <= last_brace:
            return text[: match.start()]
    return text


register_mapper("remove_comments_mapper")(remove_comments)


@register_mapper("remove_header_mapper")
def remove_header(text: str, drop_no_head: bool = True) -> str:
    """`drop_no_head` has no effect in the benchmark either."""
    limits = _title_limits(text, text.rfind("}"))
    closes = (m.start() for m in _SUBPARAGRAPH.finditer(text) if m.end() < limits[m[1]])
    paragraph_limits = _title_limits(text, max(closes, default=-1))
    for heading in _HEADING.finditer(text):
        if heading.start(2) < (paragraph_limits if heading[1] else limits)[heading[2]]:
            return text[heading.start() :]
    return text


def _title_limits(text: str, close: int) -> dict[str, int]:
    """The positions before which `{title}` or `[short]{title}` must open to end at `close`."""
    return {"{": close, "[": text.rfind("]{", 0, max(close, 0))}
