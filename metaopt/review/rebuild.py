"""Makes a series of edits again, on other files or with some of them left out."""

from __future__ import annotations

from collections.abc import Iterable
from difflib import SequenceMatcher
from typing import NamedTuple

from metaopt.git import SYMLINK, Entry, Vault
from metaopt.git.merge import replay
from metaopt.records import Candidate
from metaopt.review.edits import Edit


class Rebuilt(NamedTuple):
    candidate: Candidate
    stranded: list[Edit]  # left out, since they change lines that are no longer there


def rebuild(vault: Vault, base: Candidate, edits: Iterable[Edit]) -> Rebuilt:
    stranded = []
    for edit in edits:
        trees = edit.parent.tree, edit.commit.tree, base.tree
        if edit.parent == base:
            base = edit.commit
        elif not (tree := replay(vault, *trees) or _replay_closely(vault, *trees)):
            stranded.append(edit)
        elif tree != base.tree:
            base = vault.commit(tree, base, edit.message)
    return Rebuilt(base, stranded)


def _replay_closely(vault: Vault, before: str, after: str, onto: str) -> str | None:
    """Git calls changes to neighbouring lines a conflict, yet edits often add to one list."""
    merged: dict[str, Entry | None] = {}
    for path, theirs in vault.changes(before, after).items():
        base, ours = vault.entry(before, path), vault.entry(onto, path)
        if ours in (base, theirs):
            merged[path] = theirs
            continue
        if not (base and ours and theirs) or SYMLINK in (base.mode, ours.mode, theirs.mode):
            return None
        contents = [vault.read(entry.sha) for entry in (base, ours, theirs)]
        if any(b"\0" in content for content in contents):
            return None
        lines = _merge_lines(*(content.splitlines(keepends=True) for content in contents))
        if lines is None:
            return None
        mode = theirs.mode if ours.mode == base.mode else ours.mode
        merged[path] = vault.blob(b"".join(lines), mode)
    return vault.tree(merged, onto)


def _merge_lines(base: list[bytes], ours: list[bytes], theirs: list[bytes]) -> list[bytes] | None:
    """A line that is replaced must still be there, and an addition needs one of its neighbours."""
    moved_to = {-1: -1, len(base): len(ours)}
    for start, target, length in SequenceMatcher(None, base, ours).get_matching_blocks():
        moved_to |= {start + n: target + n for n in range(length)}
    merged = list(ours)
    for tag, start, end, first, last in SequenceMatcher(None, base, theirs).get_opcodes()[::-1]:
        if tag == "equal":
            continue
        at = moved_to.get(start)
        if at is None and start == end and start - 1 in moved_to:
            at = moved_to[start - 1] + 1
        if at is None or any(moved_to.get(n) != at + n - start for n in range(start, end)):
            return None
        merged[at : at + end - start] = theirs[first:last]
    # A last line with no newline must not run into one that now follows it.
    return [line if line.endswith(b"\n") else line + b"\n" for line in merged[:-1]] + merged[-1:]
