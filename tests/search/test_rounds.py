"""Rounds of several commits, what they spend, when they stop, and the parents that they edit."""

import itertools

import pytest
from search.skills import (
    BASELINE,
    SKILLS,
    append,
    attempts,
    commits,
    knows,
    skill_of,
    tasks,
    teach,
    teach_all,
)

from metaopt import Commit
from metaopt.store import Store

MANY = [f"s{n}" for n in range(12)]


def rows(split, each, skills=MANY):
    return [f"{skill} {split}{n}" for skill in skills for n in range(each)]


def test_one_call_makes_a_commit_for_each_cause_and_each_is_judged_alone(optimize):
    def agent(files, text):
        return knows(files, text) and not ("Harm" in files["prompt"] and "add" in text)

    def editor(files, brief):
        assert len(brief.failures) == 18 and len(brief.passes) == 6
        for sentence in ("Know sort.", "Harm.", "Know spell.", "Padding.", "Know rhyme."):
            files = append(files, sentence)
            yield Commit(files, f"Say {sentence}", reason=f"It lacked {sentence}")

    result = optimize(editor, agent)
    assert (
        result.files["prompt"] == "You are careful. Know add. Know sort. Know spell. Know rhyme.\n"
    )
    assert result.report["spent"]["edits"] == 1
    assert commits(result)[1].startswith("Say Know spell\n\nIt lacked Know spell.\n\nFixed train")
    sort, harm, *_ = attempts(result)
    assert (sort.fixed, sort.broke) == (tuple(f"train-sort-{n}" for n in range(6)), ())
    assert (harm.outcome, harm.broke) == ("dropped", tuple(f"train-add-{n}" for n in range(6)))


def test_a_commit_that_breaks_the_agent_until_the_next_repairs_it_costs_nothing(optimize):
    def agent(files, text):
        exec(files["code.py"])
        return knows(files, text)

    def editor(files, brief):
        yield (files := files | {"code.py": "helper()\n"})
        yield append(files | {"code.py": "helper = int\nhelper()\n"}, "Know sort.")

    result = optimize(editor, agent, files=BASELINE | {"code.py": ""}, budget={"edits": 1})
    assert result.report["best"]["val"] == 0.5


def test_an_idle_commit_stays_if_later_code_needs_it_on_other_tasks_than_it_fixes(optimize):
    def agent(files, text):
        if "user.py" in files and text.startswith("add"):
            exec(files.get("helper.py", "") + files["user.py"], {})
        return knows(files, text)

    def editor(files, brief):
        yield (files := files | {"unused.py": "pass\n"})
        yield (files := files | {"helper.py": "helper = int\n"})
        yield append(files | {"user.py": "helper()\n"}, "Know sort. Know spell.")

    result = optimize(editor, agent, budget={"edits": 1})
    assert set(result.files) == {"prompt", "helper.py", "user.py"}
    assert result.report["best"]["val"] == 0.75


def test_what_a_commit_says_it_cost_is_charged(optimize):
    def editor(files, brief):
        return [Commit(step, cost=2) for step in teach_all(files, brief)]

    assert optimize(editor, edit_cost=1).report["spent"]["dollars"] == 7


def test_expensive_rollouts_are_pooled_and_free_ones_are_not_spared(optimize, tmp_path):
    def train_rollouts(**costs):
        options = {"train": rows("train", 8), "val": rows("val", 1), "new": True}
        result = optimize(teach_all, budget={"dollars": 10_000, "edits": 1}, **options, **costs)
        assert result.report["best"]["val"] > 0.9
        return len(list(Store(result.path / "run.db").rollouts(split="train")))

    assert train_rollouts(rollout_cost=25, edit_cost=1) < train_rollouts(edit_cost=1000)


def test_a_run_with_no_failures_left_keeps_its_money(optimize):
    val = [*tasks("val", 3), {"id": "other", "input": "juggle val"}]
    report = optimize(teach_all, val=val, edit_cost=1, budget={"dollars": 100}).report
    assert (report["stop_reason"], report["spent"]["dollars"]) == ("no_failures", 1)


def test_an_editor_that_declines_ends_the_run(optimize):
    def editor(files, brief):
        return [] if knows(files, "sort") else append(files, "Know sort.")

    report = optimize(editor, budget={"edits": 4}).report
    assert (report["stop_reason"], report["best"]["val"]) == ("nothing_fixable", 0.5)
    assert report["spent"]["edits"] == 2


def test_a_last_failure_that_no_edit_fixes_is_given_up(optimize):
    def editor(files, brief):
        return append(files, f"Padding{brief.attempt.id}.")

    train = [*rows("train", 20, ["add"]), "riddle one"]
    report = optimize(editor, train=train, budget={"edits": 200}).report
    assert report["stop_reason"] == "nothing_fixable" and report["spent"]["edits"] < 30


