"""A diff as files, hunks and lines."""

from __future__ import annotations

import re
from io import StringIO
from typing import NamedTuple

from unidiff.patch import PatchSet

from metaopt.git import CandidateRepo

NOTES = {
    "new": "new file mode",
    "deleted": "deleted file mode",
    "mode changed": "old mode",
    "binary": "GIT binary patch",
}


class Line(NamedTuple):
    sign: str  # "+", "-" or " "
    number: int  # in the new file, or in the old one for a line that was removed
    text: str


class FileDiff(NamedTuple):
    path: str
    note: str  # such as "new" or "renamed from a.py"
    hunks: list[list[Line]]

    def lines(self, sign: str) -> list[str]:
        return [line.text for hunk in self.hunks for line in hunk if line.sign == sign]

    def stat(self) -> dict[str, str | int]:
        counts = {"added": len(self.lines("+")), "removed": len(self.lines("-"))}
        return {"path": self.path, "note": self.note, **counts}


def diff_text(repo: CandidateRepo, before: str, after: str) -> str:
    return repo.patch(before, after).decode(errors="backslashreplace")


def parse_diff(text: str) -> list[FileDiff]:
    return [_parse_file(section) for section in f"\n{text}".split("\ndiff --git ")[1:]]


def _parse_file(section: str) -> FileDiff:
    """Parses one file's diff. unidiff trips over quotes and spaces, so it gets only the hunks."""
    header, mark, body = section.partition("\n@@ ")
    paths = header.partition("\n")[0]
    renamed = dict(re.findall(r"^rename (from|to) (.*)", header, re.MULTILINE))
    path = _unquote(renamed["to"]) if renamed else _unquote(paths[: len(paths) // 2])[len("a/") :]
    notes = [note for note, start in NOTES.items() if f"\n{start}" in header]
    notes += [f"renamed from {_unquote(renamed['from'])}"] if renamed else []
    patch = StringIO(f"--- a\n+++ b{mark}{body}\n", newline="\n")
    hunks = [
        [
            Line(
                line.line_type,
                line.target_line_no or line.source_line_no or 0,
                line.value.removesuffix("\n").removesuffix("\r"),
            )
            for line in hunk
            if line.line_type in ("+", "-", " ")
        ]
        for hunk in (PatchSet(patch)[0] if mark else ())
    ]
    return FileDiff(path, ", ".join(notes), hunks)


def _unquote(path: str) -> str:
    """Unquotes a path. A control character keeps git's escape, which is fit to show."""
    return re.sub(r'\\(["\\])', r"\1", path[1:-1]) if path.startswith('"') else path


def changed_lines(files: list[FileDiff]) -> int:
    return sum(len(file.lines(sign)) for file in files for sign in "+-")
