"""The one reader of tables: JSONL, JSON, CSV, TSV, YAML, xlsx and Parquet."""

from __future__ import annotations

import csv
import gzip
import zlib
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from itertools import chain, islice
from pathlib import Path
from typing import Any, TextIO

from pydantic_core import from_json, to_jsonable_python

from metaopt.errors import InputError
from metaopt.tasks.grids import HEADER_WITHIN, Line, filled, find_header, grid_rows, with_header
from metaopt.tasks.limits import MAX_FILE_BYTES, MAX_ROW_CHARACTERS, check_size
from metaopt.tasks.rows import Row, object_rows
from metaopt.tasks.workbooks import workbook_rows

SAMPLE_LINES = 500
_YAML = (".yaml", ".yml")


def read_rows(path: Path, *, columns: Sequence[str] = ()) -> list[Row]:
    """Every row that is not empty.

    `columns` are the names that the caller looks for, required or not. They locate the header
    under a title, and come back in the caller's spelling whatever their case and spacing in the
    file. Cells of CSV and TSV files are text, and an empty cell is "".
    """
    return list(iter_rows(path, columns=columns))


def iter_rows(path: Path, *, columns: Sequence[str] = ()) -> Iterator[Row]:
    """Yield the rows of `read_rows` one at a time."""
    with _reading(path):
        if not path.name.lower().endswith(TASK_SUFFIXES):
            raise InputError(
                f"{path}: should be a file ending in one of {', '.join(_READERS)}. A text file may"
                " add .gz."
            )
        yield from _READERS[_format(path)](path, columns)


def is_document(path: Path) -> bool:
    return _format(path) in (".json", *_YAML)


def read_document(path: Path) -> Any:
    """The one value in a JSON or YAML file, or None if it is JSONL, which often goes by .json."""
    with _reading(path), _open(path) as file:
        text = file.read(MAX_FILE_BYTES + 1 if _is_zipped(path) else -1).rstrip()
    check_size(path, len(text))
    try:
        if _format(path) not in _YAML:
            return from_json(text or "[]") or []
        from metaopt.tasks.yaml_text import parse_yaml

        return parse_yaml(text) or []
    except ValueError as error:
        if _format(path) in _YAML:
            raise InputError(f"{path}: not valid YAML: {error}.") from None
        if str(error).startswith("trailing characters"):
            return None
        raise InputError(f"{path}: {_json_fault(error)}. Write a list of objects.") from None


def _is_zipped(path: Path) -> bool:
    return path.suffix.lower() == ".gz"


def _format(path: Path) -> str:
    return (path.with_suffix("") if _is_zipped(path) else path).suffix.lower()


def _open(path: Path) -> TextIO:
    if _is_zipped(path):
        return gzip.open(path, "rt", encoding="utf-8-sig")
    return path.open(encoding="utf-8-sig")


@contextmanager
def _reading(path: Path) -> Iterator[None]:
    try:
        check_size(path, path.stat().st_size)
        yield
    except (gzip.BadGzipFile, EOFError, zlib.error) as error:
        raise InputError(f"{path}: not a whole gzip file: {error}.") from None
    except OSError as error:
        raise InputError(f"{path}: {error.strerror or error}. Check the path.") from None
    except UnicodeDecodeError as error:
        shown = error.object[max(0, error.start - 30) : error.end + 10]
        raise InputError(
            f'{path}: not UTF-8 text, at {shown!r}. Save it as UTF-8 (in Excel, "CSV UTF-8").'
        ) from None


def _lines(path: Path) -> Iterator[str]:
    with _open(path) as file:
        number = size = 0
        while line := file.readline(MAX_ROW_CHARACTERS + 1):
            number, size = number + 1, size + len(line)
            check_size(path, size)
            if len(line) > MAX_ROW_CHARACTERS:
                raise InputError(
                    f"{path}, line {number}: over the limit of {MAX_ROW_CHARACTERS:,} characters "
                    "a row. Put each row on a line of its own."
                )
            yield line


def _jsonl_rows(path: Path, columns: Sequence[str]) -> Iterator[Row]:
    def objects() -> Iterator[tuple[str, Any]]:
        for number, line in enumerate(_lines(path), 1):
            if line.isspace():
                continue
            where = f"{path}, line {number}"
            try:
                yield where, from_json(line.rstrip())
            except ValueError as error:
                cause = _json_fault(error).replace("line 1 ", "")
                raise InputError(
                    f"{where}: {cause}. Write one whole object on each line."
                ) from None

    return object_rows(objects(), columns)


def _document_rows(path: Path, columns: Sequence[str]) -> Iterator[Row]:
    if (document := read_document(path)) is None:
        return _jsonl_rows(path, columns)
    items = enumerate(_items(document, columns, path), 1)
    return object_rows(((f"{path}, item {number}", item) for number, item in items), columns)


def _json_fault(error: ValueError) -> str:
    if str(error).startswith("recursion limit"):
        return "nested deeper than the limit of 200 levels"
    return f"not valid JSON: {error}"


