"""Trees in Ray's object store, from which each node fetches one copy."""

from __future__ import annotations

from functools import lru_cache
from typing import Any, NamedTuple

import ray

from metaopt.git import CandidateRepo
from metaopt.git.repo import EMPTY_TREE


class SharedTree(NamedTuple):
    """A tree's files. Ray fetches a bare reference on every call, but this one on demand."""

    tree: str
    contents: Any  # a reference to {path: (bytes, mode), or None for a deletion}

    async def unpack(self, repo: CandidateRepo, base: str = EMPTY_TREE) -> str:
        files = (await self.contents).items()
        return repo.tree({path: file and repo.blob(*file) for path, file in files}, base)


class SharedTrees:
    """The trees sent so far: the baseline whole, and a candidate as the files that differ."""

    def __init__(self, repo: CandidateRepo, baseline: str) -> None:
        self._repo = repo
        self.baseline = self._pack(baseline, EMPTY_TREE)
        self.of = lru_cache(maxsize=1024)(lambda tree: self._pack(tree, baseline))

    def _pack(self, tree: str, base: str) -> SharedTree:
        changes = self._repo.changes(base, tree).items()
        files = {path: new and (self._repo.read(new.sha), new.mode) for path, new in changes}
        return SharedTree(tree, ray.put(files))
