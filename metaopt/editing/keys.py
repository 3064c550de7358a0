"""Keeps the user's keys out of the run's git objects. Only an outside editor can know one."""

from __future__ import annotations

from metaopt.editing.brief import Brief
from metaopt.editing.rules import Refused
from metaopt.git.files import files_of
from metaopt.text import SHORTEST_SECRET


def refuse_new_keys(brief: Brief, text: str) -> None:
    """A granted value that the agent's files hold already, such as a model's name, is no key."""
    for secret in brief.context.store.secrets:
        if len(secret) >= SHORTEST_SECRET and secret in text:
            files = files_of(brief.context.repo, brief.tree)
            if not any(secret in content for content in files.values()):
                raise Refused("A file or a commit message would hold a key.")
