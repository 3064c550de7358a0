"""The node's side: a Ray actor with a sandbox, which runs one rollout at a time."""

from __future__ import annotations

import asyncio
import re
import socket
from contextlib import AsyncExitStack
from pathlib import Path
from typing import NamedTuple

import ray

from metaopt.concurrency import cancel_all
from metaopt.errors import InputError, MetaoptError
from metaopt.git import CandidateRepo
from metaopt.sandbox.agent import ProcessAgent, open_process_agent
from metaopt.sandbox.backend import LauncherLost
from metaopt.sandbox.janitor import temporary_folder
from metaopt.sandbox.ray.proxy import CallResult, Event, ProxyClient, RolloutEnded
from metaopt.sandbox.ray.setup import Setup
from metaopt.sandbox.ray.task_files import NodeTasks, SharedAssignment
from metaopt.sandbox.ray.trees import SharedTree
from metaopt.text import clip

TERMINATED = re.compile(r"it (was killed by signal (9|15)|exited with status (137|143))\b")
SHUTDOWN_SECONDS = 2.0  # seconds in which a node that is shutting down loses its Ray workers too


class RolloutRequest(NamedTuple):
    files: SharedTree
    text: str
    models: list[str]
    assignment: SharedAssignment | None


class Worker:
    def __init__(self) -> None:
        self._stack = AsyncExitStack()
        self._changing = asyncio.Lock()
        self._agent: ProcessAgent | None = None
        self._trees: dict[str, str] = {}  # by the driver's name
        self._rollout: tuple[ProxyClient, asyncio.Task[None]] | None = None

    async def prepare(self, setup: Setup, baseline: SharedTree) -> None:
        """Returns with the sandbox open and idle, whatever state the worker was in."""
        async with self._changing:
            await self._abort()
            try:
                self._agent = self._agent or await self._open(setup, baseline)
            except (MetaoptError, OSError) as error:
                await self._stack.aclose()
                raise InputError(f"search.ray: {_this_node()}: {error}") from None

    async def begin(self, rollout: RolloutRequest) -> None:
        if not self._agent:
            raise LauncherLost("Ray has restarted the worker.")
        proxy = ProxyClient(rollout.models)
        self._rollout = proxy, asyncio.create_task(self._run(self._agent, rollout, proxy))

    async def next_event(self) -> Event:
        if not self._rollout:
            raise LauncherLost("Ray has restarted the worker.")
        return await self._rollout[0].events.get()

    async def deliver(self, reply: CallResult) -> None:
        if self._rollout:
            self._rollout[0].deliver(reply)

    async def close(self) -> None:
        async with self._changing:
            await self._abort()
            await self._stack.aclose()

    async def _open(self, setup: Setup, baseline: SharedTree) -> ProcessAgent:
        ray_folder = Path(ray.get_runtime_context().get_temp_dir()).resolve()
        policy = setup.policy_on_node(ray_folder)
        work = self._stack.enter_context(temporary_folder("metaopt-", ray_folder))
        self._tasks = NodeTasks(work)
        self._repo = CandidateRepo.open_for_writing(work / "git")
        self._baseline = await baseline.unpack(self._repo)
        opening = open_process_agent(setup.config, policy, self._repo, self._baseline, work)
        agent = await self._stack.enter_async_context(opening)
        if "ModuleNotFoundError" in agent.load_error:
            raise InputError(
                f"the agent cannot be imported. Install its packages for {policy.python} there,"
                f" or name another interpreter in agent.python.\n{clip(agent.load_error, 2000)}"
            )
        return agent

    async def _run(self, agent: ProcessAgent, rollout: RolloutRequest, proxy: ProxyClient) -> None:
        end: Event = LauncherLost("The rollout was abandoned.")
        try:
            if (tree := rollout.files.tree) not in self._trees:
                self._trees[tree] = await rollout.files.unpack(self._repo, self._baseline)
            assignment = rollout.assignment and await self._tasks.unpack(rollout.assignment)
            done = await agent.run(self._trees[tree], rollout.text, proxy, assignment)
            if TERMINATED.match(done.failure or ""):
                await asyncio.sleep(SHUTDOWN_SECONDS)
            end = RolloutEnded(done, proxy.rejection, proxy.missed_a_reply)
        except Exception as error:
            end = LauncherLost(f"{_this_node()}: {error}")
        finally:
            proxy.events.put_nowait(end)

    async def _abort(self) -> None:
        if self._rollout:
            await cancel_all([self._rollout[1]])
            self._rollout = None


def _this_node() -> str:
    address = ray.util.get_node_ip_address()  # type: ignore[no-untyped-call]
    return f"node {socket.gethostname()} ({address})"
