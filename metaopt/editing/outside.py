"""Editors of the user's own: a coding agent's command, or a Python callable."""

from __future__ import annotations

import re
import traceback
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path

from metaopt.callables import call_user
from metaopt.editing.brief import Brief, NoEdit, Proposal, prompt
from metaopt.editing.desk import Desk
from metaopt.editing.editor import editor_principles
from metaopt.editing.evidence import FOLDER
from metaopt.editing.rules import Refused
from metaopt.errors import MetaoptError
from metaopt.gateway import Caller
from metaopt.git import Entry
from metaopt.git.files import files_of
from metaopt.git.folders import dependency_folders, read_file, walk, write_files
from metaopt.records import ReasonCode
from metaopt.sandbox import Job, Sandbox
from metaopt.sandbox.checkouts import link_dependencies
from metaopt.text import clip, scrub

BRIEF_ROOM = 40_000
FAILURES_IN_A_ROW = 5
MOST_CALLS = 500
SUMMARY = re.compile(r"^[^\w\n]{0,8}Summary:[^\w\n]*(.+)", re.MULTILINE)
LITTER = re.compile(r"\.(aider|claude|codex|cursor|gemini|opencode)")  # a coding agent's own state

EditFunction = Callable[[Mapping[str, str], Brief], Mapping[str, str]]


class Patience:
    """An editor that fails now and then costs an attempt. One that always fails stops the run."""

    failures = 0

    def failed(self, cause: str) -> Exception:
        self.failures += 1
        if self.failures >= FAILURES_IN_A_ROW:
            return MetaoptError(f"The editor failed {self.failures} times in a row: {cause}")
        return NoEdit(f"The editor failed: {cause}", code=ReasonCode.EDITOR_FAILED)


@dataclass
class FunctionEditor(Patience):
    function: EditFunction
    threaded: bool

    async def __call__(self, brief: Brief) -> Proposal:
        repo = brief.bench.repo
        files = files_of(repo, brief.tree)
        if self.threaded:
            brief.history  # noqa: B018  (the store answers only to this thread)
        try:
            edited = await call_user(self.function, dict(files), brief, threaded=self.threaded)
            changes = files.changes_to(edited)
        except Exception:
            raise self.failed(clip(traceback.format_exc(), 1500)) from None
        self.failures = 0
        return Proposal(_tree_with(brief, changes), _summary(changes))


@dataclass
class CommandEditor(Patience):
    sandbox: Sandbox

    async def edit(self, desk: Desk, diagnosis: str) -> Proposal:
        brief, bench = desk.brief, desk.brief.bench
        config, gateway = bench.config.editor, bench.evaluator.gateway
        links = dependency_folders(bench.config.agent.repo)
        with self.sandbox.scratch_folder() as place:
            checkout, evidence = Path(place, "checkout"), Path(place, "evidence")
            write_files(bench.repo, bench.repo.files(brief.tree), checkout)
            link_dependencies(checkout, links)
            text = _write_evidence(desk, diagnosis, evidence)
            job = Job(
                checkout,
                text,
                config.timeout,
                config.command,
                env={"METAOPT_EVIDENCE": str(evidence)},
                read=[evidence],
                write=[checkout],
            )
            scope = f"editor:{brief.attempt.id}"
            caller = Caller(
                gateway, scope, {"editor"}, "editor", by_turn=True, max_calls=MOST_CALLS
            )
            # A coding agent that was granted its own key talks to its own provider.
            served = gateway.providers and "OPENAI_API_KEY" not in config.env
            done = await self.sandbox.run(job, caller if served else None)
            if done.failure:
                log = scrub(clip((done.log or done.output).strip(), 1000), bench.store.secrets)
                raise self.failed(f"{done.failure}. {log}")
            self.failures = 0
            changes = _changes_in(brief, checkout)
        return Proposal(_tree_with(brief, changes), _summary(changes, done.output), diagnosis)


def _write_evidence(desk: Desk, diagnosis: str, folder: Path) -> str:
    """Returns the brief, which is also in the folder."""
    text = prompt(
        "editor_outside",
        principles=editor_principles(desk),
        evidence=desk.evidence.opening(BRIEF_ROOM),
        diagnosis=diagnosis or "No analyzer has read these traces. Find the root cause yourself.",
    ).replace(FOLDER, f"{folder}/")
    pages = {
        name: page().replace(FOLDER, f"{folder}/") for name, page in desk.evidence.files.items()
    }
    for name, page in (pages | {"brief.md": text}).items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(scrub(page), encoding="utf-8")
    return text


def _changes_in(brief: Brief, checkout: Path) -> dict[str, Entry | None]:
    repo = brief.bench.repo
    before = repo.files(brief.tree)
    paths = list(walk(checkout))
    allowed = sum(map(repo.size, before.values())) + brief.bench.rules.room_to_grow(brief.tree)
    if sum((checkout / path).lstat().st_size for path in paths) > 2 * allowed + 2**24:
        raise Refused("The editor left far more in the checkout than editor.max_growth allows.")
    try:
        after = {
            p: read_file(repo, checkout / p) for p in paths if p in before or not LITTER.match(p)
        }
    except PermissionError as error:
        raise Refused(f"The editor left a file that cannot be read: {error.filename}") from None
    gone = {path: None for path in before if path not in after and not (checkout / path).exists()}
    return gone | {path: entry for path, entry in after.items() if entry != before.get(path)}


def _summary(changes: Mapping[str, Entry | None], output: str = "") -> str:
    """A coding agent's last line is as often chatter, so only a marked or a lone one is taken."""
    said = output.strip().splitlines()
    lines = SUMMARY.findall(output) or (said if len(said) == 1 else [])
    return lines[-1] if lines else f"Edit {', '.join(list(changes)[:3])}"


def _tree_with(brief: Brief, changes: Mapping[str, Entry | None]) -> str:
    for path in changes:
        brief.bench.rules.check_path(path)
    return brief.bench.repo.tree(changes, brief.tree)
