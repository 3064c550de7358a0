"""Runs a candidate on one input, through a Python callable."""

from __future__ import annotations

import traceback
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

from metaopt.budget import Budget, RunningMean
from metaopt.callables import call_user
from metaopt.concurrency import awake_timeout
from metaopt.errors import InputError
from metaopt.gateway import Caller
from metaopt.git import CandidateRepo
from metaopt.git.files import files_of
from metaopt.records import Answer, Assignment, as_text
from metaopt.sandbox import Finished
from metaopt.sandbox.launcher.results import answer_text, awaited
from metaopt.store import Store


@dataclass
class FunctionAgent:
    """A callable of the user's own, which is given the candidate's files. It is not confined."""

    function: Callable[[Mapping[str, str], str], Any]
    repo: CandidateRepo
    timeout: float
    threaded: bool
    store: Store
    budget: Budget
    _dollars: RunningMean = field(default_factory=RunningMean)  # that its answers declared

    async def run(
        self, tree: str, text: str, caller: Caller, assignment: Assignment | None = None
    ) -> Finished:
        if assignment:
            raise InputError(
                "These tasks have files, and a callable agent has no folder of its own to find them"
                ' in. Put it in a repo, and give agent={"entry": "module:function"}.'
            )
        files, likely = files_of(self.repo, tree), self._dollars.value
        if likely:  # It is charged up front, so that the cap counts the rollouts in flight.
            async with self.budget.allowance(likely, likely):
                self.store.charge(likely)
        try:
            async with awake_timeout(self.timeout):
                result = await call_user(self.function, files, text, threaded=self.threaded)
                answer = result if isinstance(result, Answer) else Answer(result)
                self._settle(answer, likely, caller)
                return Finished(await self._text_of(answer.value))
        except Exception as error:
            return Finished("", traceback.format_exc(), f"it raised {type(error).__name__}")

    async def _text_of(self, value: Any) -> str:
        if value is None or isinstance(value, str):
            return as_text(value)
        # A generator does its work only when it is read, so that too belongs in a thread.
        return str(await call_user(answer_text, await awaited(value), threaded=self.threaded))

    def _settle(self, answer: Answer, charged: float, caller: Caller) -> None:
        dollars = float(answer.dollars)
        if dollars != charged:
            self.store.charge(dollars - charged)
        self._dollars.add(dollars)
        caller.dollars += dollars
        caller.tokens += int(answer.tokens)
