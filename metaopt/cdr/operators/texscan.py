"""Finds environments and commands in LaTeX source, in time that unclosed ones cannot inflate."""

from __future__ import annotations

import re
from bisect import bisect_left
from collections.abc import Iterable, Iterator
from functools import cached_property
from typing import Literal, NamedTuple


class Found(NamedTuple):
    start: int
    end: int
    body: str  # an environment's content, or a command's argument
    option: str = ""


class TexSource:
    def __init__(self, text: str) -> None:
        self.text = text

    def environments(self, names: str) -> Iterator[Found]:
        """`names` is a pattern. Each runs to the nearest end of the same name."""
        unclosed, position = set(), 0
        for begin in re.finditer(rf"\\begin\{{({names})\}}", self.text):
            if begin.start() < position or begin[1] in unclosed:
                continue
            closer = f"\\end{{{begin[1]}}}"
            if (end := self.text.find(closer, begin.end())) < 0:
                unclosed.add(begin[1])
                continue
            position = end + len(closer)
            yield Found(begin.start(), position, self.text[begin.end() : end])

    def commands(
        self, names: str, option: Literal["may", "must", "none"] = "may", *, nested: bool = True
    ) -> Iterator[Found]:
        """Each `\\name[option]{argument}`. Unless `nested`, the first `}` ends the argument."""
        follows = {"may": r"[\[{]", "must": r"\[", "none": r"\{"}[option]
        position = 0
        for name in re.finditer(rf"\\(?:{names})(?={follows})", self.text):
            if name.start() < position:
                continue
            bracket, brace = name.end(), name.end()
            if self.text[bracket] == "[":
                bracket, brace = self._option_end(bracket)
                if brace > bracket + 1 and option != "must":  # only a subfigure allows a space
                    continue
            if not self.text.startswith("{", brace):
                continue
            close = self._partners.get(brace, -1) if nested else self._next_closing_brace(brace)
            if close > (brace if nested else brace + 1):
                position = close + 1
                body, inside = self.text[brace + 1 : close], self.text[name.end() + 1 : bracket]
                yield Found(name.start(), position, body, inside)

    def without(self, parts: Iterable[Found]) -> str:
        kept, position = [], 0
        for part in sorted(parts):
            kept.append(self.text[position : part.start])
            position = max(position, part.end)
        return "".join([*kept, self.text[position:]])

    def _option_end(self, position: int) -> tuple[int, int]:
        """The next `]`, and the end of the whitespace after it."""
        return self._option_ends[bisect_left(self._option_ends, (position,))]

    def _next_closing_brace(self, position: int) -> int:
        index = bisect_left(self._closing_braces, position)
        return self._closing_braces[index] if index < len(self._closing_braces) else -1

    @cached_property
    def _option_ends(self) -> list[tuple[int, int]]:
        return [match.span() for match in re.finditer(r"\]\s*|\Z", self.text)]

    @cached_property
    def _closing_braces(self) -> list[int]:
        return [match.start() for match in re.finditer(r"\}", self.text)]

    @cached_property
    def _partners(self) -> dict[int, int]:
        partners, opened = {}, []
        for brace in re.finditer("[{}]", self.text):
            if brace[0] == "{":
                opened.append(brace.start())
            elif opened:
                partners[opened.pop()] = brace.start()
        return partners
