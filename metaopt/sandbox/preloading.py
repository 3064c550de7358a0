"""Imports an entry's packages once, in a template, as far as that equals a fresh start."""

from __future__ import annotations

import asyncio
import json
import logging
import math
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Annotated, Any, NamedTuple

from pydantic import AfterValidator, BaseModel, ValidationError

from metaopt.concurrency import cancel_all
from metaopt.sandbox.backend import Finished, Job
from metaopt.sandbox.forking import Forking
from metaopt.sandbox.sandbox import Sandbox

DEAD_TOKEN = "sk-metaopt-for-no-call"  # for code that builds a client as it is imported
# A package that cannot be preloaded is left to each fork, and its own imports are tried instead.
MOST_TRACES = 3

log = logging.getLogger("metaopt")


def _inside(path: str) -> str:
    if Path(path).is_absolute() or ".." in Path(path).parts:
        raise ValueError("it leads out of the checkout")
    return path


Step = tuple[str, dict[str, str | None]]  # a module, and the variables set before its import
InsidePath = Annotated[str, AfterValidator(_inside)]


class Trace(BaseModel):
    """What `launcher.trace` found. The entry ran in that process, so this is checked."""

    is_served: bool = False
    steps: list[Step] | None = None  # None if the entry could not be loaded
    installed: list[Step] = []
    obstacle: str = ""
    culprit: str = ""
    opened: list[str] = []
    names: list[str] = []  # of its own top-level modules
    bytecode: dict[InsidePath, tuple[InsidePath, str]] = {}


class Verdict(NamedTuple):
    is_served: bool
    opened: Sequence[str] = ()  # the files of the job's folder on which this rests


class Preloader:
    def __init__(self, sandbox: Sandbox, has_gateway: bool = True) -> None:
        self._sandbox = sandbox
        self._variables = sandbox.gateway_variables(DEAD_TOKEN) if has_gateway else {}
        self._asked: dict[str, Any] = {}
        self._template: Job | None = None
        self._modules: set[str] = set()  # the template's top-level ones
        self._serving: asyncio.Task[Finished] | None = None
        self._starting = asyncio.Lock()
        self.first_verdict = Verdict(False)  # on the version that it started with
        self.bytecode: dict[str, tuple[str, bytes]] = {}  # its path and content, by source

    async def start(self, job: Job, is_trusted: bool = False) -> Finished:
        """Loads the user's own version of an entry, and says how that ended.

        If it `is_trusted`, its own modules may be preloaded too, and its jobs start elsewhere.
        """
        backend = self._sandbox.backend
        varying = [DEAD_TOKEN, self._sandbox.scratch, *([job.folder] if is_trusted else [])]
        self._asked = {
            "can_fork": backend.can_fork,
            "varying": [str(text) for text in varying],
            "temporary": ["/tmp"] if backend.can_mount else [],
            "is_trusted": is_trusted,
            "not_preloaded": [],
            "wanted": None,
        }
        obstacles = []
        for traces_left in reversed(range(MOST_TRACES)):
            self._asked["will_retry"] = bool(traces_left)
            done, found = await self._trace(job)
            obstacles += [found.obstacle] if found.obstacle else []
            if not (found.culprit and traces_left):
                break
            self._asked["not_preloaded"].append(found.culprit)
        self._asked["will_retry"] = False
        if obstacles and not is_trusted:
            log.info("Not all of the agent's packages are preloaded: %s.", "; ".join(obstacles))
        for source, (path, content) in found.bytecode.items():
            self.bytecode[source] = path, bytes.fromhex(content)
        if found.steps is not None and backend.can_fork:
            await self._start_template(job, found)
        return done

    async def _start_template(self, job: Job, found: Trace) -> None:
        steps, installed = found.steps or [], found.installed
        self._asked["wanted"] = [[step for step in steps if step not in installed], installed]
        env = {**job.env, **self._variables}
        self._template = replace(job, call="serve", stdin=json.dumps(steps), env=env)
        await self.revive()
        if any(variables for _, variables in steps):  # They may differ from one start to the next.
            self.first_verdict = await self.check(job)
        else:
            self.first_verdict = self._verdict(found.model_copy(update={"is_served": True}))

    @property
    def has_template(self) -> bool:
        return self._template is not None

    async def check(self, job: Job) -> Verdict:
        """Whether a fork of the template would load this version as a fresh start does."""
        return self._verdict((await self._trace(job))[1]) if self._template else Verdict(False)

    async def revive(self) -> None:
        """Starts the template unless it runs. While there is none, each job starts afresh."""
        backend = self._sandbox.backend
        async with self._starting:
            if not (self._template and isinstance(backend, Forking)) or backend.has_template:
                return
            await self.close()
            job, backend.template_ready = self._template, asyncio.Future()
            serving = self._sandbox.run(replace(job, timeout=math.inf), None)
            self._serving = asyncio.create_task(serving)
            events: list[asyncio.Future[Any]] = [backend.template_ready, self._serving]
            await asyncio.wait(events, timeout=job.timeout, return_when=asyncio.FIRST_COMPLETED)
            if backend.template_ready.done():
                self._modules = {name.partition(".")[0] for name in backend.template_ready.result()}
            else:
                log.info("The packages of [%s] could not be preloaded.", backend.policy.table)
                self._template = None
                await self.close()

    async def close(self) -> None:
        await cancel_all([self._serving] if self._serving else [])

    def _verdict(self, found: Trace) -> Verdict:
        shadows = self._modules.intersection(found.names) - {"__main__"}
        return Verdict(found.is_served and not shadows, found.opened)

    async def _trace(self, job: Job) -> tuple[Finished, Trace]:
        env = {**job.env, **self._variables}
        asking = replace(job, call="trace", stdin=json.dumps(self._asked), env=env)
        done = await self._sandbox.run(asking, None)
        with suppress(ValidationError):
            return done, Trace.model_validate_json(done.output)
        return done, Trace()
