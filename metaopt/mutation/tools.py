"""The analyzer's and the editor's tools. A class's docstring is what the model reads about it."""

from __future__ import annotations

import re
from contextlib import suppress
from dataclasses import dataclass
from fnmatch import fnmatch
from typing import Any

from pydantic import BaseModel, Field

from metaopt.errors import BudgetExhausted
from metaopt.mutation.brief import Brief
from metaopt.mutation.evidence import FOLDER, Evidence, describe_attempt
from metaopt.mutation.rules import Refused
from metaopt.mutation.workspace import Workspace
from metaopt.text import clip, passages

MOST_LISTED, MOST_MATCHES = 300, 60
TRIES, TASKS_PER_TRY = 3, 4


@dataclass
class Desk:
    """One conversation's view of the files and the evidence."""

    brief: Brief
    evidence: Evidence
    workspace: Workspace
    page: int = 20_000  # characters that one tool call may return
    tries: int = 0
    summary: str | None = None  # set once the edit is finished

    @classmethod
    def of(cls, brief: Brief) -> Desk:
        return cls(
            brief, Evidence(brief), Workspace(brief.bench.vault, brief.bench.rules, brief.tree)
        )

    def paths(self, pattern: str) -> list[str]:
        paths = [*self.workspace.paths(), *(FOLDER + name for name in self.evidence.files)]
        pattern = "" if pattern in (".", "/") else pattern.removeprefix("./")
        return [path for path in paths if path.startswith(pattern) or fnmatch(path, pattern)]

    def read(self, path: str) -> str:
        if not path.startswith(FOLDER):
            return self.workspace.read(path.removeprefix("./")).replace("\r\n", "\n")
        if page := self.evidence.files.get(path.removeprefix(FOLDER)):
            return page()
        raise Refused(f"There is no {path}. List {FOLDER} to see what there is.")

    def listing(self, paths: list[str]) -> str:
        def label(path: str) -> str:
            if not (entry := self.workspace.vault.entry(self.workspace.tree, path)):
                return path
            locked = ", protected" * bool(self.workspace.rules.why_not(path))
            return f"{path} ({self.workspace.vault.size(entry):,} bytes{locked})"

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


class Tool(BaseModel, defer_build=True):
    @classmethod
    def name(cls) -> str:
        return re.sub(r"(?<!^)(?=[A-Z])", "_", cls.__name__).lower()

    @classmethod
    def declaration(cls) -> dict[str, Any]:
        schema = cls.model_json_schema()
        described = {"name": cls.name(), "description": " ".join(schema.pop("description").split())}
        return {"type": "function", "function": described | {"parameters": schema}}

    async def use(self, desk: Desk) -> str:
        raise NotImplementedError


class ListFiles(Tool):
    """List the repo's files, and the traces and history under `evidence:`."""

    path: str = Field("", description="A prefix or a glob, such as evidence:traces/*fail*")

    async def use(self, desk: Desk) -> str:
        return desk.listing(desk.paths(self.path))


class ReadFile(Tool):
    """Read a file of the repo, a trace or an earlier attempt. A long one comes in pages."""

    path: str
    offset: int = Field(0, ge=0, description="The character to start from")

    async def use(self, desk: Desk) -> str:
        text, end = desk.read(self.path), self.offset + desk.page
        more = f"\n[{len(text) - end:,} more characters: read on from offset {end}]"
        return text[self.offset : end] + more * (end < len(text)) or "[empty]"


class Search(Tool):
    """Find a regular expression, ignoring case, in the repo and the evidence."""

    pattern: str
    path: str = Field("", description="A prefix or a glob that narrows the search")

    async def use(self, desk: Desk) -> str:
        import regex  # unlike `re`, it has a timeout

        try:
            pattern = regex.compile(self.pattern, regex.IGNORECASE | regex.MULTILINE)
        except regex.error:
            pattern = regex.compile(regex.escape(self.pattern), regex.IGNORECASE)
        found: list[str] = []
        for path in desk.paths(self.path):
            try:
                text = desk.read(path)
                for _, match in zip(range(10), pattern.finditer(text, timeout=1), strict=False):
                    around = text[max(match.start() - 100, 0) : match.start() + 200]
                    found.append(f"{path} at offset {match.start()}: {around!r}")
            except Refused:
                continue
            except TimeoutError:
                raise Refused("The pattern is too slow. Use a simpler one.") from None
            if len(found) >= MOST_MATCHES:
                return "\n".join([*found, "... there may be more; narrow the search."])
        return "\n".join(found) or "No match."


class Replace(Tool):
    """Replace one passage of a file. `old` must occur exactly once."""

    path: str
    old: str
    new: str

    async def use(self, desk: Desk) -> str:
        return desk.workspace.replace(self.path.removeprefix("./"), self.old, self.new)


class WriteFile(Tool):
    """Replace the whole content of a file, or create one."""

    path: str
    content: str
    create: bool = Field(False, description="True when the file is meant to be a new one")

    async def use(self, desk: Desk) -> str:
        try:
            return desk.workspace.write(self.path.removeprefix("./"), self.content, self.create)
        except Refused as refusal:
            raise Refused(f"{refusal}{' A new file needs `create`.' * (not self.create)}") from None


class MoveFile(Tool):
    """Rename a file. Mend whatever refers to it yourself."""

    path: str
    destination: str

    async def use(self, desk: Desk) -> str:
        return desk.workspace.move(self.path, self.destination)


class DeleteFile(Tool):
    """Delete a file."""

    path: str

    async def use(self, desk: Desk) -> str:
        return desk.workspace.delete(self.path)


class TryCandidate(Tool):
    """Run the agent, as edited so far, on up to 4 train tasks. Can be used 3 times."""

    tasks: list[str] = Field([], description="Task ids. Default: the first failures and a pass")

    async def use(self, desk: Desk) -> str:
        brief, bench, tree = desk.brief, desk.brief.bench, desk.workspace.tree
        usual = [trace.task.id for trace in (*brief.failures[:3], *brief.passes[:1])]
        ids = list(dict.fromkeys(self.tasks or usual))[:TASKS_PER_TRY]
        if unknown := [task for task in ids if task not in bench.train]:
            raise Refused(f"No train task has the id {unknown[0]!r}. A trace's title gives its id.")
        if desk.tries >= TRIES:
            raise Refused("No tries are left. Finish with your best version.")
        bench.rules.check(brief.tree, tree)
        desk.tries += 1
        tasks = [bench.train[task] for task in ids]
        try:
            rollouts = await bench.evaluator.evaluate(
                tree, "train", tasks, f"try {brief.attempt.id}"
            )
        except BudgetExhausted:
            raise Refused("The budget allows no more tries. Finish without one.") from None
        pages = [desk.evidence.add(f"tries/{desk.tries}-", brief.trace(r)) for r in rollouts]
        return "\n\n".join(f"{page}\n{clip(desk.read(page), desk.page // 8)}" for page in pages)


class Finish(Tool):
    """Submit the edit. If it breaks a rule, you are told, and can mend it."""

    summary: str = Field(description="A commit subject: what the edit changes, in the imperative")

    async def use(self, desk: Desk) -> str:
        desk.finish(self.summary)
        return "Submitted."


READING: tuple[type[Tool], ...] = (ListFiles, ReadFile, Search)
CHANGING: tuple[type[Tool], ...] = (Replace, WriteFile, MoveFile, DeleteFile, TryCandidate, Finish)
EDITING = READING + CHANGING
