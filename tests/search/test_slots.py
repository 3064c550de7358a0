"""What the slots wait for, and what they are spent on."""

import asyncio
from collections import Counter

import pytest
from search.skills import BASELINE, knows, tasks, teach_all

from metaopt.search.gate import REPEATS
from metaopt.search.pooled.saved import SAVED
from metaopt.store import Store


def test_slots_do_not_wait_for_the_slowest_val_rollout_of_the_baseline(optimize):
    swept = asyncio.Event()

    async def agent(files, text):
        if "train" in text:
            swept.set()
        elif text == "rhyme val2":
            await swept.wait()
        return knows(files, text)

    result = optimize(agent=agent, search={"workers": 4}, budget={"hours": 0.01})
    assert result.report["best"]["val"] == 1


def test_the_panel_is_sized_by_the_pace_of_all_the_slots(optimize):
    async def agent(files, text):
        await asyncio.sleep(0.2)
        return knows(files, text)

    options = {"train": tasks("train", 25), "val": tasks("val", 16), "search": {"workers": 64}}
    result = optimize(agent=agent, budget={"hours": 40 / 3600, "edits": 0}, **options)
    assert Store(result.path / "run.db").load(SAVED).panel == 100


def test_the_first_round_does_not_wait_for_the_slowest_train_rollout(optimize):
    edited = asyncio.Event()

    async def agent(files, text):
        if text == "sort train0":
            await edited.wait()
        return knows(files, text)

    def editor(files, brief):
        edited.set()
        return teach_all(files, brief)

    options = {"search": {"workers": 8}, "budget": {"rollouts": 500, "hours": 0.01}}
    assert optimize(editor, agent, **options).report["best"]["val"] == 1


@pytest.mark.parametrize(("edit_cost", "is_held_back"), [(1, True), (1000, False)])
def test_scarce_rollouts_run_on_half_of_the_panel_at_most(optimize, edit_cost, is_held_back):
    running, most = 0, 0

    async def agent(files, text):
        nonlocal running, most
        is_screening = "train" in text and files != BASELINE
        running += is_screening
        most = max(most, running)
        await asyncio.sleep(0.01)
        running -= is_screening
        return knows(files, text)

    costs = {"rollout_cost": 1, "edit_cost": edit_cost, "budget": {"dollars": 5000}}
    optimize(teach_all, agent, search={"workers": 64, "iterations": 1}, **costs)
    assert (most < 18) == is_held_back  # of 24; a round runs a few of its own


def test_a_gate_repeats_its_wins_while_its_slowest_rollout_runs(optimize):
    asked, repeated = Counter(), asyncio.Event()

    async def agent(files, text):
        if "val" in text and files != BASELINE:
            asked[text] += 1
            if asked[text] > 1:
                repeated.set()
            elif text == "sort val0":
                await repeated.wait()
        return knows(files, text)

    options = {"val": tasks("val", 6), "search": {"workers": 4}, "budget": {"hours": 0.01}}
    assert optimize(teach_all, agent, **options).report["best"]["val"] == 1
    assert asked.total() == 24 + REPEATS


@pytest.mark.parametrize("needy", ["sort", "spell"])
def test_checks_of_dependencies_overlap_and_keep_what_either_commit_needs(optimize, needy):
    """Both are written on an idle helper. The speller's first results come late."""
    sorter_is_checked, speller_is_checked = asyncio.Event(), asyncio.Event()

    async def agent(files, text):
        if text.startswith("sort") and "sorter" in files:
            if "helper" not in files:
                sorter_is_checked.set()
                await speller_is_checked.wait()
                await asyncio.sleep(0.2)  # The other check ends first.
        elif text.startswith("spell") and "speller" in files:
            await sorter_is_checked.wait()
            if "helper" not in files:
                speller_is_checked.set()
        else:
            return text.startswith("add")
        return "helper" in files or not text.startswith(needy)

    def editor(files, brief):
        names = ("helper", "sorter", "speller")
        return [files | dict.fromkeys(names[:count], "x") for count in (1, 2, 3)]

    search, budget = {"workers": 64, "iterations": 2}, {"edits": 1, "hours": 0.01}
    result = optimize(editor, agent, train=tasks("train", 8), search=search, budget=budget)
    assert result.report["stop_reason"] == "edits"
    assert result.files.keys() >= {"helper", "sorter", "speller"}
