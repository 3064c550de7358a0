"""The analyzer's and the editor's tools. A class's docstring is what the model reads about it."""

from __future__ import annotations

import json
import re
from collections.abc import Sequence
from typing import Annotated, Any

from pydantic import AfterValidator, BaseModel, Field, ValidationError

from metaopt.chat import ToolCall
from metaopt.editing.brief import NoEdit
from metaopt.editing.experiments import FAILURES_SHOWN
from metaopt.editing.rules import Refused
from metaopt.editing.session import EditSession
from metaopt.records import ReasonCode
from metaopt.text import clip

MOST_MATCHES = 60
LONGEST_FOOTER = 200  # characters after a page, which say how to read on

RepoPath = Annotated[str, AfterValidator(lambda path: path.removeprefix("./"))]


class Tool(BaseModel, defer_build=True):
    @classmethod
    def name(cls) -> str:
        return re.sub(r"(?<!^)(?=[A-Z])", "_", cls.__name__).lower()

    @classmethod
    def declaration(cls) -> dict[str, Any]:
        schema = json.loads(json.dumps(cls.model_json_schema()), object_hook=_without_noise)
        described = {"name": cls.name(), "description": " ".join(schema.pop("description").split())}
        return {"type": "function", "function": described | {"parameters": schema}}

    async def use(self, session: EditSession) -> str:
        raise NotImplementedError


def _without_noise(schema: dict[str, Any]) -> dict[str, Any]:
    """A title only repeats a name, and an empty default goes without saying."""
    return {
        key: value
        for key, value in schema.items()
        if not ((key == "title" and isinstance(value, str)) or (key == "default" and not value))
    }


class ListFiles(Tool):
    """List the repo's files, and the traces and history under `evidence:`."""

    path: RepoPath = Field("", description="A prefix or a glob, such as evidence:history/")

    async def use(self, session: EditSession) -> str:
        return session.listing(session.paths(self.path))


class ReadFile(Tool):
    """Read a file of the repo, a trace or an earlier attempt. A long one comes in pages."""

    path: RepoPath
    offset: int = Field(0, ge=0, description="The character to start from")

    async def use(self, session: EditSession) -> str:
        text, end = session.read(self.path), self.offset + session.page
        more = f"\n[{len(text) - end:,} more characters: read on from offset {end}]"
        return text[self.offset : end] + (more if end < len(text) else "") or "[empty]"


class SearchFiles(Tool):
    """Find a regular expression, ignoring case, in the repo and the evidence."""

    pattern: str
    path: RepoPath = Field("", description="A prefix or a glob that narrows the search")

    async def use(self, session: EditSession) -> str:
        import regex  # unlike `re`, it has a timeout

        try:
            pattern = regex.compile(self.pattern, regex.IGNORECASE | regex.MULTILINE)
        except regex.error:
            pattern = regex.compile(regex.escape(self.pattern), regex.IGNORECASE)
        found: list[str] = []
        for path in session.paths(self.path):
            try:
                text = session.read(path)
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

    async def use(self, session: EditSession) -> str:
        return session.workspace.replace(self.path, self.old, self.new)


class WriteFile(Tool):
    """Replace the whole content of a file, or create one."""

    path: RepoPath
    content: str
    create: bool = Field(False, description="True when the file is meant to be a new one")

    async def use(self, session: EditSession) -> str:
        try:
            return session.workspace.write(self.path, self.content, self.create)
        except Refused as refusal:
            advice = "" if self.create else " A new file needs `create`."
            raise Refused(f"{refusal}{advice}") from None


class MoveFile(Tool):
    """Rename a file. Fix whatever refers to it yourself."""

    path: RepoPath
    destination: RepoPath

    async def use(self, session: EditSession) -> str:
        return session.workspace.move(self.path, self.destination)


class DeleteFile(Tool):
    """Delete a file."""

    path: RepoPath

    async def use(self, session: EditSession) -> str:
        return session.workspace.delete(self.path)


