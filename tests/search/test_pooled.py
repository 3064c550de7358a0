"""The pooled strategy, end to end, on an agent that passes the skills that its prompt names."""

import asyncio
import json
import random
import signal
from collections import Counter
from itertools import count

import pytest
from search.skills import BASELINE, SKILLS, append, attempts, commits, knows, skill_of, tasks, teach
from support.provider import completion
from support.toy import OPERATIONS, make_tasks, role_of

from metaopt.budget import Budget
from metaopt.config import BudgetConfig
from metaopt.errors import BudgetExhausted
from metaopt.search.pooled.saved import SAVED
from metaopt.store import Store


@pytest.mark.parametrize("workers", [1, 16])
def test_edits_to_one_paragraph_stack_and_only_the_useful_ones_stay(optimize, workers):
    serial = count()

    def editor(files, brief):
        n = next(serial)
        return teach(files, brief) if n % 2 else append(files, f"Padding{n}.")

    result = optimize(editor, search={"workers": workers})
    words = result.files["prompt"].split()
    assert sorted(words[4::2]) == sorted(f"{skill}." for skill in SKILLS)
    assert (result.report["best"]["val"], result.report["stop_reason"]) == (1, "perfect")


def test_each_kept_edit_is_one_commit_with_the_tasks_that_it_fixed_and_broke(optimize):
    def agent(files, text):
        return knows(files, text) and not (text == "add train0" and knows(files, "sort"))

    result = optimize(agent=agent, val=tasks("val", 12))
    messages = commits(result)
    assert len(messages) == 3
    for message in messages:
        edit = attempts(result)[int(message.rpartition("Attempt: ")[2]) - 1]
        skill = edit.fixed[0].split("-")[1]
        assert len(edit.fixed) >= 2 and all(skill in task for task in edit.fixed)
        assert f"Fixed train tasks: {', '.join(edit.fixed)}\n" in message
        assert ("Broke train tasks: train-add-0\n" in message) == (skill == "sort")


def test_an_edit_that_only_memorizes_its_task_is_dropped_and_the_lesson_is_passed_on(optimize):
    hints = []

    def editor(files, brief):
        hints.append(brief.hint)
        return append(files, f"[{brief.failures[0].task.input}]{len(hints)}")

    result = optimize(editor, lambda files, text: knows(files, text) or text in files["prompt"])
    assert result.files == BASELINE
    assert any("no gain beyond the tasks" in attempt.reason for attempt in attempts(result))
    assert "more of the same will not help" in hints[-1] and not hints[0]


def test_an_edit_that_crashes_the_stack_is_blamed_and_the_others_are_spared(optimize):
    serial = count()

    def agent(files, text):
        if "Explode" in files["prompt"]:
            raise RuntimeError("no such variable")
        return knows(files, text)

    def editor(files, brief):
        return teach(files, brief) if next(serial) else append(files, "Explode.")

    result = optimize(editor, agent, files={"prompt": "You pass nothing.\n"})
    assert result.report["best"]["val"] == 1
    (dropped,) = [a for a in attempts(result) if a.reason.startswith("It crashes")]
    assert dropped.id == 1 and "no such variable" in dropped.reason
    assert not any(a.reason.startswith("It broke") for a in attempts(result))


@pytest.mark.parametrize("seed", range(3))
def test_an_agent_that_crashes_by_chance_gets_no_commit_blamed(optimize, seed):
    luck = random.Random(seed)

    def agent(files, text):
        return 1 / (luck.random() > 0.3) and knows(files, text)

    options = {"train": tasks("train", 10), "repeatable": False, "budget": {"rollouts": 600}}
    result = optimize(agent=agent, **options)
    assert not any(attempt.reason.startswith("It crashes") for attempt in attempts(result))
    assert result.report["accepted"]


@pytest.mark.parametrize("needed", [True, False])
def test_a_harmful_commit_stays_only_if_a_later_one_needs_it(optimize, needed):
    """The helper breaks three tasks, and the sorter fixes eight."""

    def agent(files, text):
        if text.startswith("sort"):
            return "sorter" in files and ("helper" in files or not needed)
        return "add" in text and not ("helper" in files and text[-1] in "012")

    def editor(files, brief):
        return [files | {"helper": "x"}, files | {"helper": "x", "sorter": "x"}]

    val = [task for task in tasks("val", 10) if "sort" in task["id"]]
    result = optimize(editor, agent, train=tasks("train", 8), val=val, budget={"edits": 1})
    assert "sorter" in result.files and ("helper" in result.files) == needed


def test_an_edit_can_build_on_an_earlier_one(optimize):
    def agent(files, text):
        scope = {}
        exec(files["code.py"], scope)
        return text.split()[0] in scope["known"]

    def editor(files, brief):
        code, skill = files["code.py"], skill_of(brief)
        if "def learn" in code:
            return {"code.py": f"{code}learn({skill!r})\n"}
        return {"code.py": f"{code}def learn(skill):\n    known.add(skill)\nlearn('sort')\n"}

    result = optimize(editor, agent, files={"code.py": "known = {'add'}\n"})
    assert result.report["best"]["val"] == 1
    assert result.files["code.py"].count("def learn") == 1 and len(commits(result)) == 3


