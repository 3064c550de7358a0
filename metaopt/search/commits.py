"""The link between commits and the attempts that wrote them."""

from __future__ import annotations

import re
from functools import lru_cache

from metaopt.git import CandidateRepo
from metaopt.records import Attempt, Candidate

TRAILER = re.compile(r"\nAttempt: (\d+)\s*\Z")


def commit_message(attempt: Attempt) -> str:
    effects = (("Fixed", attempt.fixed), ("Broke", attempt.broke))
    tasks = "\n".join(f"{verb} train tasks: {', '.join(ids)}" for verb, ids in effects if ids)
    parts = (attempt.summary, attempt.diagnosis, tasks, f"Attempt: {attempt.id}")
    return "\n\n".join(filter(None, parts))


@lru_cache(maxsize=256)
def attempts_in(repo: CandidateRepo, candidate: Candidate) -> tuple[int, ...]:
    """The attempts whose commits a candidate holds, oldest first."""
    trailers = (TRAILER.search(message) for _, message in repo.lineage(candidate.id))
    return tuple(int(trailer[1]) for trailer in trailers if trailer)
