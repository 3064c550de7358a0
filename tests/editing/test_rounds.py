"""What the analyzer and the editors read, and what they can do in one round."""

import json
import re
from itertools import pairwise

import pytest
from gateway.vendors import KEY, PROTOCOLS, Said, Vendor
from support import toy as toys
from support.provider import Raw, call, calls, text_of
from support.toy import write_files

ECHO = "Know how to echo.\n"
FINISH = call("finish")
CRASH = call("replace", path="agent.py", old="return ask(text)", new="return oops")
CACHED_FIRST = ("model", "tools", "system", "instructions", "systemInstruction")
READS_ITS_PROMPT = """
def run(text):
    return text.split()[1].upper() if "how to shout" in open("prompt.md").read() else "?"
"""


def teach(operation):
    return call("replace", path="prompt.md", old=ECHO, new=f"{ECHO}Know how to {operation}.\n")


def cause(operation, *tasks):
    return {"title": f"No {operation}", "explanation": "The prompt omits it.", "tasks": tasks}


def one_cause(request):
    failing = re.findall(r"^(train\d+)\*?\t(\w+) .*\t\?$", text_of(request), re.MULTILINE)
    operation = failing[0][1]
    tasks = [task for task, other in failing if other == operation]
    return calls(call("report_causes", causes=[cause(operation, *tasks)]))


def fix_first_cause(request):
    return calls(teach(re.findall(r"Cause 1: No (\w+)", text_of(request))[0]), FINISH)


def results(request):
    return [message["content"] for message in request["messages"] if message["role"] == "tool"]


@pytest.fixture
def play(toy, provider):
    """Runs the search with these replies for each role, and returns what each role was sent."""

    def run(analyzer=(), editor=(), edits=1):
        queues, heard = {"analyzer": [*analyzer], "editor": [*editor]}, {}

        def script(request):
            heard.setdefault(role := toys.role_of(request), []).append(request)
            if not queues.get(role):
                return toys.model(request)
            reply = queues[role].pop(0) if len(queues[role]) > 1 else queues[role][0]
            return reply(request) if callable(reply) else reply

        provider.script = script
        run.report = toy.configure(agent={"repeatable": True}, budget={"edits": edits}).run()
        return heard

    return run


def test_one_analysis_of_every_failure_becomes_one_commit_for_each_cause(play, toy):
    causes = [cause("shout", "train1", "train5", "val1"), cause("reverse", "train2")]
    steps = [teach("shout"), call("commit_changes", summary="Explain shout", causes=[1])]
    steps += [teach("reverse"), call("commit_changes", summary="Explain reverse", causes=[2])]
    heard = play([calls(call("report_causes", causes=causes))], [calls(*steps, FINISH)])
    (analysis,), (editing,) = heard["analyzer"], heard["editor"]
    for task in toys.make_tasks(8, 0, 0):
        got = "" if task["input"].startswith("echo") else "\t?"
        assert f"{task['id']}\t{task['input']}\t{task['expected']}{got}\n" in text_of(analysis)
    assert "# Cause 2: No reverse" in text_of(editing)
    assert all("may grow by 32,000 more bytes" in text_of(r) for r in (analysis, editing))
    shout, reverse, _ = toy.store().attempts()
    assert (shout.shown, shout.fixed) == (("train1", "train5"),) * 2
    assert (reverse.parent, reverse.diagnosis) == (shout.mutant, "No reverse. The prompt omits it.")
    assert [edit["summary"] for edit in play.report["edits"]] == [
        "Explain shout",
        "Explain reverse",
    ]


@pytest.mark.parametrize("api", PROTOCOLS)
def test_the_editor_continues_the_analysis_even_after_a_restart(toy, monkeypatch, api):
    fix = {"path": "prompt.md", "old": ECHO, "new": f"{ECHO}Know how to shout.\n"}
    replies = [
        Said(calls=[("report_causes", {"causes": [cause("shout", "train1")]})]),
        Said(calls=[("replace", fix)]),
    ]
    answered = []

    def model(seen):
        if len(answered) == len(replies):
            return Raw(401, "The key has expired.")
        if seen.is_control:
            return "OK"
        answered.append(seen.body)
        return replies[len(answered) - 1]

    write_files(toy.root, {"agent/agent.py": READS_ITS_PROMPT, "notes.md": "First wish"})
    monkeypatch.setenv("REAL_KEY", KEY)
    with Vendor(model) as vendor:
        for role in ("analyzer", "editor"):
            toy.set_model(role, api=api, base_url=vendor.url, api_key_env="REAL_KEY")
        toy.set_tasks(toys.make_tasks(4, 4, 1))
        toy.configure(budget={"edits": 1})
        assert "expired" in toy.cli("run", status=1).stderr
        replies.append(Said(calls=[("finish", {})]))
        write_files(toy.root, {"notes.md": "Second wish"})
        assert toy.run()["accepted"] == 1
    turns = {"responses": "input", "gemini": "contents"}.get(api, "messages")
    for old, new in pairwise(answered):
        assert new[turns][: len(old[turns])] == old[turns]
        assert all(new.get(part) == old.get(part) for part in CACHED_FIRST)
    traces = [toy.store().calls.trace(f"{role}:1") for role in ("analyzer", "editor")]
    assert [[call.role for call in trace] for trace in traces] == [["analyzer"], ["editor"] * 2]


