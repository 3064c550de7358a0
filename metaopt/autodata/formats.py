"""The text of one document: plain text, Markdown, HTML, LaTeX or PDF."""

from __future__ import annotations

import re
from collections.abc import Callable
from contextlib import closing
from pathlib import Path

from metaopt.markup import remove_comments
from metaopt.tasks.folders import Unreadable, read_text

MAX_FILE_BYTES = 200_000_000
_UNSEEN = "script style template noscript title nav footer svg"  # not head, which may stay open
_BLOCKS = "p div br li tr dt dd h1 h2 h3 h4 h5 h6 pre blockquote section article table"
_TEX_END = re.compile(r"\\(?:end\{document\}|begin\{thebibliography\})")


def read_document(file: Path) -> str:
    reader = READERS[file.suffix.lower()]
    try:
        if file.stat().st_size > MAX_FILE_BYTES:
            raise Unreadable(f"{file}: it is over {MAX_FILE_BYTES // 10**6} MB. Split it.")
        text = reader(file)
    except OSError as error:
        raise Unreadable(f"{file}: {error.strerror}.") from None
    if "\0" in text:  # as from HTML
        raise Unreadable(f"{file}: it holds NUL bytes. Save it as UTF-8 text.")
    if not text.strip():
        fix = " A scan needs OCR first." if reader is _pdf else ""
        raise Unreadable(f"{file}: it holds no text.{fix}")
    return text


def _latex(file: Path) -> str:
    """The body stays LaTeX, which models read well and which keeps the mathematics."""
    source = remove_comments(read_text(file))
    return _TEX_END.split(source.split(r"\begin{document}", 1)[-1], 1)[0]


def _html(file: Path) -> str:
    from bs4 import BeautifulSoup
    from bs4.element import NavigableString, Tag

    unseen, blocks = set(_UNSEEN.split()), set(_BLOCKS.split())
    pieces: list[str] = []
    # Each entry is a node and whether it is inside <pre>. Plain text closes a block.
    waiting: list[tuple[object, bool]] = [(BeautifulSoup(file.read_bytes(), "html.parser"), False)]
    while waiting:
        node, verbatim = waiting.pop()
        if isinstance(node, Tag) and node.name not in unseen:
            edge = "\n" if node.name in blocks else ""
            pieces.append({"td": " | ", "th": " | ", "sup": "^", "sub": "_"}.get(node.name, edge))
            inside = verbatim or node.name == "pre"
            waiting += [(edge, True), *((child, inside) for child in reversed(node.contents))]
        elif type(node) in (str, NavigableString):  # not a comment or a doctype
            pieces.append(str(node) if verbatim else re.sub(r"\s+", " ", str(node)))
    lines = (line.rstrip() for line in "".join(pieces).split("\n"))
    return "\n".join(line if line.startswith("  ") else line.lstrip() for line in lines if line)


def _pdf(file: Path) -> str:
    from pypdfium2 import PdfDocument, PdfiumError

    try:
        with closing(PdfDocument(file)) as document:
            pages = [page.get_textpage().get_text_bounded() for page in document]
    except PdfiumError as error:
        raise Unreadable(f"{file}: it cannot be read as a PDF: {error}") from None
    # PDFium marks a word that was hyphenated at a line's end.
    return re.sub("[\0\x02\ufffe]", "", "\n\n".join(pages))


READERS: dict[str, Callable[[Path], str]] = {
    **dict.fromkeys((".txt", ".md", ".markdown", ".rst"), read_text),
    **dict.fromkeys((".html", ".htm"), _html),
    ".tex": _latex,
    ".pdf": _pdf,
}
