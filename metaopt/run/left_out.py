"""Stops a run whose agent needs a file that checkouts leave out.

Its gain would be measured against a weaker agent than the user has. So the baseline runs with and
without such files, on the same model replies, and the two must do the same.
"""

from __future__ import annotations

import json
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from itertools import islice
from pathlib import Path
from typing import Any, NamedTuple

from metaopt.concurrency import map_limited
from metaopt.credentials import STAND_IN, find_secrets, is_secret_file, without_values
from metaopt.errors import BudgetExhausted, InputError
from metaopt.evaluation import Evaluator
from metaopt.evaluation.workspaces import assignment
from metaopt.formatting import few
from metaopt.gateway import Caller
from metaopt.gateway.caller import Overrun
from metaopt.git import SYMLINK
from metaopt.git.folders import read_content
from metaopt.records import Task, leaves
from metaopt.run.baseline import HOLDS_SECRETS, QUOTES_TASKS
from metaopt.run.contents import Contents
from metaopt.run.held_out import HeldOut
from metaopt.run.project import Project
from metaopt.run.runs import WritableRun
from metaopt.sandbox import Finished
from metaopt.sandbox.agent import once_more_if_lost
from metaopt.words import phrases, words

TRIED = 4  # train tasks, and as many of the tasks that the files quote
SINGLED_OUT = 8  # files that are tried one by one, to name those that matter
PHRASE = 5  # words in a row, which show that a text came from a file
CHOICES = {
    QUOTES_TASKS: "{}: quotes val or test tasks. Remove those passages, or move the tasks to train."
    " If the agent is meant to look its answers up there, set agent.keep = {}.",
    HOLDS_SECRETS: "{}: may hold keys. Move them to variables, and grant those with agent.env. If"
    " models may read all of it, set agent.keep = {}.",
}

Replies = dict[int, dict[str, Any]]  # by the turn of their request


class Behaviour(NamedTuple):
    text: str  # the agent's requests to models, and its answer
    crashed: bool
    was_cut_short: bool = False


@dataclass
class _Recorder(Caller):
    """Keeps a rollout's requests. Unless it `pays`, the rollout ends where `replies` run out."""

    replies: Replies = field(default_factory=dict)
    pays: bool = False
    requests: list[str] = field(default_factory=list)

    async def request(self, endpoint: str, body: Mapping[str, Any]) -> dict[str, Any]:
        turn = len(self.requests)
        # The config pins the model, and a number such as a temperature cripples nothing.
        sent = leaves({name: value for name, value in body.items() if name != "model"})
        self.requests.append(" ".join(leaf for leaf in sent if isinstance(leaf, str)))
        if self.pays:
            self.replies[turn] = await super().request(endpoint, body)
        if turn not in self.replies:
            raise Overrun("a model call that has no recorded reply")
        return self.replies[turn]


