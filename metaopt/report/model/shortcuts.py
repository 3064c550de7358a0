"""Signs that a candidate's gain on test comes from looking answers up, and not from better work."""

from __future__ import annotations

import re
from collections.abc import Iterator
from pathlib import PurePosixPath
from typing import Any

from metaopt.formatting import count, few
from metaopt.git import CandidateRepo
from metaopt.records import Rollout
from metaopt.report.model.diffs import diff_text, parse_diff
from metaopt.report.model.pairs import Pairs
from metaopt.store import Store
from metaopt.store.state import PairedResult

# Code that finds files without naming them.
LISTING = re.compile(
    r"\b(r?i?glob|listdir|scandir|iterdir|walk|readdir)(Sync)?\(|\bfind \.|/\*\.?\w*"
)
MEDIA = re.compile(r"\.(png|jpe?g|gif|ico|webp|woff2?|[ot]tf|mp[34]|wav|DS_Store)$", re.IGNORECASE)


def shortcuts(
    store: Store, repo: CandidateRepo, tree: str, result: PairedResult, pairs: Pairs
) -> dict[str, dict[str, Any]]:
    """Warnings that go with the verdict, in the form of a fitness's audits."""
    if result.gain["estimate"] <= 0:
        return {}
    found = {
        "no_model_calls": _wins_without_a_model(store, *pairs),
        "unchecked_data": _unchecked_data(store, repo, tree),
    }
    return {name: {"summary": said, "warning": True} for name, said in found.items() if said}


def _wins_without_a_model(store: Store, old: list[Rollout], new: list[Rollout]) -> str:
    before, after = ({rollout.task: rollout for rollout in reversed(side)} for side in (old, new))
    quality = store.state.objective.quality
    wins = [task for task in after if quality(after[task]) > quality(before[task])]
    if not any(rollout.calls for rollout in before.values()):
        return ""
    has_none_left = not any(rollout.calls for rollout in after.values())
    unaided = [t for t in wins if has_none_left or (before[t].calls and not after[t].calls)]
    if 2 * len(unaided) < max(len(wins), 1):
        return ""
    return (
        f"It made no model calls on {len(unaided)} of the {count(len(wins), 'test task')} that it"
        " gained, unlike the baseline. Read the diff: it may look answers up, or grade itself."
    )


def _unchecked_data(store: Store, repo: CandidateRepo, tree: str) -> str:
    state = store.state
    paths = [*state.source.unchecked, *state.config.get("agent", {}).get("read", ())]
    if not paths:
        return ""
    files = parse_diff(diff_text(repo, state.baseline.tree, tree))
    added, removed = ("\n".join(line for f in files for line in f.lines(sign)) for sign in "+-")
    if not (read := list(newly_read(paths, added, removed))):
        return ""
    return (
        f"Its edits may start to read {few(read, 5)}, which could hold val or test answers. See"
        " that the gain does not come from there."
    )


def newly_read(paths: list[str], added: str, removed: str) -> Iterator[str]:
    """The files that a diff's added lines name, or could find, and its removed lines did not."""
    lists_files = LISTING.search(added) and not LISTING.search(removed)
    for path in paths:
        name = PurePosixPath(path).name
        stem = re.escape(name.partition(".")[0] or name)
        named = re.compile(rf"""(?<![\w.]){re.escape(name)}\b(?! \w)|["'/]{stem}["'.]""")
        if (named.search(added) and not named.search(removed)) or (
            lists_files and not MEDIA.search(name)
        ):
            yield path
