"""The analyzer and the editors, against models and commands that get things wrong."""

import json
import random

import pytest
from support import toy as toys
from support.provider import call, calls, completion, error, text_of
from support.toy import commit_all, git, write_files

from metaopt.editing.replace import replace_once
from metaopt.editing.rules import Refused
from metaopt.git import CandidateRepo
from metaopt.store import find_run

FINISH = call("finish", summary="Done")
SHOUT = call("replace", path="prompt.md", old="words.", new="words. Know how to shout.")


def val_rollouts(toy):
    return len(list(toy.store().rollouts(split="val")))


def test_prose_changes_nothing_and_is_never_evaluated(edit, toy):
    assert edit("I would improve the prompt.").outcome == "invalid"
    assert val_rollouts(toy) == 4


def test_a_quote_that_matches_nothing_goes_back_with_the_nearest_text(edit):
    wrong = call("replace", path="prompt.md", old="You transform wordz.", new="x")
    assert edit(calls(wrong, FINISH), calls(SHOUT, FINISH)).outcome == "accepted"
    assert "nearest text is:\nYou transform words." in text_of(edit.heard[1])


def test_a_mistaken_path_leaves_no_stray_file(edit, toy):
    write_files(toy.root, {"agent/docs/notes.md": "notes"})
    edit(calls(call("write_file", path="notes.md", content="new")), calls(SHOUT, FINISH))
    assert "Did you mean docs/notes.md?" in text_of(edit.heard[1])
    assert "notes.md" not in edit.files


def test_every_tool_takes_a_path_that_starts_with_a_dot(edit, toy):
    write_files(toy.root, {"agent/old.md": "old", "agent/gone.md": "gone"})
    move = call("move_file", path="./old.md", destination="./new.md")
    edit(calls(move, call("delete_file", path="./gone.md"), SHOUT, FINISH))
    assert edit.files == {"agent.py", "prompt.md", "new.md"}


def test_a_reply_cut_off_in_its_reasoning_makes_no_candidate_but_is_paid_for(edit, toy, provider):
    attempt = edit(completion({"content": "<think>First", "tool_calls": [SHOUT]}, "length"))
    assert (attempt.outcome, attempt.mutant) == ("invalid", None)
    assert "cut off" in attempt.reason
    assert toy.store().spent().calls == len(provider.requests)


@pytest.mark.parametrize(
    "path",
    ["agent.py", "../x.md", "/tmp/x.md", ".git/hooks/x.md", "a/.GIT/x.md", "a/.gitattributes"],
)
def test_protected_paths_are_refused(edit, toy, path):
    toy.configure(agent={"editable": ["*.md", "a/**"]})
    edit(calls(call("write_file", path=path, content="x", create=True)), calls(SHOUT, FINISH))
    assert "cannot be changed" in text_of(edit.heard[1])
    assert edit.files == {"agent.py", "prompt.md"}


@pytest.mark.parametrize(
    ("also", "told"),
    [
        ("echo >> agent.py", "agent.py cannot be changed"),
        ("ln -s /etc/hostname link.md", "symbolic link"),
        ("head -c 40000 /dev/zero | tr '\\0' x >> prompt.md", "max_growth"),
    ],
)
def test_one_fault_refuses_an_outside_editors_whole_edit(edit, toy, also, told):
    command = f"echo Know how to shout >> prompt.md; {also}"
    toy.configure(agent={"editable": ["*.md"]}, editor={"command": command})
    attempt = edit()
    assert attempt.outcome == "invalid"
    assert told in attempt.reason


def test_an_outside_editor_that_always_fails_stops_the_run(toy):
    toy.configure(editor={"command": "echo not logged in >&2; exit 3"})
    assert "not logged in" in toy.cli("run", status=1).stderr


def test_a_syntax_error_goes_back_for_repair(edit):
    breaks = call("replace", path="agent.py", old="def run(text):", new="def run(text)")
    fixes = call("replace", path="agent.py", old="def run(text)", new="def run(text):")
    assert edit(calls(breaks, SHOUT, FINISH), calls(fixes, FINISH)).outcome == "accepted"
    assert "agent.py has a syntax error" in text_of(edit.heard[1])


def test_a_module_a_rename_and_a_prompt_in_crlf_apply_to_a_clean_clone(edit, toy, tmp_path):
    repo = toy.root / "agent"
    write_files(
        repo, {n: (repo / n).read_text().replace("\n", "\r\n") for n in ("agent.py", "prompt.md")}
    )
    commit_all(repo)
    steps = [
        call("move_file", path="prompt.md", destination="指示/é b.md"),
        call(
            "replace",
            path="指示/é b.md",
            old="words.\nKnow",
            new="words.\nKnow how to shout.\nKnow",
        ),
        call("write_file", path="où.py", content='PROMPT = "指示/é b.md"\n', create=True),
        call("replace", path="agent.py", old='open("prompt.md")', new="open(où.PROMPT)"),
        call(
            "replace",
            path="agent.py",
            old="import json, os, sys\n",
            new="import json, os, sys\nimport où\n",
        ),
    ]
    attempt = edit(calls(*steps, FINISH))
    assert attempt.outcome == "accepted"
    clone = tmp_path / "clone"
    git(tmp_path, "clone", "--quiet", repo, clone)
    git(clone, "apply", "--index", next(toy.root.glob("population/*/*.diff")))
    assert git(clone, "write-tree").strip() == attempt.mutant.tree
    assert (clone / "指示/é b.md").read_bytes().count(b"\r\n") == 3