class RunTasks(Tool):
    """Run the agent on train tasks, and see which were fixed and broken since their last run."""

    tasks: list[str] = Field([], description="Default: all, or a sample if rollouts are expensive")
    unedited: bool = Field(False, description="Run the agent as it was before your changes")
    show: int = Field(FAILURES_SHOWN, ge=0, description="How many remaining failures to list")

    async def use(self, session: EditSession) -> str:
        tree = _version(session, self.unedited)
        return await session.experiments.run_tasks(tree, self.tasks, session.page, self.show)


class RunInputs(Tool):
    """Run the agent on inputs of your own, and see its answers. Each takes one rollout."""

    inputs: list[str] = Field(min_length=1)
    unedited: bool = Field(False, description="Run the agent as it was before your changes")

    async def use(self, session: EditSession) -> str:
        return await session.experiments.run_inputs(_version(session, self.unedited), self.inputs)


class RunScript(Tool):
    """Run a shell command in a throw-away copy of the repo as edited so far, with no model or
    network. Stdin has a JSON line for each train task: task, input, expected, passed, got."""

    command: str

    async def use(self, session: EditSession) -> str:
        tree = session.workspace.tree
        return await session.experiments.run_script(tree, self.command, session.page)


class CommitChanges(Tool):
    """Commit your changes since the last commit, as the fix for one cause."""

    summary: str = Field(description="A commit subject, in the imperative")
    causes: list[int] = Field([], description="The number of the cause that it fixes")

    async def use(self, session: EditSession) -> str:
        session.commit(self.summary, self.causes)
        return "Committed."


class Undo(Tool):
    """Discard your uncommitted changes or, if there are none, your last commit."""

    async def use(self, session: EditSession) -> str:
        return session.undo()


class Finish(Tool):
    """Submit your commits. Any uncommitted changes become the last one."""

    summary: str = Field("", description="The subject for uncommitted changes, if any")

    async def use(self, session: EditSession) -> str:
        if session.faults:
            return (
                f"Held back: {'; '.join(dict.fromkeys(session.faults))}. Read the results above."
                " Repair what needs it, or call `finish` again to submit your work as it is."
            )
        session.finish(self.summary)
        return "Submitted."


class Decline(Tool):
    """End with no change at all, because nothing is left that a general change could fix."""

    reason: str

    async def use(self, session: EditSession) -> str:
        if session.commits:
            raise Refused("You have commits. Call `finish` to submit them, or `undo` them first.")
        raise NoEdit(f"The editor declined: {self.reason}", ReasonCode.DECLINED)


def _version(session: EditSession, unedited: bool) -> str:
    tree = session.brief.tree if unedited else session.workspace.tree
    if tree not in (session.brief.tree, session.head):
        session.workspace.rules.check(session.head, tree)
    return tree


async def use_tool(session: EditSession, tools: Sequence[type[Tool]], call: ToolCall) -> str:
    """The result of a model's call, or what was wrong with it."""
    named = {tool.name(): tool for tool in tools}
    if session.is_over:
        return "Not run: it came after you had submitted."
    try:
        if call.name not in named:
            raise Refused(f"Not run. The tools that you can use now are: {', '.join(named)}.")
        result = await named[call.name].model_validate_json(call.arguments).use(session)
    except (ValidationError, Refused) as error:
        session.faults.append(f"a call of `{call.name}` failed")
        return f"Error: {explain(error) if isinstance(error, ValidationError) else error}"
    return clip(result, session.page + LONGEST_FOOTER)


def explain(error: ValidationError) -> str:
    return "; ".join(f"{'.'.join(map(str, e['loc']))}: {e['msg']}" for e in error.errors()[:5])


READING: tuple[type[Tool], ...] = (ListFiles, ReadFile, SearchFiles)
CHANGING: tuple[type[Tool], ...] = (Replace, WriteFile, MoveFile, DeleteFile, CommitChanges, Undo)
TESTING: tuple[type[Tool], ...] = (RunTasks, RunInputs, RunScript)
EDITING = READING + CHANGING + TESTING + (Finish, Decline)
