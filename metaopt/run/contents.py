"""The text inside a file, whether it is compressed, archived, or a workbook or a database."""

from __future__ import annotations

import base64
import bz2
import gzip
import json
import lzma
import pickletools
import re
import sqlite3
import tarfile
import warnings
import zipfile
from collections.abc import Callable, Iterable, Iterator
from contextlib import closing
from functools import partial
from io import BytesIO
from typing import IO, Any

LARGEST_UNPACKED = 2**28  # bytes from one file, so that no archive can fill the memory
DEEPEST = 4  # such as a workbook in a tar file in a gzip file
NOT_TEXT = re.compile("[\0-\6\ufffd]")
STRING = re.compile("[^\0-\10\16-\37\ufffd]{8,}")  # in a binary file; shorter runs are noise
TAG = re.compile(r"<[^<>]*>")


class Contents:
    """Yields a file's texts. Afterwards, `is_complete` says whether they were all that it holds."""

    def __init__(self, content: bytes) -> None:
        self.is_complete = True
        self._content = content
        self._room = LARGEST_UNPACKED

    def __iter__(self) -> Iterator[str]:
        return self._texts(self._content, 0)

    def _texts(self, content: bytes, depth: int) -> Iterator[str]:
        reader = next((read for mark, read in FORMATS if mark.match(content)), None)
        if reader and depth < DEEPEST:
            try:
                for part in reader(content):
                    if isinstance(part, str):
                        self._spend(len(part))
                        yield part
                    else:
                        self._spend(len(unpacked := part.read(self._room + 1)))
                        yield from self._texts(unpacked, depth + 1)
                return
            except Exception:  # Each format's library has its own errors for a damaged file.
                self.is_complete = False
        encoding = json.detect_encoding(content)  # UTF-8, UTF-16 or UTF-32
        text = content.decode(encoding, errors="replace")
        is_guess = encoding.endswith(("-le", "-be"))  # from zeros, with no byte-order mark
        if not (is_guess or NOT_TEXT.search(text)):
            yield text
            return
        self.is_complete = False
        if b"\0" not in content:
            yield from (text, content.decode("cp1252", errors="replace"))  # Excel's own for CSV
            return
        yield "\n".join(STRING.findall(text))
        if not encoding.startswith("utf-8"):  # A binary file may only begin like the others.
            yield "\n".join(STRING.findall(content.decode(errors="replace")))

    def _spend(self, size: int) -> None:
        if size > self._room:
            self._room = 0
            raise MemoryError
        self._room -= size


Parts = Iterator[str | IO[bytes]]  # texts, and files that may hold more


def _compressed(open_file: Callable[[BytesIO], Any], content: bytes) -> Parts:
    with open_file(BytesIO(content)) as file:
        yield file


def _zip(content: bytes) -> Parts:
    with zipfile.ZipFile(BytesIO(content)) as archive:
        members = [member for member in archive.infolist() if not member.is_dir()]
        if sum(member.file_size for member in members) > LARGEST_UNPACKED:
            raise MemoryError
        names = set(archive.namelist())
        is_document = not names.isdisjoint(("[Content_Types].xml", "content.xml"))
        for member in members:
            if is_document and member.filename.endswith(".xml"):
                # A word processor may cut a word into runs, which belong together again.
                xml = archive.read(member).decode(errors="replace")
                yield TAG.sub(" ", re.sub(r"</w:t></w:r><w:r\b.*?<w:t\b[^>]*>", "", xml))
            elif not (is_document and member.filename.startswith("docProps/")):
                yield archive.open(member)
    if "xl/workbook.xml" in names:  # Its XML keeps a row's texts apart from its numbers.
        yield from _workbook(content)


def _workbook(content: bytes) -> Parts:
    from openpyxl import load_workbook

    with warnings.catch_warnings(action="ignore"):
        book = load_workbook(BytesIO(content), read_only=True, data_only=True)
    with closing(book):
        for sheet in book.worksheets:
            sheet.reset_dimensions()
            yield _table(sheet.values)


def _tar(content: bytes) -> Parts:
    with tarfile.open(fileobj=BytesIO(content), mode="r:") as archive:
        for member in archive:
            if member.isfile() and (file := archive.extractfile(member)):
                yield file


def _parquet(content: bytes) -> Parts:
    from pyarrow import parquet

    for batch in parquet.ParquetFile(BytesIO(content)).iter_batches():
        yield _table(row.values() for row in batch.to_pylist())


def _sqlite(content: bytes) -> Parts:
    with closing(sqlite3.connect(":memory:")) as database:
        # Two bytes of the header ask for a write-ahead log, which memory cannot have.
        database.deserialize(content[:18] + b"\1\1" + content[20:])
        yield "\n".join(database.iterdump())
    yield content.decode(errors="replace")  # Deleted rows stay in the file.


def _pdf(content: bytes) -> Parts:
    from pypdfium2 import PdfDocument

    with closing(PdfDocument(content)) as document:
        text = "\n".join(page.get_textpage().get_text_range() for page in document)
    if not text.strip():
        raise ValueError("the pages are pictures")
    yield text


def _pickle(content: bytes) -> Parts:
    """Lists the pickle's values without loading it, which would run its code."""
    values = [
        value
        for code, value, _ in pickletools.genops(content)
        if not code.name.endswith(("PUT", "GET", "FRAME", "PROTO"))
    ]
    yield _table([[value for value in values if not isinstance(value, bytes | bytearray)]])
    yield from (BytesIO(value) for value in values if isinstance(value, bytes | bytearray))


def _base64(content: bytes) -> Parts:
    yield content.decode()
    yield BytesIO(base64.b64decode(content))


def _table(rows: Iterable[Iterable[object]]) -> str:
    return "\n".join("\t".join(str(cell) for cell in row if cell is not None) for row in rows)


# By their first bytes, since a copy may have any name.
FORMATS: list[tuple[re.Pattern[bytes], Callable[[bytes], Parts]]] = [
    (re.compile(rb"\x1f\x8b"), partial(_compressed, gzip.open)),
    (re.compile(rb"BZh\d1AY"), partial(_compressed, bz2.open)),
    (re.compile(rb"\xfd7zXZ"), partial(_compressed, lzma.open)),
    (re.compile(rb"PK\x03\x04"), _zip),
    (re.compile(rb".{257}ustar[\0 ]", re.DOTALL), _tar),
    (re.compile(rb"PAR1"), _parquet),
    (re.compile(rb"SQLite format 3\0"), _sqlite),
    (re.compile(rb"%PDF-"), _pdf),
    (re.compile(rb"\x80[\x02-\x05]"), _pickle),
    (re.compile(rb"[A-Za-z0-9+/]{60}[A-Za-z0-9+/\r\n]*=*\s*\Z"), _base64),
]