def test_the_same_broken_change_is_shown_its_failure_and_not_evaluated_again(edit, toy):
    toy.configure(search={"strategy": "published"})  # It judges each edit before the next.
    broken = calls(
        call("replace", path="agent.py", old="return ask(text)", new="return oops"), FINISH
    )
    second = edit(broken, broken, "I give up.", edits=2)
    told = edit.heard[2]["messages"][-1]["content"]
    assert "made before" in told
    assert "NameError" in told
    assert second.outcome == "invalid"
    assert val_rollouts(toy) == 4 + 8


def test_the_analyzer_can_list_search_and_read_traces_and_earlier_attempts(edit, toy):
    (toy.root / "notes.md").write_text("First wish")
    looks = calls(
        call("list_files", path="evidence:"),
        call("search_files", pattern="traincanary[0-9]", path="evidence:traces"),
        call("read_file", path="evidence:history/1.md"),
    )

    def change_the_notes(request):
        (toy.root / "notes.md").write_text("Second wish")
        return "The prompt does not explain nothing."

    edit(change_the_notes, looks, "It does not explain shout.", role="analyzer", edits=2)
    listed, found, earlier = (message["content"] for message in edit.heard[2]["messages"][-3:])
    assert "evidence:traces/fail-train1.md" in listed
    assert "evidence:traces/fail-train1.md" in found
    assert "Explain nothing" in earlier
    assert "+Know how to nothing." in earlier
    assert "First wish" in text_of(edit.heard[0])
    assert "Second wish" in text_of(edit.heard[1])


@pytest.mark.parametrize("refusal", [error(400, "this model does not support tools"), "Hello!"])
def test_a_model_without_tools_edits_through_a_schema(edit, refusal):
    step = {"action": "append", "path": "prompt.md", "new": "Know how to shout."}

    def reply(request):
        plan = json.dumps({"summary": "Shout", "edits": [step]})
        return refusal if "tools" in request else f"```json\n{plan}\n```"

    assert edit(reply).outcome == "accepted"
    assert edit.heard[-1]["response_format"]["type"] == "json_schema"


def test_a_huge_trace_is_trimmed_to_a_small_context(edit, toy):
    chatty = toys.AGENT.replace(
        "return ask(text)", "return ask(text).replace('?', 'x' * 5_000_000)"
    )
    write_files(toy.root, {"agent/agent.py": chatty})

    def small(request):
        too_long = len(text_of(request)) > 9000
        return (
            error(400, code="context_length_exceeded") if too_long else "It does not explain shout"
        )

    assert edit(small, role="analyzer").outcome == "accepted"


def test_worked_examples_come_from_train_tasks(edit, toy):
    toy.configure(agent={"examples": "examples.jsonl"}, editor={"mutations": ["examples"]})
    attempt = edit()
    repo = CandidateRepo(find_run(toy.root).git)
    lines = repo.read(repo.entry(attempt.mutant.tree, "examples.jsonl").sha).splitlines()
    train = [{"input": t["input"], "output": t["expected"]} for t in toys.make_tasks(4, 0, 0)]
    assert lines
    assert all(json.loads(line) in train for line in lines)
    assert attempt.summary.startswith(f"Add {len(lines)} example")
    assert all(json.loads(line)["input"][:12] in attempt.summary for line in lines)


@pytest.mark.parametrize(
    ("text", "old", "new", "result"),
    [
        ("x = f(a, b)\n", "f(a,b)", "g(a)", "x = g(a)\n"),
        ("a\r\nb\r\n", "a\nb", "a\nc\nb", "a\r\nc\r\nb\r\n"),
        ("  if x:\n    y\n", "if x:\n  y\n", "if x:\n  z\n  y\n", "  if x:\n    z\n    y\n"),
    ],
)
def test_a_quote_with_the_wrong_whitespace_still_matches(text, old, new, result):
    assert replace_once(text, old, new) == result


def test_a_replacement_changes_one_place_or_is_refused():
    rng = random.Random(0)
    for _ in range(2000):
        before, old, after = (
            "".join(rng.choices("abcé \n\t", k=rng.randint(1, 9))) for _ in range(3)
        )
        text, quote = before + old + after, "".join(old.split()) if rng.random() < 0.5 else old
        dense, wanted = "".join(text.split()), "".join(old.split())
        try:
            result = replace_once(text, quote, "#")
        except Refused:
            assert not wanted or sum(dense.startswith(wanted, n) for n in range(len(dense))) > 1
        else:
            assert result.count("#") == 1
            assert "".join(result.split()).replace("#", wanted) == dense


def test_a_summary_quotes_what_sets_each_example_apart(edit, toy):
    request = "Please be so good as to shout "
    tasks = [
        task | {"input": f"{request}{task['id']}", "expected": task["id"].upper()}
        for task in toys.make_tasks(4, 4, 1)
    ]
    toy.set_tasks(tasks)
    toy.configure(agent={"examples": "examples.jsonl"}, editor={"mutations": ["examples"]})
    summary = edit().summary
    assert all(f'"…train{n}"' in summary for n in range(4)) and "Please" not in summary
