"""Runs rollouts on Ray. The gateway, the fitness and the record stay with the driver."""

from __future__ import annotations

from collections.abc import AsyncIterator, Iterable
from contextlib import asynccontextmanager

from metaopt.config import SearchConfig
from metaopt.git import CandidateRepo
from metaopt.sandbox.agent import Agent
from metaopt.sandbox.ray.connection import connect, reservation
from metaopt.sandbox.ray.setup import Setup

__all__ = ["Setup", "open_ray_agent"]


@asynccontextmanager
async def open_ray_agent(
    search: SearchConfig, setup: Setup, repo: CandidateRepo, secrets: Iterable[str]
) -> AsyncIterator[Agent]:
    with connect(str(search.ray), secrets):
        # These import Ray, which reads its settings then: not before `connect` has made them.
        from metaopt.sandbox.ray.agent import RayAgent
        from metaopt.sandbox.ray.pool import WorkerPool
        from metaopt.sandbox.ray.trees import SharedTrees

        trees = SharedTrees(repo, setup.baseline)
        async with WorkerPool(setup, trees.baseline, reservation(search), search.patience) as pool:
            yield RayAgent(pool, trees)
