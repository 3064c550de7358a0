"""The `tests` fitness, which reads the reward that a task folder's tests/test.sh wrote."""

from __future__ import annotations

import json
import math
import re
from collections.abc import Mapping
from statistics import fmean

from pydantic import PositiveFloat

from metaopt.config import Section, Share
from metaopt.errors import GraderError, InputError
from metaopt.fitness.base import Case
from metaopt.fitness.system import FitnessSystem
from metaopt.formatting import few
from metaopt.records import Grade, Task, Verification
from metaopt.tasks.splits import place
from metaopt.text import clip

FEEDBACK_CHARS = 1500
COMPLAINT = re.compile(r"^.*(FAIL|ERROR|Error|not ok|[Ee]xpected|assert).*$", re.MULTILINE)


class HiddenTestsOptions(Section, frozen=True):
    threshold: Share = 1.0
    reward: str | None = None  # the key of reward.json; default: "reward", or the mean of all
    max_reward: PositiveFloat = 1.0


class HiddenTests(FitnessSystem):
    """The agent works in a folder. Tests that it cannot see then judge what it left there."""

    Options = HiddenTestsOptions
    needs = ("tests",)

    def check_task(self, task: Task) -> None:
        if not task.workspace or task.workspace.is_row:
            raise InputError(
                f'{place(task)}: `kind = "tests"` is for task folders. Under [tasks], name a folder'
                " of them."
            )
        if not (task.workspace.root / "tests/test.sh").is_file():
            raise InputError(
                f"{task.where}: there is no tests/test.sh. Add it, or move the task out."
            )

    def keeps_reasoning(self, task: Task) -> bool:
        return True

    async def grade(self, case: Case) -> Grade:
        if not (tests := case.work and case.work.tests):
            raise GraderError("the tests did not run")
        if tests.is_agents_fault:
            verdict = f"The tests were stopped by what the agent left: {tests.failure}."
            return Grade(False, 0.0, _feedback(verdict, tests))
        try:
            rewards = _rewards(tests)
            score = self._score(rewards)
        except GraderError as error:
            raise GraderError(f"{error} {clip(tests.output.strip(), FEEDBACK_CHARS)}") from None
        passed = score >= self.options.threshold
        shown = ", ".join(f"{name} {value:g}" for name, value in rewards.items())
        feedback = _feedback(f"The tests {'passed' if passed else 'failed'} ({shown}).", tests)
        score_only = "threshold" not in self.options.model_fields_set
        return Grade(passed, score, feedback, {"rewards": rewards}, score_only)

    def _score(self, rewards: Mapping[str, float]) -> float:
        name, most = self.options.reward, self.options.max_reward
        if name and name not in rewards:
            raise GraderError(f"there is no {name!r} among the rewards {few(list(rewards), 8)}.")
        name = name or ("reward" if "reward" in rewards else None)
        used = [rewards[name]] if name else list(rewards.values())
        if not all(0 <= value <= most for value in used):
            raise GraderError(
                f"the rewards are {json.dumps(rewards):.300}, and should be from 0 to {most:g}. Set"
                " fitness.max_reward, or name one in fitness.reward."
            )
        return float(fmean(used) / most)


def _rewards(tests: Verification) -> dict[str, float]:
    if tests.failure:
        raise GraderError(f"tests/test.sh was stopped: {tests.failure}.")
    if not tests.rewards:
        raise GraderError("tests/test.sh wrote no reward.txt or reward.json in /logs/verifier.")
    name, text = next(iter(tests.rewards.items()))
    try:
        found = json.loads(text) if name.endswith(".json") else {"reward": float(text)}
        if found and all(math.isfinite(value) for value in found.values()):
            return {key: float(value) for key, value in found.items()}
    except (ValueError, TypeError, AttributeError, OverflowError, RecursionError):
        pass
    wanted = "an object of names and numbers" if name.endswith(".json") else "one number"
    raise GraderError(f"{name} holds {text!r:.200}, and should hold {wanted}.")


def _feedback(verdict: str, tests: Verification) -> str:
    """The trace has the whole output, so a long one is cut to the lines that say what failed."""
    output = tests.output.strip()
    if len(output) > FEEDBACK_CHARS:
        output = "\n".join(found[0] for found in COMPLAINT.finditer(output)) or output
    undone = few(list(tests.restored), 5)
    note = undone and f"Changes that steer a test runner were undone first: {undone}."
    return "\n".join(filter(None, [verdict, note, clip(output, FEEDBACK_CHARS)]))