def test_commits_that_conflict_are_made_again_on_the_kept_ones(optimize):
    def editor(files, brief):
        return {"prompt": f"{files['prompt'].strip()},{skill_of(brief)}\n"}

    def agent(files, text):
        return text.split()[0] in files["prompt"]

    search = {"workers": 16, "iterations": 4}
    result = optimize(editor, agent, files={"prompt": "add\n"}, search=search)
    assert sorted(result.files["prompt"].strip().split(",")) == sorted(SKILLS)
    assert any("lines that another commit changed" in a.reason for a in attempts(result))


def test_partial_scores_lead_a_baseline_that_passes_nothing_to_a_pass(optimize):
    serial = count()

    def editor(files, brief):
        n = next(serial)
        return append(files, f"Step{n}." if n % 3 == 0 else f"Padding{n}.")

    result = optimize(editor, lambda files, text: min(files["prompt"].count("Step") / 5, 1))
    assert (result.report["baseline"]["val"], result.report["best"]["val"]) == (0, 1)
    assert "Padding" not in result.files["prompt"]


@pytest.mark.parametrize("filler", [0, 16])
def test_causes_that_show_in_one_train_task_each_are_left_to_the_gate(optimize, filler):
    train = [*tasks("train", 1), *(f"add easy{n}" for n in range(filler))]
    report = optimize(train=train, repeatable=False, budget={"edits": 12}).report
    assert report["best"]["val"] == 1
    assert report["spent"]["rollouts"] < 150 + 30 * filler


def test_a_gain_on_train_alone_does_not_pass_the_gate(optimize):
    def agent(files, text):
        return knows(files if "train" in text else BASELINE, text)

    result = optimize(agent=agent)
    assert result.files == BASELINE and result.report["stop_reason"] == "no_failures"
    stacks = attempts(result, kind="stack")
    assert {stack.outcome for stack in stacks} == {"rejected"} and len(stacks[-1].parts) == 3


def test_under_noise_harm_is_left_out_and_the_parent_runs_afresh_on_all_of_val(optimize):
    luck, serial, on_val = random.Random(0), count(), Counter()

    def agent(files, text):
        on_val[files["prompt"]] += "val" in text
        able = knows(files, text) and not ("Harm" in files["prompt"] and "add" in text)
        return luck.random() < (0.85 if able else 0.1)

    def editor(files, brief):
        assert "val" not in repr([brief.failures, brief.passes, brief.hint])
        n = next(serial)
        return append(files, f"Harm{n}.") if n % 2 else teach(files, brief)

    options = {"train": tasks("train", 10), "repeatable": False, "budget": {"rollouts": 400}}
    result = optimize(editor, agent, **options)
    assert all(knows(result.files, skill) for skill in SKILLS)
    assert "Harm" not in result.files["prompt"]
    assert (on_val[BASELINE["prompt"]], on_val[result.files["prompt"]]) == (24, 12)


@pytest.mark.parametrize("workers", [1, 16])
@pytest.mark.parametrize(("limit", "cap"), [("rollouts", 90), ("dollars", 120), ("edits", 2)])
def test_kept_edits_reach_the_gate_within_a_tiny_budget(optimize, workers, limit, cap):
    def editor(files, brief):
        skill = max(trace.task.input.split()[0] for trace in brief.failures)
        return append(files, f"Know {skill}. ({brief.attempt.id})")

    report = optimize(
        editor,
        lambda files, text: knows(files, text) and "rhyme" not in text,
        budget={limit: cap},
        search={"workers": workers, "seed": 1},
        rollout_cost=1,
        edit_cost=5,
    ).report
    assert report["accepted"] == 1 and report["stop_reason"] == limit
    assert report["spent"][limit] <= cap


def test_editor_calls_in_flight_cannot_spend_the_dollars_of_the_last_gate(toy, provider):
    script = provider.script

    def expensive_editor(request):
        reply = script(request)
        reply = completion(reply) if isinstance(reply, str) else reply
        costly = role_of(request) != "agent" and toy.store().attempts(outcome="kept")
        return {**reply, "usage": completion("", tokens=(9000 if costly else 100, 10))["usage"]}

    provider.script = expensive_editor
    toy.set_tasks(make_tasks(train=16, val=8, test=4))
    search = {"strategy": "pooled", "iterations": 1}
    report = toy.configure(search=search, budget={"edits": None, "dollars": 0.03}).run()
    assert report["accepted"] == 1 and report["spent"]["dollars"] <= 0.03


def test_a_stuck_editor_does_not_keep_the_kept_edits_from_the_gate_when_time_ends(optimize):
    async def editor(files, brief):
        if brief.attempt.id > 1:
            await asyncio.Event().wait()
        return teach(files, brief)

    report = optimize(editor, budget={"hours": 5 / 3600}, search={"workers": 16}).report
    assert (report["accepted"], report["stop_reason"]) == (1, "hours")


