"""Model calls outside a search, such as writing tasks: recorded, budgeted and resumable too."""

from __future__ import annotations

import logging
from collections.abc import Awaitable, Callable, Collection, Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import TypeVar

from metaopt.budget import Budget
from metaopt.concurrency import first
from metaopt.config import Config
from metaopt.errors import BudgetExhausted, MetaoptError, UnusableReplies
from metaopt.gateway import Caller, Gateway, open_gateway
from metaopt.run.interrupts import run_to_end
from metaopt.run.project import limits_for
from metaopt.store import RunFolder, Store

T = TypeVar("T")
log = logging.getLogger("metaopt")


@dataclass(frozen=True)
class ModelJob:
    gateway: Gateway
    store: Store
    workers: int

    def models(self, scope: str) -> Caller:
        """A caller whose requests are answered for free when the job is run again."""
        return Caller(self.gateway, scope)


def run_job(
    work: Callable[[ModelJob], Awaitable[T]],
    config: Config,
    root: Path,
    name: str,
    roles: Collection[str],
) -> T:
    """Runs `work`, with the record and the budget of `name`, which should digest the inputs."""
    served = {role if role in config.models else "default" for role in roles}
    models = {role: model for role, model in config.models.items() if role in served}
    limits, folder = limits_for(config.budget, models), RunFolder(root, name)
    if limits.dollars and config.budget.dollars is None:
        log.info(
            "Spending at most $%g (a default; set budget.dollars to change it).", limits.dollars
        )

    async def main() -> T:
        with folder.locked(), closing(Store(folder.database)) as store:
            budget = Budget(limits, store)
            async with open_gateway(models, store, budget) as gateway:
                job = ModelJob(gateway, store, config.search.workers)
                try:
                    result: T = await first(work(job), budget.keep_time())
                except UnusableReplies as error:
                    store.calls.stop_replaying(error.scopes)
                    raise
                return result

    with within_budget():
        return run_to_end(main())


@contextmanager
def within_budget() -> Iterator[None]:
    try:
        yield
    except BudgetExhausted as end:
        raise MetaoptError(
            f"budget.{end.limit} is spent. Raise it and run this again: nothing is paid twice."
        ) from None
