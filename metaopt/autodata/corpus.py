"""The documents of a corpus, one at a time: a folder, a single file, or a table of texts."""

from __future__ import annotations

import logging
import os
import re
from collections.abc import Callable, Iterator
from contextlib import closing
from pathlib import Path

from metaopt.cdr.operators.latex import remove_comments
from metaopt.errors import InputError
from metaopt.records import Task
from metaopt.tasks import SUFFIXES, iter_rows
from metaopt.tasks.rows import is_blank
from metaopt.text import passages, scrub

log = logging.getLogger(__name__)

MAX_FILE_BYTES = 200_000_000
TEXT_COLUMNS = ("text", "document", "input", "content")
FOLDER_TABLES = (
    ".jsonl",
    ".ndjson",
    ".parquet",
)  # a CSV or JSON file among documents is rarely one
_UNSEEN = "script style template noscript title nav footer svg"  # not head, which may stay open
_BLOCKS = "p div br li tr dt dd h1 h2 h3 h4 h5 h6 pre blockquote section article table"
_TEX_END = re.compile(r"\\(?:end\{document\}|begin\{thebibliography\})")


class Unreadable(InputError):
    """One file gives no text."""


def read_corpus(path: Path, max_characters: int, column: str | None = None) -> Iterator[Task]:
    """A long document gives several tasks, which share a group and so stay in one split."""
    if not path.exists():
        raise InputError(f"{path}: no such file or folder. Check the path.")
    read = _table if is_table(path) else _file
    found = False
    for name, text in _folder(path, column) if path.is_dir() else read(path, path.name, column):
        found = True
        yield from cut_up(Task(scrub(name), text), max_characters)
    if not found:
        mend = f"Add files that end in {_endings()}" if path.is_dir() else "Add rows with a `text`"
        raise InputError(f"{path}: holds no documents. {mend}.")


def cut_up(task: Task, max_characters: int) -> list[Task]:
    text = scrub(task.input.replace("\r\n", "\n").replace("\r", "\n").strip())
    parts = [part.strip() for part in passages(text, max_characters) if part.strip()]
    if len(parts) == 1:
        return [Task(task.id, text, None, task.group, task.split, where=task.where)]
    return [
        Task(f"{task.id}#{n}", part, None, task.group or task.id, task.split, where=task.where)
        for n, part in enumerate(parts, 1)
    ]


def is_table(path: Path) -> bool:
    return path.suffix.lower() in SUFFIXES and not path.is_dir()


def _folder(folder: Path, column: str | None) -> Iterator[tuple[str, str]]:
    skipped, first_fault, top = 0, "", folder.resolve()
    for file in _walk(folder):
        try:
            if not file.resolve().is_relative_to(top):  # documents go to a provider
                raise Unreadable(f"{file}: it links to a file outside the folder.")
            yield from _file(file, file.relative_to(folder).as_posix(), column)
        except Unreadable as fault:
            skipped, first_fault = skipped + 1, first_fault or str(fault)
    if skipped:
        log.warning("Files left out of the corpus: %d. The first is %s", skipped, first_fault)


def _walk(folder: Path) -> Iterator[Path]:
    """In order of name. Hidden files are where keys live."""
    for parent, folders, files in os.walk(folder):
        folders[:] = sorted(name for name in folders if not name.startswith("."))
        paths = (Path(parent, name) for name in sorted(files) if not name.startswith("."))
        yield from filter(Path.is_file, paths)


def _file(file: Path, name: str, column: str | None) -> Iterator[tuple[str, str]]:
    if file.suffix.lower() in FOLDER_TABLES:
        yield from _table(file, name, column)
        return
    reader = _READERS.get(file.suffix.lower())
    if reader is None:
        raise Unreadable(f"{file}: its name does not end in {_endings()}.")
    try:
        if file.stat().st_size > MAX_FILE_BYTES:
            raise Unreadable(f"{file}: it is over {MAX_FILE_BYTES // 10**6} MB. Split it.")
        text = reader(file)
    except UnicodeDecodeError:
        raise Unreadable(f"{file}: it is not UTF-8 text. Save it as UTF-8.") from None
    except OSError as error:
        raise Unreadable(f"{file}: {error.strerror}.") from None
    if "\0" in text:
        raise Unreadable(f"{file}: it holds NUL bytes. Save it as UTF-8 text.")
    if not text.strip():
        raise Unreadable(
            f"{file}: it holds no text.{' A scan needs OCR first.' * (reader is _pdf)}"
        )
    yield name, text


def _table(file: Path, name: str, column: str | None) -> Iterator[tuple[str, str]]:
    wanted, blanks = [column] if column else TEXT_COLUMNS, 0
    for number, row in enumerate(iter_rows(file, columns=[*wanted, "id"]), 1):
        present = [label for label in wanted if label in row.values]
        if not present:
            raise InputError(
                f"{row.where}: no column {wanted[0]!r} among {list(row.values)!r:.200}. Name the"
                " one that holds the documents with --column."
            )
        text, label = row.values[present[0]], row.values.get("id")
        if isinstance(text, dict | list):
            raise InputError(f"{row.where}: {present[0]} should be text, not {text!r:.60}.")
        if is_blank(text):
            blanks += 1
        else:
            yield f"{name}:{number}" if is_blank(label) else str(label).strip(), str(text)
    if blanks:
        log.warning("%s: rows left out for having no text: %d.", file, blanks)


def _text(file: Path) -> str:
    return file.read_text(encoding="utf-8-sig")


def _latex(file: Path) -> str:
    """The body stays LaTeX, which models read well and which keeps the mathematics."""
    source = remove_comments(_text(file))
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


def _endings() -> str:
    return ", ".join((*_READERS, *FOLDER_TABLES))


_READERS: dict[str, Callable[[Path], str]] = {
    **dict.fromkeys((".txt", ".md", ".markdown", ".rst"), _text),
    **dict.fromkeys((".html", ".htm"), _html),
    ".tex": _latex,
    ".pdf": _pdf,
}
