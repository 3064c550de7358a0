"""Which edits cannot stay when another is left out, since they change what it wrote."""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import closing
from itertools import pairwise
from pathlib import Path
from tempfile import TemporaryDirectory

from metaopt.git import CandidateRepo
from metaopt.git.merge import replay
from metaopt.git.repo import EMPTY_TREE
from metaopt.report.model.edits import Edit
from metaopt.report.model.record import Record


def dependents(record: Record, edits: Sequence[Edit]) -> dict[str, list[Edit]]:
    """By each edit's name. The merges are tried in a scratch repo, so the run's is only read."""
    if len(edits) < 2:
        return {}
    found: dict[str, list[Edit]] = {}
    with (
        TemporaryDirectory() as folder,
        closing(CandidateRepo.open_for_writing(Path(folder))) as scratch,
    ):
        steps = list(pairwise(copy_steps(record.repo, edits, scratch)))
        for place, left_out in enumerate(edits):
            tree = steps[place][0]
            for edit, step in zip(edits[place + 1 :], steps[place + 1 :], strict=True):
                if merged := replay(scratch, *step, tree):
                    tree = merged
                else:
                    found.setdefault(left_out.name, []).append(edit)
    return found


def copy_steps(
    source: CandidateRepo, edits: Sequence[Edit], target: CandidateRepo, base: str = EMPTY_TREE
) -> list[str]:
    """The files that the edits touch, before the first and after each, laid over `base`."""
    touched = {path for e in edits for path in source.changes(e.parent.tree, e.commit.tree)}
    copies = []
    for step in (*(edit.parent.tree for edit in edits[:1]), *(e.commit.tree for e in edits)):
        entries = {path: source.entry(step, path) for path in touched}
        files = {p: e and target.blob(source.read(e.sha), e.mode) for p, e in entries.items()}
        copies.append(target.tree(files, base))
    return copies