def test_a_continued_conversation_that_grows_too_long_starts_afresh_with_the_causes(play, toy):
    write_files(toy.root, {"agent/long.md": "word " * 4000})
    toy.set_model(context=10_000)
    heard = play([one_cause], [calls(*[call("read_file", path="long.md")] * 5), fix_first_cause])
    continued, fresh = heard["editor"]
    assert "The analysis is over" in text_of(continued) and len(fresh["messages"]) == 2
    assert "The prompt omits it." in text_of(fresh) and play.report["accepted"] == 1


def test_an_editor_on_another_model_has_its_own_conversation(play, toy):
    toy.set_model("editor", name="other")
    heard = play([one_cause], [fix_first_cause])
    (analysis,), (editing,) = heard["analyzer"], heard["editor"]
    assert "write_file" not in str(analysis["tools"]) and len(editing["messages"]) == 2
    assert "The prompt omits it." in text_of(editing) and play.report["accepted"] == 1


@pytest.mark.parametrize("tries", [1, 2])
def test_the_analyzer_changes_no_file_and_loses_the_editors_tools_if_it_insists(play, tries):
    early = calls(teach("double"), FINISH)
    late = calls(call("report_causes", causes=[cause("shout")]), teach("reverse"))
    heard = play([*[early] * tries, late], [fix_first_cause])
    assert all(result.startswith("Error: Not run") for result in results(heard["analyzer"][1]))
    assert ("write_file" in str(heard["analyzer"][-1]["tools"])) == (tries == 1)
    assert play.report["best"]["val"] == 0.5


@pytest.mark.parametrize(
    ("steps", "why"),
    [
        ([call("run_tasks"), call("run_inputs", inputs=["echo a"])], ""),
        ([call("replace", path="prompt.md", old="echo", new="x"), call("run_tasks")], "broke 1"),
        ([CRASH, call("run_tasks", tasks=["train2"])], "a run crashed on 1 task"),
        ([CRASH, call("run_inputs", inputs=["echo a"])], "crashed on an input"),
        ([call("run_script", command="exit 1")], "a script failed"),
        ([call("delete_file", path="absent")], "a call of `delete_file` failed"),
    ],
)
def test_finish_is_held_back_only_by_a_fault_in_its_own_reply(edit, steps, why):
    assert edit(calls(teach("shout"), *steps, FINISH), calls(FINISH)).mutant
    assert len(edit.heard) == (2 if why else 1)
    if why:
        told = results(edit.heard[1])[-1]
        assert told.startswith("Held back") and why in told


def test_a_commit_that_names_no_cause_is_given_its_rounds(play, toy):
    causes = [cause("shout", "train1"), cause("reverse", "train2")]
    play([calls(call("report_causes", causes=causes))], [calls(teach("shout"), FINISH)])
    why = toy.store().attempts()[0].diagnosis
    assert all(part in why for part in ("did not say which", "No shout", "No reverse"))


def test_a_wrong_object_is_shown_by_its_differences(play, toy):
    write_files(toy.root, {"agent/agent.py": "def run(text):\n    return {'a': 1, 'b': 0}\n"})
    toy.set_tasks([t | {"expected": {"a": 1, "b": 2, "c": 3}} for t in toys.make_tasks(4, 4, 1)])
    toy.configure(fitness={"kind": "json"})
    opening = text_of(play([calls(call("report_causes", causes=[]))])["analyzer"][0])
    assert '\t{"a":1,"b":2,"c":3}\t{"b":0}; lacks c; rest right\n' in opening


def test_a_table_that_does_not_fit_says_what_is_cut(play, toy):
    tasks = toys.make_tasks(200, 4, 1)
    toy.set_tasks([task | {"expected": task["expected"] + "x" * 500} for task in tasks])
    toy.set_model(context=10_000)
    opening = text_of(play([calls(call("report_causes", causes=[]))])["analyzer"][0])
    shown = len(re.findall(r"^train\d+\t", opening, re.MULTILINE))
    assert f"[{200 - shown} more rows are left out here.]" in opening
    assert "characters cut]" in opening


