"""`metaopt.optimize` with plain callables."""

import asyncio

import pytest

import metaopt
from metaopt.errors import InputError


def counting_project(tmp_path, **overrides):
    """Task n passes once the file holds a number above n."""
    arguments = {
        "agent": lambda files, text: int(text) % 10 < int(files["n"]),
        "fitness": lambda task, answer: answer == "true",
        "editor": lambda files, brief: {"n": str(int(files["n"]) + 1)},
        "files": {"n": "1"},
        "train": list(map(str, range(10))),
        "val": list(map(str, range(10, 20))),
        "test": list(map(str, range(20, 40))),
        "search": {"strategy": "published", "workers": 1, "temperature": 0.001},
        "budget": {"edits": 5},
        "directory": tmp_path,
    }
    return metaopt.optimize(**arguments | overrides)


def test_plain_callables_are_optimized_at_their_declared_cost(tmp_path):
    result = counting_project(tmp_path, rollout_cost=0.01, edit_cost=1.0)
    spent = result.report["spent"]
    assert (result.files, result.report["verdict"]) == ({"n": "6"}, "improved")
    assert spent["dollars"] == pytest.approx(0.01 * spent["rollouts"] + 5)
    assert b"+6" in result.patch


def test_async_callables_work_inside_a_running_loop(tmp_path):
    async def agent(files, text):
        return int(text) % 10 < int(files["n"])

    async def notebook():
        return counting_project(tmp_path, agent=agent, search={})

    assert asyncio.run(notebook()).report["accepted"] > 0


def test_a_run_starts_from_an_earlier_ones_best(tmp_path):
    first = counting_project(tmp_path, budget={"edits": 1})
    for _ in range(2):  # The second call continues that run, and starts no third.
        second = counting_project(tmp_path, budget={"edits": 1}, from_run=first.report["run"])
        assert (second.files, second.report["run"]) == ({"n": "3"}, "002")
    assert second.report["from_run"] == "001" and b"-1" in second.patch


def test_a_tie_is_rejected(tmp_path):
    result = counting_project(
        tmp_path, editor=lambda files, brief: files | {"x": str(brief.attempt.id)}
    )
    assert (result.report["accepted"], result.report["verdict"]) == (0, "inconclusive")


def test_memorizing_train_tasks_earns_nothing(tmp_path):
    def memorize(files, brief):
        return files | {trace.task.input: "" for trace in brief.failures}

    report = counting_project(
        tmp_path, agent=lambda files, text: text in files, editor=memorize
    ).report
    assert report["accepted"] == 0


def test_the_test_split_runs_only_at_the_end_and_only_on_two_candidates(tmp_path):
    seen = []

    def agent(files, text):
        seen.append((int(text), files["n"]))
        return int(text) % 10 < int(files["n"])

    counting_project(tmp_path, agent=agent)
    assert all(task < 20 for task, _ in seen[:-40])
    assert sorted(seen[-40:]) == [(task, n) for task in range(20, 40) for n in "16"]


def test_a_raised_budget_extends_a_run_and_widens_its_interval(tmp_path):
    assert counting_project(tmp_path / "a", budget={"edits": 2}).report["test_opened"] == 1
    extended = counting_project(tmp_path / "a").report
    direct = counting_project(tmp_path / "b").report
    assert (extended["run"], extended["test_opened"], extended["spent"]["edits"]) == ("001", 2, 5)
    assert extended["gain"]["estimate"] == direct["gain"]["estimate"]
    assert extended["gain"]["low"] < direct["gain"]["low"]
    assert counting_project(tmp_path / "a").report["spent"] == extended["spent"]


@pytest.mark.parametrize("strategy", ["pooled", "published"])
@pytest.mark.parametrize("workers", [1, 8])
def test_the_rollout_limit_holds_with_the_final_test_inside_it(tmp_path, workers, strategy):
    search = {"strategy": strategy, "workers": workers}
    report = counting_project(tmp_path, budget={"rollouts": 120}, search=search).report
    assert (report["stop_reason"], report["test_tasks"]) == ("rollouts", 20)
    assert 80 < report["spent"]["rollouts"] <= 120


def test_the_hours_end_a_search_that_is_stuck(tmp_path):
    async def stuck(files, brief):
        await asyncio.Event().wait()

    report = counting_project(tmp_path, editor=stuck, budget={"hours": 2 / 3600}).report
    assert report["stop_reason"] == "hours"


def test_an_agent_that_is_not_repeatable_loses_the_trust(tmp_path, caplog):
    draws = iter(range(10**6))
    report = counting_project(tmp_path, agent=lambda *_: next(draws), repeatable=True).report
    assert report["not_repeatable"]
    assert "declared repeatable" in caplog.text


def test_the_same_input_in_two_splits_is_refused(tmp_path):
    with pytest.raises(InputError, match="same input"):
        counting_project(tmp_path, val=["1", "11"])
