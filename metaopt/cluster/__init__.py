"""Runs rollouts on Ray. The gateway, the fitness and the record stay with the driver."""

from __future__ import annotations

from collections.abc import AsyncIterator, Iterable
from contextlib import asynccontextmanager

from metaopt.cluster.connection import connect, reservation
from metaopt.cluster.setup import Setup
from metaopt.config import SearchConfig
from metaopt.evaluation import Agent
from metaopt.git import Vault

__all__ = ["Setup", "open_ray_agent"]


@asynccontextmanager
async def open_ray_agent(
    search: SearchConfig, setup: Setup, vault: Vault, secrets: Iterable[str]
) -> AsyncIterator[Agent]:
    with connect(str(search.ray), secrets):
        # These import Ray, which reads its settings then: not before `connect` has made them.
        from metaopt.cluster.agent import RayAgent
        from metaopt.cluster.parcels import Parcels
        from metaopt.cluster.pool import Pool

        parcels = Parcels(vault, setup.baseline)
        async with Pool(setup, parcels.baseline, reservation(search), search.patience) as pool:
            yield RayAgent(pool, parcels)
