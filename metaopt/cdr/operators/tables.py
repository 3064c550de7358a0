"""The mapper that keeps only a page's tables.

The benchmark reads them from a Beautiful Soup tree. This follows that tree's rules on the same
parser without building it, since a deep tree takes quadratic time to build and to search.
"""

from __future__ import annotations

import html
import html.entities
import html.parser
import re
from bisect import bisect_left
from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Literal

from metaopt.cdr.operators.patterns import Allowance
from metaopt.cdr.operators.registry import register_mapper
from metaopt.cdr.operators.web import shorten_references

_VOID = re.compile(
    "area|base|basefont|bgsound|br|col|command|embed|frame|hr|image|img|input|isindex|keygen|link"
    "|menuitem|meta|nextid|param|source|spacer|track|wbr"
)
_NOT_TEXT = ("script", "style", "template", "rt", "rp")
_KEYWORD = re.compile(r"[\w.-]*", re.ASCII)
_TAG_NAME, _ATTRIBUTE = (vars(html.parser)[f"{part}find_tolerant"] for part in ("tag", "attr"))
_STRAY_BRACKETS = 100  # after the last `>`; the parser reads to the end again for each


@register_mapper("extract_tables_from_html_mapper")
def extract_tables(
    text: str, output_mode: Literal["text"] = "text", text_output_format: Literal["tsv"] = "tsv"
) -> str:
    if not re.search("<table", text, re.IGNORECASE):
        return text
    allowance = Allowance(text, "nested rows and tables repeat each other's text")
    page = _Page(text)

    def paid(output: str) -> str:
        allowance.spend(len(output))
        return output

    rows = [row for row in page.rows if row.cells]
    starts = [row.start for row in rows]
    lines = [
        "\t".join(paid("".join(page.pieces[cell.start : cell.end])) for cell in row.cells)
        for row in rows
    ]
    spans = [(bisect_left(starts, t.start), bisect_left(starts, t.end)) for t in page.tables]
    tables = [paid("\n".join(lines[start:end])) for start, end in spans if end > start]
    return "\n\n".join(tables) if page.tables else text


@dataclass(slots=True)
class _Element:
    """A cell spans pieces of text, a table spans rows, and a row starts at its own number."""

    name: str
    start: int
    end: int = 0
    cells: list[_Element] = field(default_factory=list)


class _Page(html.parser.HTMLParser):
    def __init__(self, text: str) -> None:
        super().__init__(convert_charrefs=False)
        self.tables: list[_Element] = []
        self.rows: list[_Element] = []
        self.pieces: list[str] = []
        self._stack = [_Element("", 0)]
        self._open: Counter[str] = Counter()
        self._voids: Counter[str] = Counter()
        self._pending: list[str] = []
        self._unclosed: set[str] = set()  # kinds of comment and section that have no end left
        self._dead_ends: set[int] = set()  # attributes of tags that never close
        markup, bracket, rest = shorten_references(text).rpartition(">")
        if rest.count("<") > _STRAY_BRACKETS:
            rest = rest.replace("<", "&lt;")
        self.feed(markup + bracket + rest)
        self.close()
        self._close_to("")

    def handle_starttag(self, tag: str, attrs: object) -> None:
        self._end_piece()
        if _VOID.fullmatch(tag):
            self._voids[tag] += 1
            return
        element = _Element(tag, self._position(tag))
        if tag == "table":
            self.tables.append(element)
        elif tag == "tr" and self._open["table"]:
            self.rows.append(element)
        elif tag in ("td", "th") and self._stack[-1].name == "tr":
            self._stack[-1].cells.append(element)
        self._stack.append(element)
        self._open[tag] += 1

    def handle_startendtag(self, tag: str, attrs: object) -> None:
        self._end_piece()
        if not _VOID.fullmatch(tag):
            self.handle_starttag(tag, attrs)
            self.handle_endtag(tag)

    def handle_endtag(self, tag: str) -> None:
        if self._voids[tag]:
            self._voids[tag] -= 1
        elif self._open[tag]:
            self._close_to(tag)
        else:
            self._end_piece()

    def handle_data(self, data: str) -> None:
        self._pending.append(data)

    def handle_entityref(self, name: str) -> None:
        self.handle_data(html.entities.html5.get(f"{name};", f"&{name}"))

    def handle_charref(self, name: str) -> None:
        # html.unescape drops control characters, which the benchmark keeps.
        number = int(name[1:], 16) if name[0] in "xX" else int(name)
        self.handle_data(html.unescape(f"&#{name};") or chr(number))

    def handle_comment(self, data: str) -> None:
        self._end_piece()

    def handle_decl(self, decl: str) -> None:
        self._end_piece()

    def handle_pi(self, data: str) -> None:
        self._end_piece()

    def unknown_decl(self, data: str) -> None:
        self._end_piece()
        if data.upper().startswith("CDATA[") and (piece := data[len("CDATA[") :].strip()):
            self.pieces.append(piece)

    # After a construct that never closes, the parser takes up again just inside it. These spare it
    # from reading to the end of the page each time.

    def parse_comment(self, i: int, report: bool = True) -> int:
        return self._unless_unclosed("<!--", super().parse_comment, i)

    def parse_marked_section(self, i: int, report: bool = True) -> int:
        keyword = _KEYWORD.findall(self.rawdata, i + 3, i + 12)[0].lower()
        try:
            return self._unless_unclosed(keyword, super().parse_marked_section, i)
        except AssertionError:  # how the parser rejects an unknown `<![keyword`
            return self.parse_bogus_comment(i)

    def _unless_unclosed(self, kind: str, parse: Callable[[int], int], start: int) -> int:
        end = -1 if kind in self._unclosed else parse(start)
        if end < 0:
            self._unclosed.add(kind)
        return end

    def parse_starttag(self, i: int) -> int:
        doomed = self._dead_ends and not self._dead_ends.isdisjoint(self._attributes(i))
        end = -1 if doomed else super().parse_starttag(i)
        for place in self._attributes(i) if end < 0 else ():
            if place in self._dead_ends:
                break
            self._dead_ends.add(place)
        return end

    def _attributes(self, tag: int) -> Iterator[int]:
        """Locate each attribute from the end, since the parser drops what it has read."""
        found = _TAG_NAME.match(self.rawdata, tag + 1)
        while found:
            yield len(self.rawdata) - found.end()
            found = _ATTRIBUTE.match(self.rawdata, found.end())

    def _position(self, tag: str) -> int:
        return len(self.rows if tag in ("table", "tr") else self.pieces)

    def _end_piece(self) -> None:
        piece = "".join(self._pending).strip()
        self._pending.clear()
        if piece and not any(map(self._open.get, _NOT_TEXT)):
            self.pieces.append(piece)

    def _close_to(self, tag: str) -> None:
        self._end_piece()
        while True:
            element = self._stack.pop()
            element.end = self._position(element.name)
            self._open[element.name] -= 1
            if element.name == tag:
                return