def test_old_kept_edits_settle_so_that_the_stack_stays_short(optimize, monkeypatch):
    monkeypatch.setattr("metaopt.search.pooled.screening.screen.DEEPEST", 1)
    result = optimize(search={"workers": 1, "iterations": 1}, budget={"rollouts": 200})
    assert result.report["best"]["val"] == 1 and len(commits(result)) == 3
    store = Store(result.path / "run.db")
    assert len(store.load(SAVED).commits) == 1
    for attempt in store.attempts(outcome="kept"):
        passes = store.rollouts(tree=attempt.parent.tree, passed=True)
        assert not set(attempt.fixed) & {rollout.task for rollout in passes}


def test_a_raised_budget_goes_on_from_the_kept_edits(optimize):
    first = optimize(budget={"edits": 1})
    second = optimize(budget={"edits": 9})
    assert (first.report["best"]["val"], second.report["best"]["val"]) == (0.5, 1)
    assert len(commits(second)) == 3


def test_after_kill_9_the_run_goes_on_and_pays_for_no_finished_call_again(toy, provider):
    toy.set_tasks(make_tasks(train=16, val=8, test=4))
    toy.configure(
        agent={"repeatable": True},
        search={"strategy": "pooled", "workers": 2, "iterations": None},
        budget={"edits": 15},
    )
    script = provider.script

    def dies_midway(request):
        prompts = [earlier["messages"][0]["content"] for earlier in provider.requests]
        if sum("echo.\nKnow" in prompt for prompt in prompts) == 8:
            process.send_signal(signal.SIGKILL)
            process.wait()
        return script(request)

    provider.script = dies_midway
    process = toy.start("run")
    process.communicate()
    assert process.returncode == -signal.SIGKILL
    provider.script, before = script, [json.dumps(r["messages"]) for r in provider.requests]
    assert toy.run()["best"]["val"] == 1
    after = [json.dumps(r["messages"]) for r in provider.requests[len(before) :]]
    assert len(set(before) & set(after)) <= 2  # those in flight
    assert len(toy.store().attempts(outcome="kept")) == len(OPERATIONS) - 1
    assert not toy.store().attempts(outcome="running")


@pytest.mark.parametrize("seed", range(3))
def test_edits_that_all_rewrite_one_line_are_screened_until_the_budget_ends(optimize, seed):
    def agent(files, text):
        return random.Random(f"{seed} {files['n']} {text}").random() < 0.4

    result = optimize(lambda files, brief: {"n": str(brief.attempt.id)}, agent, files={"n": "0"})
    assert result.report["spent"]["edits"] == 30


def test_a_better_value_for_one_line_replaces_a_kept_one(optimize):
    def editor(files, brief):
        return {"limit": str(int(brief.failures[0].task.input) % 10 + 1)}

    def agent(files, text):
        return int(text) % 10 < int(files["limit"])

    train, val = [str(n) for n in range(60)], [str(n) for n in range(100, 120)]
    result = optimize(
        editor, agent, files={"limit": "1"}, train=train, val=val, budget={"edits": 60}
    )
    assert result.files == {"limit": "10"}


def test_failures_that_the_editor_has_nothing_for_do_not_crowd_out_the_others(optimize):
    asked = Counter()

    def editor(files, brief):
        asked[brief.failures[0].task.input] += 1
        return teach(files, brief) if skill_of(brief) == "sort" else files

    train = [*(f"riddle {n}" for n in range(24)), "sort a", "sort b", "add a"]
    assert "Know sort." in optimize(editor, train=train, budget={"edits": 26}).files["prompt"]
    assert len(asked) > 12


def test_an_edit_that_time_left_no_rollout_for_can_be_made_again(optimize):
    async def stuck_on_edits(files, text):
        if files != BASELINE and not raised:
            await asyncio.Event().wait()
        return knows(files, text)

    def editor(files, brief):
        return append(BASELINE, "Know sort.")

    raised, options = [], {"search": {"workers": 4, "iterations": 1}}
    first = optimize(editor, stuck_on_edits, budget={"hours": 3 / 3600}, **options)
    assert (first.report["stop_reason"], first.files) == ("hours", BASELINE)
    raised.append(True)
    assert "Know sort." in optimize(editor, stuck_on_edits, **options).files["prompt"]


def test_a_false_claim_to_be_repeatable_does_not_cost_the_last_gate(optimize):
    asked = Counter()

    def agent(files, text):
        asked[files["prompt"], text] += 1
        return knows(files, text) and (files == BASELINE or asked[files["prompt"], text] == 1)

    def editor(files, brief):
        return append(files, f"Know sort. ({brief.attempt.id})")

    result = optimize(editor, agent, val=tasks("val", 10), budget={"rollouts": 200})
    assert result.report["accepted"] == 1 and not attempts(result, outcome="running")
    assert Store(result.path / "run.db").state.not_repeatable


def test_the_fees_of_edits_cannot_spend_the_dollars_of_the_last_gate(tmp_path):
    budget = Budget(BudgetConfig(dollars=150), Store(tmp_path / "run.db"), 1, edit_fee=100)
    budget.hold(rollouts=60, dollars=60)
    with pytest.raises(BudgetExhausted):
        budget.pay_edit("1")
