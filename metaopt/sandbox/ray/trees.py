"""Trees in Ray's object store, from which each node fetches one copy."""

from __future__ import annotations

from functools import lru_cache
from typing import Any, NamedTuple

import ray

from metaopt.git import CandidateRepo
from metaopt.git.repo import EMPTY_TREE


class Parcel(NamedTuple):
    """Ray fetches a bare reference for every call that holds it, but this one only on demand."""

    tree: str
    contents: Any  # a reference to {path: (bytes, mode), or None for a deletion}

    async def unpack(self, repo: CandidateRepo, base: str = EMPTY_TREE) -> str:
        files = (await self.contents).items()
        return repo.tree({path: file and repo.blob(*file) for path, file in files}, base)


class Parcels:
    """The baseline travels whole, and a candidate as the files in which it differs."""

    def __init__(self, repo: CandidateRepo, baseline: str) -> None:
        self._repo = repo
        self.baseline = self._pack(baseline, EMPTY_TREE)
        self.of = lru_cache(maxsize=1024)(lambda tree: self._pack(tree, baseline))

    def _pack(self, tree: str, base: str) -> Parcel:
        changes = self._repo.changes(base, tree).items()
        files = {path: new and (self._repo.read(new.sha), new.mode) for path, new in changes}
        return Parcel(tree, ray.put(files))