async def require_whole_agent(project: Project, run: WritableRun, evaluator: Evaluator) -> None:
    source = run.store.state.source
    reasons = {path: reason for path, reason in source.left_out if reason in CHOICES}
    files = dict(_restorable(project, Path(source.repo or ""), reasons))
    if not files:
        return
    quoting = {path: files[path][0] for path in files if reasons[path] == QUOTES_TASKS}
    comparison = _Comparison(project, run, evaluator, files)
    train = project.splits.train[:: max(len(project.splits.train) // TRIED, 1)][:TRIED]
    # A search may find a file only for the tasks that it quotes. No model gets to see those.
    quoted = [] if project.callables.agent else _quoted_tasks(project, quoting)
    with suppress(BudgetExhausted):
        needed = await comparison.needed_files([*train, *quoted], pays=False)
        # An agent may open a knowledge base only when its model asks, which takes real replies.
        if not needed and quoting and comparison.was_cut_short and not evaluator.services:
            needed = await comparison.needed_files(train, pays=True)
        if needed:
            raise InputError(_explain(project, {path: reasons[path] for path in needed}))


@dataclass
class _Comparison:
    project: Project
    run: WritableRun
    evaluator: Evaluator
    files: Mapping[str, tuple[bytes, int]]  # content and mode
    was_cut_short: bool = False

    async def needed_files(self, tasks: Sequence[Task], pays: bool) -> list[str]:
        found: list[list[str]] = []

        async def compare(task: Task) -> None:
            replies: Replies = {}
            without = await self._behaviour([], task, replies, pays)
            self.was_cut_short |= without.was_cut_short
            if not found and await self._matter(list(self.files), task, replies, without):
                paths = list(self.files) if 1 < len(self.files) <= SINGLED_OUT else []
                alone = [p for p in paths if await self._matter([p], task, replies, without)]
                found.append(alone or list(self.files))

        await map_limited(compare, tasks, min(self.evaluator.workers, len(tasks)))
        return sorted({path for paths in found for path in paths})

    async def _matter(
        self, paths: list[str], task: Task, replies: Replies, without: Behaviour
    ) -> bool:
        whole = await self._behaviour(paths, task, replies)
        if whole == without or whole.crashed:
            return False
        again = await self._behaviour([], task, replies)
        if without.crashed:
            return again.crashed
        if again == without and STAND_IN not in whole.text:  # To pass a secret on is no need.
            gained = set(words(whole.text)) - set(words(without.text))
            return not (gained and gained <= set(words(" ".join(paths))))  # as in a file listing
        # The agent varies by itself, as with a clock in its prompt, so only the files' text counts.
        new = _phrases(whole.text) - _phrases(without.text) - _phrases(again.text)
        texts = (t for p in paths if not is_secret_file(p) for t in Contents(self.files[p][0]))
        return any(not new.isdisjoint(_phrases(text)) for text in texts)

    async def _behaviour(
        self, paths: list[str], task: Task, replies: Replies, pays: bool = False
    ) -> Behaviour:
        """What the baseline does on a task when it has the files at `paths`."""
        evaluator, repo = self.evaluator, self.run.repo
        tree = repo.tree({p: repo.blob(*self.files[p]) for p in paths}, self.run.baseline.tree)
        text = evaluator.fitness.inputs(task)[0]
        if self.project.callables.agent:  # Its model calls are its own, at a declared cost.
            rollout = await evaluator.answer(tree, text)
            return Behaviour("".join(rollout.answers), rollout.crashed)

        async def attempt() -> tuple[_Recorder, Finished]:
            caller = _Recorder(
                evaluator.gateway,
                f"left out:{task.id}",
                roles=evaluator.open_models,
                max_calls=evaluator.config.max_calls,
                max_tokens=evaluator.config.max_tokens,
                replies=replies,
                pays=pays,
            )
            return caller, await evaluator.agent.run(tree, text, caller, assignment(task, ()))

        caller, done = await once_more_if_lost(attempt)
        if len(caller.requests) > len(replies):
            return Behaviour("\n".join(caller.requests[: len(replies) + 1]), False, True)
        return Behaviour("\n".join([*caller.requests, done.output]), bool(done.failure))


def _restorable(
    project: Project, folder: Path, reasons: Mapping[str, str]
) -> Iterator[tuple[str, tuple[bytes, int]]]:
    """The files as a trial may hold them, which is without their secrets."""
    for path, reason in reasons.items():
        found = read_content(folder / path) if (folder / path).is_file() else None
        if not found or found[1] == SYMLINK:
            continue
        content, mode = found
        if reason == QUOTES_TASKS:
            yield path, found
        elif b"\0" not in content:
            text = content.decode(errors="replace")
            if is_secret_file(path):
                text = without_values(text)
            for secret in (*project.key_values(), *find_secrets(text)):
                text = text.replace(secret, "redacted")
            if not find_secrets(text):
                yield path, (text.encode(), mode)


def _quoted_tasks(project: Project, quoting: Mapping[str, bytes]) -> list[Task]:
    held_out = HeldOut(project.splits)
    texts = (text for content in quoting.values() for text in Contents(content))
    return list(islice((task for text in texts for task in held_out.quoted_in(text)), TRIED))


def _phrases(text: str) -> set[str]:
    return set(phrases(words(text), PHRASE))


def _explain(project: Project, needed: Mapping[str, str]) -> str:
    lines = [
        f"{project.file}: the agent acts differently without files that checkouts leave out, so a"
        " gain would be measured against an agent that you do not have."
    ]
    for reason, choice in CHOICES.items():
        if paths := [path for path in needed if needed[path] == reason]:
            listed = json.dumps([*project.config.agent.keep, *paths], ensure_ascii=False)
            lines.append(choice.format(few(paths, 5), listed))
    return "\n".join([*lines, "To improve the agent without a file, move it out of the repo."])
