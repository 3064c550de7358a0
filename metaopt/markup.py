"""Removing comments from LaTeX, HTML and code, in time that is linear in their length."""

import re

import regex

HTML_COMMENT = regex.compile(r"<!--(?:.*?-->|.*+(*SKIP)(*FAIL))", regex.DOTALL)
_TEX = re.compile(
    r"\\(?:documentclass|(?:begin|end|title|author)\{|(?:sub)?section|usepackage|maketitle"
    r"|bibliography)"
)
_INLINE_COMMENT = re.compile(r"(?<!\\)%.*")
_COMMENT_LINE = re.compile(r"(?m)^%.*\n?")
_CODE_COMMENT_LINE = regex.compile(r"(?m)^[\s\x1c-\x1f]*+(?:(?:#|//).*\n?|(*SKIP)(*FAIL))")


def remove_comments(text: str, inline: bool = True, multiline: bool = True) -> str:
    result = HTML_COMMENT.sub("", text)
    if _TEX.search(text):
        result = _INLINE_COMMENT.sub("", result) if inline else result
        return _COMMENT_LINE.sub("", result) if multiline else result
    if text.lstrip().startswith(("#", "//")):
        return _CODE_COMMENT_LINE.sub("", result)
    return result
