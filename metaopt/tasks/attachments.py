"""The files that a task's row names, such as an image or a PDF."""

from __future__ import annotations

import logging
import os
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from pydantic_core import from_json

from metaopt.config import TasksConfig
from metaopt.credentials import is_secret_file
from metaopt.digests import CACHES, digest, files_digest
from metaopt.errors import InputError
from metaopt.records import STARTING_FILES, Task, Workspace, leaves
from metaopt.tasks.rows import is_blank, loose

log = logging.getLogger(__name__)

COLUMN = "files"
SEPARATORS = re.compile(r"[\n;,|]")


def attach_files(tasks: list[Task], config: TasksConfig, root: Path) -> list[Task]:
    """Gives a workspace to each task that names files, which are found from `root`."""
    stated = config.columns.get("files")
    columns = [stated] if isinstance(stated, str) else [COLUMN] if stated is None else stated
    if stated is None and COLUMN not in map(loose, {name for t in tasks for name in t.extra}):
        return tasks
    named = [list(_names(task, columns, config, root)) for task in tasks]
    if stated is None and not any(_exists(root, name) for names in named for name in names):
        if any(named):
            log.warning("The column %r names no file in %s, so it is read as text.", COLUMN, root)
        return tasks
    if not any(named):
        return tasks
    bare = Workspace(root, is_row=True)  # so that every rollout starts in the same way
    tables = set(map(os.path.realpath, config.paths))
    return [
        _with_files(task, names, tables, root) if names else replace(task, workspace=bare)
        for task, names in zip(tasks, named, strict=True)
    ]


def by_folder(paths: Iterable[Path]) -> Iterator[Path]:
    """The paths, with a folder in place of all that it holds, which is quicker to hide."""
    names = defaultdict(set)
    for path in paths:
        names[path.parent].add(path.name)
    for folder, named in names.items():
        is_whole = len(named) > 1 and {path.name for path in folder.iterdir()} - CACHES <= named
        yield from [folder] if is_whole else map(folder.joinpath, named)


def _names(task: Task, columns: Sequence[str], config: TasksConfig, root: Path) -> Iterator[str]:
    given = config.columns.get("input", "input")
    cells = {**task.extra, **({given: task.input} if isinstance(given, str) else task.input)}
    wanted = set(map(loose, columns))
    for cell in (value for name, value in cells.items() if loose(name) in wanted):
        with suppress(ValueError, TypeError):
            cell = from_json(cell) if str(cell).startswith("[") else cell
        for leaf in (str(leaf).replace("\\", "/") for leaf in leaves(cell) if not is_blank(leaf)):
            parts = [leaf] if _exists(root, leaf.strip()) else SEPARATORS.split(leaf)
            yield from filter(None, map(str.strip, parts))


def _exists(root: Path, name: str) -> bool:
    return os.path.exists(root / name)  # noqa: PTH110  (it takes any text, however long)


def _with_files(task: Task, names: Sequence[str], tables: set[str], root: Path) -> Task:
    """A file keeps its path, unless that leads out of `root`: then it keeps its name."""
    files: dict[str, str] = {}
    for name in map(os.path.normpath, names):
        if not _exists(root, name):
            raise InputError(f"{task.where}: there is no file {name!r:.200} in {root}.")
        source = Path(os.path.normpath(root / name))
        shown = Path(source.name if name.startswith(("/", "../")) else name)
        for file in sorted(source.rglob("*")) if source.is_dir() else [source]:
            place = str(shown / file.relative_to(source))
            if is_secret_file(place) or os.path.realpath(file) in tables:
                raise InputError(f"{task.where}: {file} holds keys or tasks, so no agent gets it.")
            if file.is_file() and files.setdefault(place, str(file)) != str(file):
                raise InputError(f"{task.where}: two of its files are named {place!r}.")
    if not files:
        raise InputError(f"{task.where}: {names[0]!r} holds no file.")
    mark = digest(sorted(files_digest(Path(file)) for file in files.values()))
    workspace = Workspace(root, files, is_row=True)
    return replace(task, extra={**task.extra, STARTING_FILES: mark}, workspace=workspace)
