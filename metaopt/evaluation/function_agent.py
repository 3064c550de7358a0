"""Runs a candidate on one input, through a Python callable."""

from __future__ import annotations

import traceback
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

from metaopt.callables import call_user
from metaopt.concurrency import awake_timeout
from metaopt.gateway import Caller
from metaopt.git import CandidateRepo
from metaopt.git.files import files_of
from metaopt.sandbox import Finished
from metaopt.sandbox.launcher.results import answer_text, awaited


@dataclass
class FunctionAgent:
    """A callable of the user's own, which is given the candidate's files. It is not confined."""

    function: Callable[[Mapping[str, str], str], Any]
    repo: CandidateRepo
    timeout: float
    threaded: bool

    async def run(self, tree: str, text: str, caller: Caller) -> Finished:
        files = files_of(self.repo, tree)
        try:
            async with awake_timeout(self.timeout):
                result = await call_user(self.function, files, text, threaded=self.threaded)
                if not isinstance(result, str):  # A generator does its work only when it is read.
                    result = await awaited(result)
                    result = await call_user(answer_text, result, threaded=self.threaded)
            return Finished(result)
        except Exception as error:
            return Finished("", traceback.format_exc(), f"it raised {type(error).__name__}")
