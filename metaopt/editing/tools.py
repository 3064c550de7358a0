"""The analyzer's and the editor's tools. A class's docstring is what the model reads about it."""

from __future__ import annotations

import re
from typing import Annotated, Any

from pydantic import AfterValidator, BaseModel, Field

from metaopt.editing.desk import Desk
from metaopt.editing.rules import Refused
from metaopt.errors import BudgetExhausted
from metaopt.text import clip

MOST_MATCHES = 60
TRIES, TASKS_PER_TRY = 3, 4

RepoPath = Annotated[str, AfterValidator(lambda path: path.removeprefix("./"))]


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

    path: RepoPath = Field("", description="A prefix or a glob, such as evidence:traces/*fail*")

    async def use(self, desk: Desk) -> str:
        return desk.listing(desk.paths(self.path))


class ReadFile(Tool):
    """Read a file of the repo, a trace or an earlier attempt. A long one comes in pages."""

    path: RepoPath
    offset: int = Field(0, ge=0, description="The character to start from")

    async def use(self, desk: Desk) -> str:
        text, end = desk.read(self.path), self.offset + desk.page
        more = f"\n[{len(text) - end:,} more characters: read on from offset {end}]"
        return text[self.offset : end] + more * (end < len(text)) or "[empty]"


class Search(Tool):
    """Find a regular expression, ignoring case, in the repo and the evidence."""

    pattern: str
    path: RepoPath = Field("", description="A prefix or a glob that narrows the search")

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

    path: RepoPath
    old: str
    new: str

    async def use(self, desk: Desk) -> str:
        return desk.workspace.replace(self.path, self.old, self.new)


class WriteFile(Tool):
    """Replace the whole content of a file, or create one."""

    path: RepoPath
    content: str
    create: bool = Field(False, description="True when the file is meant to be a new one")

    async def use(self, desk: Desk) -> str:
        try:
            return desk.workspace.write(self.path, self.content, self.create)
        except Refused as refusal:
            raise Refused(f"{refusal}{' A new file needs `create`.' * (not self.create)}") from None


class MoveFile(Tool):
    """Rename a file. Fix whatever refers to it yourself."""

    path: RepoPath
    destination: RepoPath

    async def use(self, desk: Desk) -> str:
        return desk.workspace.move(self.path, self.destination)


class DeleteFile(Tool):
    """Delete a file."""

    path: RepoPath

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
    """Submit the edit. If it breaks a rule, you are told, and can fix it."""

    summary: str = Field(description="A commit subject: what the edit changes, in the imperative")

    async def use(self, desk: Desk) -> str:
        desk.finish(self.summary)
        return "Submitted."


READING: tuple[type[Tool], ...] = (ListFiles, ReadFile, Search)
CHANGING: tuple[type[Tool], ...] = (Replace, WriteFile, MoveFile, DeleteFile, TryCandidate, Finish)
EDITING = READING + CHANGING
