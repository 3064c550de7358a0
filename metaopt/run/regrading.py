"""Whether the scores that an earlier version of metaopt stored would be given again."""

from __future__ import annotations

from functools import cache

from metaopt.fitness.system import GRADING_VERSION, FitnessSystem
from metaopt.store import Store


def stored_scores_stand(fitness: FitnessSystem, store: Store) -> bool:
    """Whether today's scores may join those in the store. It calls no model."""
    if (version := store.state.grading_version) == GRADING_VERSION:
        return True
    task = cache(store.task)
    graded = store.rollouts(graded=True, crashed=False)
    return all(fitness.score_stands(task(rollout.task), rollout, version) for rollout in graded)
