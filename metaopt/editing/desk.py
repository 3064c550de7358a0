"""What one attempt's analyzer and editor can look at."""

from __future__ import annotations

from contextlib import suppress
from dataclasses import dataclass
from fnmatch import fnmatch

from metaopt.editing.brief import Brief
from metaopt.editing.evidence import FOLDER, Evidence, describe_attempt
from metaopt.editing.rules import Refused
from metaopt.editing.workspace import Workspace
from metaopt.text import passages

MOST_LISTED = 300


@dataclass
class Desk:
    brief: Brief
    evidence: Evidence
    workspace: Workspace
    page: int = 20_000  # characters that one tool call may return
    tries: int = 0
    summary: str | None = None  # set once the edit is finished

    @classmethod
    def of(cls, brief: Brief) -> Desk:
        return cls(
            brief, Evidence(brief), Workspace(brief.bench.repo, brief.bench.rules, brief.tree)
        )

    def paths(self, pattern: str) -> list[str]:
        paths = [*self.workspace.paths(), *(FOLDER + name for name in self.evidence.files)]
        pattern = "" if pattern in (".", "/") else pattern
        return [path for path in paths if path.startswith(pattern) or fnmatch(path, pattern)]

    def read(self, path: str) -> str:
        if not path.startswith(FOLDER):
            return self.workspace.read(path).replace("\r\n", "\n")
        if page := self.evidence.files.get(path.removeprefix(FOLDER)):
            return page()
        raise Refused(f"There is no {path}. List {FOLDER} to see what there is.")

    def listing(self, paths: list[str]) -> str:
        def label(path: str) -> str:
            if not (entry := self.workspace.repo.entry(self.workspace.tree, path)):
                return path
            locked = ", protected" * bool(self.workspace.rules.why_not(path))
            return f"{path} ({self.workspace.repo.size(entry):,} bytes{locked})"

        more = [f"... and {len(paths) - MOST_LISTED} more"] * (len(paths) > MOST_LISTED)
        return "\n".join([*map(label, paths[:MOST_LISTED]), *more]) or "Nothing matches."

    def repo_view(self, room: int) -> str:
        """The file list, and as many editable files as fit, smallest first."""
        texts = {}
        for path in self.workspace.editable(MOST_LISTED):
            with suppress(Refused):
                texts[path] = self.read(path)
        parts = [next(passages(self.listing(self.workspace.paths()), room // 4))]
        for path in sorted(texts, key=lambda path: len(texts[path])):
            if sum(map(len, parts)) + len(texts[path]) <= room:
                parts.append(f'<file path="{path}">\n{texts[path]}\n</file>')
        return "\n\n".join(parts)

    def finish(self, summary: str) -> None:
        self.workspace.rules.check(self.workspace.parent, self.workspace.tree)
        if earlier := self.brief.earlier_attempt(self.workspace.tree):
            raise Refused(
                f"This exact change was made before. {describe_attempt(earlier)} Try another."
            )
        self.summary = summary