def test_tasks_that_look_mislabelled_are_set_aside_and_reported(play, toy):
    doubt = {"task": "train3", "reason": "It should be doubled twice."}
    first = call("report_causes", causes=[cause("shout")], mislabelled=[doubt])
    second = call("report_causes", causes=[])
    heard = play([calls(first), calls(second)], [calls(teach("shout"), FINISH)], edits=3)
    assert "train3\t" not in text_of(heard["analyzer"][1])
    assert play.report["mislabelled"] == [doubt]
    assert play.report["stop_reason"] == "nothing_fixable"
    said = " ".join(toy.cli("report").stdout.split())
    assert "train3 (It should be doubled twice.)" in said and "More tasks would help" in said


def test_no_round_runs_beside_one_whose_analyzer_named_every_cause(play, toy):
    toy.configure(search={"iterations": None, "workers": 16})
    heard = play([one_cause], [fix_first_cause], edits=50)
    assert play.report["best"]["val"] == 1
    assert not any("Other editors" in text_of(request) for request in heard["analyzer"])


def test_failures_that_are_all_set_aside_are_not_reported_as_passes(play):
    doubts = [{"task": f"train{n}", "reason": "Wrong."} for n in range(8)]
    analysis = call("report_causes", causes=[cause("shout")], mislabelled=doubts)
    play([calls(analysis)], [calls(teach("shout"), FINISH)], edits=3)
    assert (play.report["stop_reason"], play.report["spent"]["edits"]) == ("nothing_fixable", 1)


def test_rounds_in_flight_take_different_causes(play, toy):
    toy.configure(search={"iterations": 3, "workers": 16})
    heard = play([one_cause], [fix_first_cause], edits=3)
    assert "Other editors are working on these" in text_of(heard["analyzer"][1])
    assert play.report["best"]["val"] == 1


def test_the_editor_runs_train_tasks_and_hears_what_was_fixed_and_broken(play):
    swap = call("replace", path="prompt.md", old="echo", new="shout")
    runs = [call("run_tasks"), call("run_tasks", tasks=["val1"])]
    runs.append(call("run_tasks", tasks=["train1"], unedited=True))
    edited, val, unedited = results(play(editor=[calls(swap, *runs), calls(FINISH)])["editor"][1])[
        1:
    ]
    assert edited.startswith(
        "2 of 8 pass. Against each task's last result, 2 are fixed and 2 broken"
    )
    assert "train4\techo traincanary4\ttraincanary4\t?" in edited.partition("Broken:")[2]
    assert "No train task is named 'val1'" in val
    assert unedited.startswith("0 of 1 pass")


def test_the_editor_may_run_only_as_much_as_the_budget_bears(play, toy):
    toy.configure(budget={"rollouts": 76})
    everything = call("run_tasks", tasks=[f"train{n}" for n in range(8)])
    heard = play(editor=[calls(teach("shout"), everything), calls(FINISH)])
    assert "Rollouts are expensive here" in text_of(heard["editor"][0])
    assert "That takes 8 rollouts" in results(heard["editor"][1])[1]


def test_the_editor_runs_its_own_inputs_and_confined_scripts(play, toy):
    script = f"grep -c shout; grep shout prompt.md; rm prompt.md; cat {toy.root}/tasks.jsonl"
    steps = [call("run_inputs", inputs=["shout mine"]), call("run_script", command=script)]
    heard = play(editor=[calls(teach("shout"), *steps), calls(FINISH)])
    _, answers, printed = results(heard["editor"][1])
    assert answers == "shout mine\tMINE"
    assert printed.startswith("2\nKnow how to shout.\n") and "valcanary" not in printed
    assert play.report["best"]["val"] == 0.5
    assert play.report["spent"]["rollouts"] == len(list(toy.store().rollouts())) + 1


def test_undo_takes_back_changes_and_then_commits(play):
    steps = [teach("shout"), call("commit_changes", summary="Shout")]
    steps += [teach("double"), call("commit_changes", summary="Double")]
    steps += [teach("reverse"), call("undo"), call("undo"), FINISH]
    play(editor=[calls(*steps)])
    assert [edit["summary"] for edit in play.report["edits"]] == ["Shout"]


def test_commits_survive_an_editor_that_runs_out_of_turns(play, toy):
    toy.configure(editor={"max_turns": 2})
    first = calls(teach("shout"), call("commit_changes", summary="Shout"))
    play(editor=[first, calls(call("list_files"))])
    assert play.report["best"]["val"] == 0.5


def test_an_editor_that_declines_ends_the_run_with_its_reason(play, toy):
    play(editor=[calls(call("decline", reason="Only typos are left."))], edits=5)
    assert (play.report["stop_reason"], play.report["spent"]["edits"]) == ("nothing_fixable", 1)
    assert "Only typos are left." in toy.store().attempts()[0].reason


