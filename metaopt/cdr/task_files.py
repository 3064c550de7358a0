"""Task rows from a file, or from a folder such as a copy of the released dataset."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from itertools import chain
from pathlib import Path

from metaopt.cdr.rows import PromptedRow, digest
from metaopt.errors import InputError
from metaopt.tasks import Row, iter_rows
from metaopt.tasks.splits import least_linked

_COLUMNS = list(PromptedRow.model_fields)


def read_task_rows(path: Path) -> Iterator[tuple[Row, PromptedRow]]:
    """Each row as it stands and as parsed. One that several files hold counts once."""
    seen: dict[tuple[str, str], tuple[str, int]] = {}
    for raw in _folder_rows(path) if path.is_dir() else iter_rows(path, columns=_COLUMNS):
        row = PromptedRow.parse(raw)
        key = row.source_track or row.track, row.instance_id
        content = hash((row.input_text, row.status, row.reference_text, *row.operator_sequence))
        if key not in seen:
            seen[key] = raw.where, content
            yield raw, row
        elif seen[key][1] != content:
            raise InputError(
                f"{raw.where}: the instance_id {row.instance_id!r:.60} is also that of another "
                f"task, at {seen[key][0]}. Give each task its own."
            )
    if not seen:
        raise InputError(f"{path}: holds no CDR-Bench tasks. `metaopt cdr build` writes some.")


def in_tracks(
    rows: Sequence[PromptedRow], tracks: Sequence[str], path: Path
) -> Callable[[PromptedRow], bool]:
    """A test for the rows of these tracks, or of any if none is named. Each must occur."""
    present = {name for row in rows for name in (row.track, row.source_track) if name}
    if absent := set(tracks) - present:
        names = ", ".join(sorted(present))
        raise InputError(f"{path}: no rows of the track {min(absent)!r}. Choose among: {names}.")
    return lambda row: not tracks or row.track in tracks or row.source_track in tracks


def _folder_rows(folder: Path) -> Iterator[Row]:
    """A dataset may also hold manifests and results, and the same rows in both formats."""
    for suffix in ("jsonl", "parquet"):
        found = False
        for file in sorted(folder.rglob(f"*.{suffix}")):
            rows = iter_rows(file, columns=_COLUMNS)
            if (first := next(rows, None)) and "input_text" in first.values:
                found = True
                yield from chain([first], rows)
        if found:
            return


def document_groups(rows: Sequence[PromptedRow]) -> list[str]:
    """Give each row a name shared by all rows linked to it by a text, a source or a group."""
    return least_linked([_links(row) for row in rows])


def _links(row: PromptedRow) -> list[str]:
    """The least of them names the group, so a document keeps its split when tasks are rebuilt."""
    named = {
        "document": row.source_record_id,
        "group": row.group,
        "sample": row.base_sample_id,
        "text": digest(*row.input_text.casefold().split()),
        "variants": row.order_group_instance_id,
    }
    return [f"{kind} {name}" for kind, name in named.items() if name]
