"""The reward for TRL's GRPOTrainer: the score that the solvers got, from the same judges."""

from __future__ import annotations

import asyncio
import logging
import os
import time
from collections.abc import AsyncIterator, Callable, Coroutine, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import AsyncExitStack, asynccontextmanager, closing, contextmanager
from itertools import count
from pathlib import Path
from typing import Any, TypeVar

from metaopt.autodata.example import Example, Rejected, read_example
from metaopt.autodata.job import load_autodata
from metaopt.autodata.scoring import score_answer
from metaopt.budget import Budget
from metaopt.chat import content_text
from metaopt.concurrency import map_limited
from metaopt.config import BudgetConfig, Config, parse
from metaopt.errors import GraderError, InputError
from metaopt.fitness.judges.asking import require_tables
from metaopt.gateway import Caller, Gateway, open_gateway
from metaopt.reasoning import without_reasoning
from metaopt.run.project import limits_for
from metaopt.store import RunFolder, Store

log = logging.getLogger("metaopt")

T = TypeVar("T")
Completion = str | Sequence[Mapping[str, Any]]

COLUMNS = ("context", "question", "reference", "rubric")


@contextmanager
def rubric_reward(
    config: str | Path = "metaopt.toml", dollars: float | None = None
) -> Iterator[Callable[..., list[float | None]]]:
    """Yield a function for `reward_funcs`, which reads the columns of `metaopt data generate`.

    The judges cost at most `dollars`, by default that of [budget]. An answer that keeps a working
    judge from rating it gets that judge's lowest rating. It gets None if every judge is broken.
    """
    file, scopes = Path(config), count()
    settings, _, options = load_autodata(file)
    judges = options.judges
    require_tables("judges", judges, settings.models)

    async def score(pair: tuple[Example, str]) -> float | GraderError:
        try:
            return (await score_answer(*pair, judges, Caller(gateway, f"{next(scopes)}"))).score
        except GraderError as error:
            return error

    def rubric(completions: Sequence[Completion], **columns: Any) -> list[float | None]:
        pairs = list(zip(_examples(columns), map(_answer, completions), strict=True))
        distinct = list(dict.fromkeys(pairs))  # equal answers must not differ by a judge's noise
        scores = run(map_limited(score, distinct, settings.search.workers))
        if faults := [fault for fault in scores if isinstance(fault, GraderError)]:
            if len(faults) == len(scores):
                raise faults[0]
            log.warning("%d answers have no reward: %s", len(faults), faults[0])
        known = {p: s for p, s in zip(distinct, scores, strict=True) if isinstance(s, float)}
        return [known.get(pair) for pair in pairs]

    stack = AsyncExitStack()
    with _loop_of_its_own() as run:
        try:
            gateway = run(stack.enter_async_context(_judging(settings, file, judges, dollars)))
            yield rubric
        finally:
            run(stack.aclose())


@contextmanager
def _loop_of_its_own() -> Iterator[Callable[[Coroutine[Any, Any, T]], T]]:
    """Run an event loop in a thread, since a notebook's own thread already runs one."""
    with ThreadPoolExecutor(1) as thread:
        runner = asyncio.Runner()
        try:
            yield lambda work: thread.submit(runner.run, work).result()
        finally:
            thread.submit(runner.close).result()


@asynccontextmanager
async def _judging(
    config: Config, file: Path, judges: Sequence[str], dollars: float | None
) -> AsyncIterator[Gateway]:
    models = {judge: config.models[judge] for judge in judges}
    cap = limits_for(config.budget, models).dollars if dollars is None else dollars
    limits = parse(BudgetConfig, {"dollars": cap}, Path("rubric_reward"))
    name = f"reward-{time.strftime('%Y%m%d-%H%M%S')}-{os.urandom(3).hex()}"
    folder = RunFolder(file.absolute().parent, name)
    with folder.locked(), closing(Store(folder.database)) as store:
        async with open_gateway(models, store, Budget(limits, store)) as gateway:
            yield gateway


def _examples(columns: Mapping[str, Any]) -> list[Example]:
    if missing := [name for name in COLUMNS if name not in columns]:
        raise InputError(f"The data set has no column {missing[0]!r}. Keep: {', '.join(COLUMNS)}.")
    values = zip(*(columns[name] for name in COLUMNS), strict=True)
    rows = [dict(zip(COLUMNS, row, strict=True)) for row in values]
    try:
        return [read_example(row, "gap" if row["rubric"] else "verifiable") for row in rows]
    except Rejected as fault:
        raise InputError(f"A row of the data set is not an example. {fault}") from None


def _answer(completion: Completion) -> str:
    text = (
        completion if isinstance(completion, str) else content_text(completion[-1].get("content"))
    )
    return without_reasoning(text).strip()
