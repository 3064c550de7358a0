"""The other end of helper.sh, through which an outside editor runs tasks and submits its work."""

from __future__ import annotations

import asyncio
import os
from pathlib import Path
from typing import NamedTuple

from metaopt.concurrency import finish_in_thread
from metaopt.editing.brief import Brief
from metaopt.editing.keys import refuse_new_keys
from metaopt.editing.pages import with_paths, write_pages
from metaopt.editing.rules import Refused
from metaopt.editing.session import EditSession
from metaopt.git.command import GitError
from metaopt.git.files import decode
from metaopt.git.packs import read_pack

HELPER = Path(__file__).with_name("helper.sh")
FIRST_MESSAGE = "The agent before your changes"  # of the commit that the editor starts from
LARGEST_REQUEST = 2**24  # bytes of compressed changes, far past any limit on growth
POLL_SECONDS = 0.05
GITLINK = 0o160000


class EditorCommit(NamedTuple):
    tree: str
    message: str


async def serve_requests(session: EditSession, place: Path) -> None:
    """Answer the helper until cancelled. The editor can read the replies but not write there."""
    evidence = place / "evidence"
    (replies := evidence / "replies").mkdir()
    while True:
        await asyncio.sleep(POLL_SECONDS)
        for request in (place / "requests").glob("[!.]*"):
            if (replies / request.name).exists():
                continue
            try:
                reply = await _answer(session, request)
            except Refused as refusal:
                reply = f"Error: {refusal}"
            write_pages(session.evidence, evidence)
            draft = replies / ".draft"
            draft.write_text(with_paths(f"{reply}\n", evidence), encoding="utf-8")
            draft.replace(replies / request.name)


async def _answer(session: EditSession, request: Path) -> str:
    brief = session.brief
    words, commits = await receive(brief, request)
    tree = brief.tree if "--unedited" in words else commits[-1].tree
    if tree != brief.tree:
        brief.context.rules.check(brief.tree, tree)
    match [word for word in words if word != "--unedited"]:
        case ["tasks", *tasks]:
            return await session.experiments.run_tasks(tree, tasks, session.page)
        case ["inputs", *inputs] if inputs:
            return await session.experiments.run_inputs(tree, inputs)
    raise Refused("Say `tasks [TASK...]` or `inputs TEXT...`, with --unedited if you wish.")


async def receive(brief: Brief, request: Path) -> tuple[list[str], list[EditorCommit]]:
    """The helper's arguments, and the editor's commits, of which the last is its working tree.

    The editor may be running, so nothing of its own is read but this one file, and never a link.
    """
    repo = brief.context.repo
    try:
        descriptor = os.open(request, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK)
        with os.fdopen(descriptor, "rb") as file:
            content = file.read(LARGEST_REQUEST + 1) or b""
        if len(content) > LARGEST_REQUEST:
            raise Refused("The editor left far more in the checkout than editor.max_growth allows.")
        head, count, rest = content.split(b"\0", 2)
        *words, pack = rest.split(b"\0", int(count))
        refuse_new_keys(brief, decode(await finish_in_thread(read_pack, pack)))
        await finish_in_thread(repo.unpack, pack)
        commits = [
            EditorCommit(_without_clones(brief, commit.tree), message.removeprefix(FIRST_MESSAGE))
            for commit, message in repo.lineage(head.decode())
        ]
    except (OSError, ValueError, GitError) as error:
        raise Refused(f"The editor's changes cannot be read: {error}") from None
    return [word.decode(errors="replace") for word in words], commits


def _without_clones(brief: Brief, tree: str) -> str:
    """Git records a repository inside the checkout as a link to it, which is no file."""
    repo = brief.context.repo
    changes = repo.changes(brief.tree, tree).items()
    return repo.tree({path: None for path, new in changes if new and new.mode == GITLINK}, tree)