@pytest.mark.parametrize(("line", "is_refused"), [("# {}\n", False), ("X = '{}'\n", True)])
def test_comments_do_not_count_toward_the_limit_on_growth(play, toy, line, is_refused):
    toy.configure(editor={"max_growth": 100})
    grow = call("replace", path="agent.py", old="def run(", new=line.format("x" * 500) + "def run(")
    play(editor=[calls(teach("shout"), grow, FINISH)])
    assert play.report["accepted"] == (not is_refused)


def test_with_no_failure_left_on_train_the_editor_widens_the_agent_while_val_gains(play, toy):
    tasks = toys.make_tasks(8, 24, 1)
    toy.set_tasks([t for t in tasks if t["split"] != "train" or t["input"].startswith("shout")])
    toy.set_model(price={"input": 0, "output": 0})
    idle = [call("replace", path="prompt.md", old="words.", new=f"words {n}.") for n in range(4)]
    steps = teach("shout"), idle[0], idle[1], teach("double"), idle[2], idle[3]
    heard = play(editor=[calls(step, FINISH) for step in steps], edits=7)
    assert "starts again" in text_of(heard["editor"][1])
    assert "fails 12 of 24 unseen tasks" in text_of(heard["editor"][2])
    assert (play.report["best"]["val"], play.report["spent"]["edits"]) == (0.75, 6)


def test_widening_goes_on_with_costly_gates_and_is_shown_the_train_passes(play, toy):
    tasks = toys.make_tasks(8, 24, 1)
    toy.set_tasks([t for t in tasks if t["split"] != "train" or t["input"].startswith("shout")])
    steps = teach("shout"), teach("double"), teach("reverse")
    heard = play(editor=[calls(step, FINISH) for step in steps], edits=3)
    assert "passes 2 of the 2 training tasks" in text_of(heard["editor"][2])
    assert play.report["best"]["val"] == 1


def test_an_outside_editor_commits_with_git_and_has_the_run_tool(play, toy):
    script = """
        echo "Know how to shout." >> prompt.md
        git commit --quiet --all --message "Explain shout" --message "It was missing."
        echo "Know how to reverse." >> prompt.md
        "$METAOPT_RUN" tasks > said
        "$METAOPT_RUN" inputs "reverse abc" >> said
        "$METAOPT_RUN" tasks val1 >> said
        git commit --quiet --all --message "Explain reverse" --message "$(cat said)"
        rm said
        echo "Know how to double." >> prompt.md
        echo "Summary: Explain double"
    """
    write_files(toy.root, {"edit.sh": script})
    toy.configure(editor={"command": "sh -e edit.sh"})
    play()
    shout, reverse, double, _ = toy.store().attempts()
    assert (shout.summary, shout.diagnosis) == ("Explain shout", "It was missing.")
    assert reverse.diagnosis.startswith("6 of 8 pass") and "reverse abc\tcba" in reverse.diagnosis
    assert "No train task is named 'val1'" in reverse.diagnosis
    assert (double.summary, play.report["best"]["val"]) == ("Explain double", 1)


def test_an_outside_editor_cannot_have_metaopt_read_a_file_for_it(play, toy):
    link = f'ln -s {json.dumps(str(toy.root / "tasks.jsonl"))} "$METAOPT_REQUESTS/x"'
    wait = 'until cat "$METAOPT_EVIDENCE/replies/x"; do sleep 0.05; done 2>/dev/null'
    toy.configure(editor={"command": f"{link}; echo Declined: $({wait})"})
    play()
    reason = toy.store().attempts()[0].reason
    assert "cannot be read" in reason and "canary" not in reason


def test_no_edit_is_spent_while_other_rounds_work_on_every_failure(play, toy):
    everything = call("report_causes", causes=[cause("any", *(f"train{n}" for n in range(8)))])
    toy.configure(search={"iterations": 3, "workers": 16})
    play([calls(everything)], [calls(teach("shout"), FINISH)], edits=3)
    assert not any("Other rounds" in attempt.reason for attempt in toy.store().attempts())
    assert play.report["best"]["val"] == 0.5


def test_a_long_run_of_a_far_slower_version_stops_early_once(play, toy, monkeypatch):
    before_and_after = iter((0.02, 14))
    monkeypatch.setattr("metaopt.editing.experiments.median", lambda _: next(before_and_after))
    toy.set_tasks(toys.make_tasks(16, 4, 1))
    steps = [calls(teach("shout"), call("run_tasks"), call("run_tasks"), FINISH), calls(FINISH)]
    *_, stopped, whole, held = results(play([one_cause], steps)["editor"][-1])
    assert held.startswith("Held back: a run has no result for 12 tasks.")
    assert "of 4 pass" in stopped and "takes 14.0 s, where it took 0.02 s" in stopped
    assert "8 of 16 pass" in whole and "stopped early" not in whole