def edited_files(optimize, temperature):
    """The skills of each version that the editor was given, and the run."""
    seen = []

    def editor(files, brief):
        seen.append(files["prompt"].count("Know s"))
        return teach(files, brief)

    result = optimize(
        editor,
        train=rows("train", 3),
        val=rows("val", 1),
        search={"workers": 1, "iterations": 1, "temperature": temperature},
        budget={"edits": 10},
        new=True,
    )
    return seen, result


def test_the_sampled_parent_is_the_one_that_is_edited(optimize):
    cold, result = edited_files(optimize, 0.001)
    assert cold == list(range(10)) and result.report["accepted"] == 10
    hot, _ = edited_files(optimize, 1000)
    # Every edit adds a skill, so a version with no more than the last one is not the best.
    assert any(later <= earlier for earlier, later in itertools.pairwise(hot))


def test_a_parent_takes_on_the_proven_commits_of_other_members(optimize):
    _, result = edited_files(optimize, 1000)
    gates = attempts(result, kind="stack", outcome="accepted")
    assert any(round(12 * (gate.val - gate.parent_val)) > 1 for gate in gates)


@pytest.mark.parametrize("seed", range(3))
def test_a_parent_is_not_edited_again_once_a_member_has_built_on_it(optimize, seed):
    """Rewrites cannot be merged, so members of other approaches have nothing to give it."""
    skills, shown = [f"k{n:02}" for n in range(40)], []

    def editor(files, brief):
        if files == BASELINE:
            known = " ".join(f"Know {skill}." for skill in skills[:24])
            return {"prompt": f"Design {brief.attempt.id}: {known}\n"}
        shown.append(files["prompt"])
        return {"prompt": files["prompt"].replace(":", f"+: Know {skill_of(brief)}.")}

    options = {"train": rows("train", 2, skills), "val": rows("val", 1, skills)}
    search = {"workers": 1, "iterations": 1, "seed": seed}
    optimize(editor, search=search, budget={"edits": 14}, **options)
    designs = [prompt for prompt in shown if "+" not in prompt]
    assert len(designs) == len(set(designs)) > 1


@pytest.mark.parametrize(("edits", "approaches"), [(12, 3), (4, 1)])
def test_a_run_that_can_afford_it_opens_with_several_approaches(optimize, edits, approaches):
    hints = []

    def editor(files, brief):
        if files != BASELINE:
            return []
        hints.append(brief.hint)
        known = SKILLS[: 3 if len(hints) == 2 else 2]
        return {"prompt": f"Design {len(hints)}: " + " ".join(f"Know {s}." for s in known)}

    result = optimize(editor, search={"workers": 1, "temperature": 0.001}, budget={"edits": edits})
    assert len(hints) == approaches and all("starts again" in hint for hint in hints[1:])
    assert result.files["prompt"].startswith("Design 2" if approaches > 1 else "Design 1")


def test_a_limit_on_one_file_holds_after_a_merge(optimize, tmp_path):
    (tmp_path / "metaopt.toml").write_text("[editor]\nmax_chars = { prompt = 51 }\n")

    def editor(files, brief):
        return append(files, f"Know {skill_of(brief)}.")

    search = {"workers": 8, "iterations": 8}
    result = optimize(editor, config=tmp_path, search=search, budget={"edits": 16})
    assert result.report["best"]["val"] == 0.75 and len(result.files["prompt"]) <= 51


def test_a_commit_is_screened_once_the_editor_can_only_repeat_it(optimize):
    result = optimize(
        lambda files, brief: {"n": str(int(files["n"]) + 1)},
        lambda files, text: int(text) % 10 < int(files["n"]),
        files={"n": "1"},
        train=list(map(str, range(10))),
        val=list(map(str, range(10, 20))),
        budget={"rollouts": 150},
    )
    assert result.report["best"]["val"] > 0.3


@pytest.mark.parametrize("is_restarted", [False, True])
def test_a_round_after_a_gate_still_reads_every_failure(optimize, is_restarted):
    """Few rollouts ran on the very files that the gate accepted."""
    riddles = []

    def editor(files, brief):
        riddles.append(sum("riddle" in trace.task.input for trace in brief.failures))
        padded = append(files, f"Padding{brief.attempt.id}.")
        return [padded, append(padded, f"Know s{len(riddles) % 12}.")]

    options = {"train": rows("train", 2) + rows("train", 30, ["riddle"]), "val": rows("val", 1)}
    options |= {"rollout_cost": 1, "edit_cost": 1}
    if is_restarted:
        optimize(editor, budget={"dollars": 300}, **options)
    assert optimize(editor, budget={"dollars": 900}, **options).report["accepted"] > 1
    assert min(riddles) > 25


def test_tasks_that_no_commit_moves_do_not_use_up_the_screens_rollouts(optimize):
    def editor(files, brief):
        padded = append(files, f"Padding{brief.attempt.id}.")
        return [padded, append(padded, f"Know s{brief.attempt.id // 2 % 12}.")]

    options = {"train": rows("train", 2) + rows("train", 30, ["riddle"]), "val": rows("val", 1)}
    result = optimize(editor, budget={"dollars": 900}, rollout_cost=1, edit_cost=1, **options)
    assert result.report["best"]["val"] == 1