def _items(document: Any, columns: Sequence[str], path: Path) -> list[Any]:
    """The document's rows, which may be wrapped as in {"tasks": [...]}."""
    if isinstance(document, list):
        return document
    if not isinstance(document, dict):
        return [document]
    if "paragraphs" not in columns:
        with suppress(LookupError, TypeError):
            return _squad_rows(document)
    lists = [k for k, v in document.items() if isinstance(v, list) and v and isinstance(v[0], dict)]
    if not lists or any(key in columns for key in lists):
        if document and all(isinstance(value, list | dict) for value in document.values()):
            raise InputError(
                f'{path}: should be a list of rows. From pandas, save with orient="records".'
            )
        return [document]
    if "evaluators" in lists and "cases" in lists:  # Pydantic Evals
        lists.remove("evaluators")
    if len(lists) > 1:
        raise InputError(f"{path}: holds several lists ({', '.join(lists)}). Give each a file.")
    return list(document[lists[0]])


def _squad_rows(document: Any) -> list[Any]:
    """SQuAD's own files hold questions inside paragraphs inside articles."""
    return [
        {"title": article.get("title"), "context": paragraph["context"], **question}
        for article in document["data"]
        for paragraph in article["paragraphs"]
        for question in paragraph["qas"]
    ]


def _delimited_rows(path: Path, columns: Sequence[str]) -> Iterator[Row]:
    csv.field_size_limit(max(csv.field_size_limit(), MAX_ROW_CHARACTERS))
    lines = _lines(path)
    sample = list(islice(lines, SAMPLE_LINES))
    separators = "\t,;|" if _format(path) == ".tsv" else ",;\t|"
    separator = max(separators, key=lambda separator: _fit(_top(sample, separator), columns))
    spaced = _spaced(_top(sample, separator), columns)
    reader = csv.reader(
        chain(sample, lines), delimiter=separator, skipinitialspace=spaced, strict=True
    )
    return grid_rows(_records(reader, path), columns, str(path))


def _top(sample: list[str], separator: str) -> list[Line]:
    top: list[Line] = []
    with suppress(csv.Error):  # the real pass reports it, with its row
        rows = filled(enumerate(csv.reader(sample, delimiter=separator)))
        top.extend(islice(rows, HEADER_WITHIN))
    return with_header(top)


def _fit(top: list[Line], columns: Sequence[str]) -> tuple[int, int, int]:
    """How many columns the header names, how many rows are as long as it is, and its length."""
    if not top:
        return 0, 0, 0
    position, matches = find_header(top, columns)
    length = len(top[position][1])
    return matches, sum(len(cells) == length > 1 for _, cells in top[position:]), length


def _spaced(top: list[Line], columns: Sequence[str]) -> bool:
    """Whether the header and most rows have a space after a separator."""
    position = find_header(top, columns).position if top else 0
    spaced = [any(c.startswith(" ") for c in cells[1:]) for _, cells in top[position:]]
    return sum(spaced[1:]) > len(spaced[1:]) / 2 and spaced[0]


def _records(reader: Iterable[list[str]], path: Path) -> Iterator[Line]:
    number = 0
    try:
        for number, cells in enumerate(reader, 1):
            yield number, cells
    except csv.Error as error:
        raise InputError(
            f"{path}, row {number + 1}: {error}. A value that opens with a quote must close with "
            'one, and a quote inside it is written twice: "say ""hi""".'
        ) from None


def _parquet_rows(path: Path, columns: Sequence[str]) -> Iterator[Row]:
    try:
        from pyarrow import ArrowException, parquet
    except ImportError:
        raise InputError(f"{path}: reading Parquet needs `pip install pyarrow`.") from None
    try:
        with parquet.ParquetFile(path) as file:
            groups = map(file.metadata.row_group, range(file.num_row_groups))
            check_size(path, sum(group.total_byte_size for group in groups))
            batches = (to_jsonable_python(b.to_pylist()) for b in file.iter_batches(1024))
            items = enumerate(chain.from_iterable(batches), 1)
            yield from object_rows(((f"{path}, row {n}", item) for n, item in items), columns)
    except (ArrowException, ValueError) as error:
        raise InputError(
            f"{path}: not a Parquet file of text, numbers, dates, lists and objects: {error}"
        ) from None


_READERS: dict[str, Callable[[Path, Sequence[str]], Iterator[Row]]] = {
    ".jsonl": _jsonl_rows,
    ".ndjson": _jsonl_rows,
    ".json": _document_rows,
    **dict.fromkeys(_YAML, _document_rows),
    ".csv": _delimited_rows,
    ".tsv": _delimited_rows,
    ".xlsx": workbook_rows,
    ".parquet": _parquet_rows,
}
SUFFIXES = tuple(s for s in _READERS if s not in _YAML)  # In a corpus, YAML is a document.
TASK_SUFFIXES = (*_READERS, *(f"{s}.gz" for s in _READERS if s not in (".xlsx", ".parquet")))
