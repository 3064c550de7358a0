"""Whether the scores that an earlier version of metaopt stored would be given again."""

from __future__ import annotations

import re
from collections.abc import Iterable
from functools import cache, partial

from metaopt.fitness.system import GRADING_VERSION, FitnessSystem
from metaopt.store import Store

OBJECT = re.compile(r'".*"\Z|\{.*"(?:usage|usage_metadata|response_metadata|token_usage)": ')


def stored_scores_stand(fitness: FitnessSystem, store: Store) -> bool:
    """Whether today's scores may join those in the store. It calls no model."""
    if (version := store.state.grading_version) == GRADING_VERSION:
        return True
    task, graded = cache(store.task), partial(store.rollouts, graded=True, crashed=False)
    answers = (answer for rollout in graded() for answer in rollout.answers)
    if version == 1 and _are_objects(answers):
        return False
    return all(fitness.score_stands(task(rollout.task), rollout, version) for rollout in graded())


def _are_objects(answers: Iterable[str]) -> bool:
    """Whether the agent returns objects, for which version 1 stored a repr or a dump of fields."""
    verdicts = (bool(OBJECT.match(answer)) for answer in answers)
    return next(verdicts, False) and all(verdicts)
