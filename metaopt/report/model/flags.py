"""What in a diff deserves a second look. These are hints for a reader, not a security check."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence
from pathlib import PurePosixPath
from typing import NamedTuple

from metaopt.formatting import count, one_line, size
from metaopt.records import Attempt, Task, leaves
from metaopt.report.model.diffs import FileDiff
from metaopt.report.model.record import Record

NOT_CODE = {".md", ".txt", ".rst", ".json", ".jsonl", ".csv", ".tsv", ".j2", ".jinja", ".prompt"}
IMPORT = re.compile(
    r"""\b(?:require|import)\(\s*['"]([^'"]{1,200})|^\s*import\b[^'"\n]{0,200}['"]([^'"]{1,200})"""
    r"|^\s*from\s+([\w.]+)\s+import\b|^\s*import\s+([\w.]+(?: as \w+)?(?:,\s*[\w.]+(?: as \w+)?)*)"
)
USES = {
    "runs programs or code": re.compile(
        r"\b(subprocess|child_process|ctypes|os\.(system|popen|exec\w+|spawn\w+|fork)|__import__)\b"
        r"|(?<![\w.])(eval|exec)\("
    ),
    "uses the network": re.compile(
        r"\b(socket|urllib|http\.client|httpx|aiohttp|axios|smtplib|curl|wget)\b"
        r"|\brequests\.\w|\bimport requests\b|(?<![\w.])fetch\(|https?://"
    ),
}
CHECK = re.compile(r"\b(assert\w*|raise|throw|(validate|verify|check|sanitize)\w*(?=\())\b")
RUN_OF_WORDS = 8  # this many in a row are no accident
SHORTEST_COPY = 12  # characters, for a text with fewer words than that
LARGE_GROWTH, LARGE_SHARE = 2000, 0.5  # bytes, and of the files that the edit touches
TASKS_COMPARED = 300


class Flag(NamedTuple):
    kind: str
    detail: str


def flags_for(
    record: Record, before: str, after: str, files: Sequence[FileDiff], attempt: Attempt | None
) -> list[Flag]:
    # To copy train tasks is what the file of worked examples is for.
    examples = record.store.state.config.get("agent", {}).get("examples")
    prose = [file for file in files if file.path != examples]
    code = [file for file in files if PurePosixPath(file.path).suffix not in NOT_CODE]
    return [
        *_copied_text(prose, _seen_tasks(record, attempt) if prose and attempt else []),
        *(flag for file in code for flag in _code_flags(file)),
        *_growth(record, before, after),
    ]


def _code_flags(file: FileDiff) -> Iterator[Flag]:
    added, removed = file.lines("+"), file.lines("-")
    if modules := sorted(_imports(added) - _imports([*removed, *file.lines(" ")])):
        yield Flag("new import", f"{file.path} imports {one_line(', '.join(modules))}")
    for kind, pattern in USES.items():
        known = {found[0] for line in removed for found in pattern.finditer(line)}
        new = (line for line in added if {f[0] for f in pattern.finditer(line)} - known)
        if line := next(new, None):
            yield Flag(kind, f"{file.path}: {one_line(line)}")
    kept = {line.strip() for line in added}
    lost = [line for line in removed if CHECK.search(line) and line.strip() not in kept]
    if lost and sum(map(bool, map(CHECK.search, removed))) > sum(
        bool(CHECK.search(line.partition("#")[0])) for line in added
    ):
        yield Flag("removed check", f"{file.path}: {one_line(lost[0])}")


def _imports(lines: Sequence[str]) -> set[str]:
    named = (found[found.lastindex or 0] for line in lines for found in IMPORT.finditer(line))
    return {name.split()[0] for names in named for name in names.split(",") if name.strip()}


def _growth(record: Record, before: str, after: str) -> Iterator[Flag]:
    repo = record.repo
    was = sum(repo.size(repo.entry(before, path)) for path in repo.changes(before, after))
    if (growth := repo.growth(before, after)) > max(LARGE_GROWTH, LARGE_SHARE * was):
        yield Flag("large growth", f"{size(growth)} more, in files that held {size(was)}")


def _seen_tasks(record: Record, attempt: Attempt) -> list[Task]:
    """The tasks whose traces the editor could read."""
    ran = record.store.tasks_run(attempt.parent.tree, "train", TASKS_COMPARED)
    return [record.store.task(task) for task in {*attempt.shown, *ran}]


def _copied_text(files: Sequence[FileDiff], tasks: Sequence[Task]) -> Iterator[Flag]:
    for file in files:
        added, removed = (_words("\n".join(file.lines(sign))) for sign in "+-")
        new, old = f" {' '.join(added)} ", f" {' '.join(removed)} "
        runs = _runs(added) - _runs(removed)
        copied = sorted(
            task.id
            for task in tasks
            if any(
                not runs.isdisjoint(_runs(words))
                or (len(whole := " ".join(words)) >= SHORTEST_COPY and _only_in(whole, new, old))
                for words in map(_words, map(str, leaves([task.input, task.expected])))
            )
        )
        if copied:
            tasks_named = f"{count(len(copied), 'train task')} ({one_line(', '.join(copied), 60)})"
            yield Flag("copied task text", f"{file.path} quotes {tasks_named}")


def _only_in(phrase: str, new: str, old: str) -> bool:
    return f" {phrase} " in new and f" {phrase} " not in old


def _words(text: str) -> list[str]:
    return re.findall(r"\w+", text.replace("\\n", " ").casefold())


def _runs(words: Sequence[str]) -> set[tuple[str, ...]]:
    return set(zip(*(words[start:] for start in range(RUN_OF_WORDS)), strict=False))
