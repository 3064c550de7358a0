"""The search always ends, never for no reason, and says truly why."""

import asyncio
import json

import pytest
from search.skills import BASELINE, append, attempts, inline, knows, tasks, teach

from metaopt import Commit
from metaopt.errors import GraderError
from metaopt.store import Store

ONE_AT_A_TIME = {"workers": 1, "iterations": 1}


def test_a_grader_that_breaks_on_every_train_task_is_an_error(optimize):
    def fitness(task, answer):
        return json.loads(answer) if "val" in task["input"] else 1 / 0

    with pytest.raises(GraderError, match="ZeroDivisionError"):
        optimize(fitness=inline(fitness), train=["sort a", "add a"], budget={"hours": 5 / 3600})


def test_a_task_that_cannot_be_graded_is_not_reported_as_a_pass(optimize):
    def fitness(task, answer):
        return 1 / 0 if task["input"] == "sort a" else json.loads(answer)

    result = optimize(fitness=inline(fitness), train=["sort a", "add a"])
    assert result.report["stop_reason"] == "nothing_fixable"


def test_a_task_that_cannot_be_graded_is_not_run_again_and_again(optimize):
    def fitness(task, answer):
        return 1 / 0 if task["input"] == "sort a" else json.loads(answer)

    train = ["sort a", *tasks("train", 1)]
    result = optimize(fitness=inline(fitness), train=train, repeatable=False, edit_cost=1)
    assert result.report["best"]["val"] == 1
    rollouts = Store(result.path / "run.db").rollouts(split="train")
    graded = [rollout.graded for rollout in rollouts]
    assert graded.count(False) <= len(graded) / len(train)


def test_an_editor_that_makes_no_commit_has_stalled(optimize):
    result = optimize(lambda files, brief: files, train=["sort a", "add a"], budget={"edits": 99})
    assert result.report["stop_reason"] == "stalled"


def test_declining_one_version_does_not_end_the_work_on_a_later_one(optimize):
    declined = asyncio.Event()

    async def editor(files, brief):
        if brief.attempt.id == 2:
            declined.set()
            return []
        await declined.wait()
        return teach(files, brief)

    result = optimize(editor, search={"workers": 4, "iterations": 2})
    assert result.report["best"]["val"] == 1


def test_a_budget_with_no_limit_on_rounds_opens_with_several_approaches(optimize):
    hints = []

    def editor(files, brief):
        hints.append(brief.hint)
        return append(files, f"Know sort. ({len(hints)})") if files == BASELINE else []

    optimize(editor, budget={"rollouts": 5000}, rollout_cost=0.001, edit_cost=1)
    assert "starts again" in hints[1]


@pytest.mark.parametrize("size", [1, 2, 3])
@pytest.mark.parametrize("budget", [{"hours": 0.1}, {"dollars": 500}, {"rollouts": 500}])
def test_a_few_train_tasks_are_all_fixed_under_any_one_limit(optimize, size, budget):
    train = tasks("train", 1)[-size:]
    result = optimize(train=train, repeatable=False, budget=budget, rollout_cost=1, edit_cost=1)
    assert all(knows(result.files, task["input"]) for task in train)
    assert result.report["stop_reason"] in ("no_failures", "perfect")
    assert not attempts(result, outcome="running")


def test_a_decline_stands_only_once_the_panel_is_run_on_those_files(optimize):
    """The first commit turns out to break a task that the screen had no cause to run."""
    easy, ran, broken = [f"add easy{n}" for n in range(60)], set(), []

    def agent(files, text):
        if knows(files, "sort"):
            ran.add(text)
        return knows(files, "carry" if text in broken else text)

    def editor(files, brief):
        if not knows(files, "sort"):
            return append(files, "Know sort.")
        broken[:] = broken or [min(set(easy) - ran)]
        if named := [task.id for task, _ in brief.failures if task.input in broken]:
            return Commit(append(files, "Know carry."), tasks=named)
        return []

    train = [*easy, *(f"sort {n}" for n in range(20)), "riddle one"]
    options = {"train": train, "val": tasks("val", 8), "budget": {"dollars": 600}}
    result = optimize(editor, agent, rollout_cost=1, edit_cost=1, search=ONE_AT_A_TIME, **options)
    assert knows(result.files, "carry") and result.report["stop_reason"] == "nothing_fixable"
