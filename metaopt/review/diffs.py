"""A diff as files, hunks and lines."""

from __future__ import annotations

from io import StringIO
from typing import NamedTuple

from unidiff.patch import PatchSet

from metaopt.git import Vault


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


def diff_text(vault: Vault, before: str, after: str) -> str:
    return vault.patch(before, after).decode(errors="backslashreplace")


def parse_diff(text: str) -> list[FileDiff]:
    files = []
    for file in PatchSet(StringIO(text, newline="\n")):
        header = "".join(file.patch_info or ())
        notes = {
            "new": "\nnew file mode" in header,
            "deleted": "\ndeleted file mode" in header,
            f"renamed from {file.source_file.removeprefix('a/')}": "\nrename from" in header,
            "mode changed": "\nold mode" in header,
            "binary": file.is_binary_file,
        }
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
            for hunk in file
        ]
        files.append(FileDiff(file.path, ", ".join(filter(notes.get, notes)), hunks))
    return files


def changed_lines(files: list[FileDiff]) -> int:
    return sum(len(file.lines(sign)) for file in files for sign in "+-")
