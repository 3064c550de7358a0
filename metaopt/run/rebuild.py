"""Makes a series of edits again, on other files or with some of them left out."""

from __future__ import annotations

from collections.abc import Iterable
from typing import NamedTuple

from metaopt.git import CandidateRepo
from metaopt.git.merge import replay
from metaopt.records import Candidate
from metaopt.report.model.edits import Edit


class Rebuilt(NamedTuple):
    candidate: Candidate
    conflicting: list[Edit]  # left out, since they change lines that are no longer there


def rebuild(repo: CandidateRepo, base: Candidate, edits: Iterable[Edit]) -> Rebuilt:
    conflicting = []
    for edit in edits:
        if edit.parent == base:
            base = edit.commit
        elif not (tree := replay(repo, edit.parent.tree, edit.commit.tree, base.tree)):
            conflicting.append(edit)
        elif tree != base.tree:
            base = repo.commit(tree, base, edit.message)
    return Rebuilt(base, conflicting)
