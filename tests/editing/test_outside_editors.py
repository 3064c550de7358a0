"""What a command or a callable may leave behind as its edit, however odd."""

import math
import shutil
import subprocess
from types import SimpleNamespace

import pytest
from search.skills import BASELINE, append, attempts, inline, knows, tasks
from support import toy as toys

import metaopt
from metaopt import Commit
from metaopt.editing.pages import SharedPages
from metaopt.store import find_run

SHOUT = "echo 'Know how to shout.' >> prompt.md"
SORTING = append(BASELINE, "Know sort.")


@pytest.fixture
def shell(toy):
    toy.set_tasks(toys.make_tasks(2, 2, 1))

    def run(command, **editor):
        toy.configure(agent={"repeatable": True}, budget={"edits": 1})
        toy.configure(editor={"command": command, **editor}).run()
        return toy.store().attempts(except_kind="stack")

    return run


@pytest.fixture
def returning(tmp_path):
    def run(editor):
        return metaopt.optimize(
            files=BASELINE,
            agent=inline(knows),
            fitness=inline(lambda task, answer: answer == "true"),
            editor=inline(editor),
            train=tasks("train", 2),
            val=tasks("val", 1),
            repeatable=True,
            budget={"edits": 1},
            directory=tmp_path,
        )

    return run


@pytest.mark.parametrize(
    "history",
    [
        "git commit -qa --amend --no-edit",
        "git commit -qam Gone; git reset -q HEAD~",
        "git checkout -q --orphan other",
        "git checkout -qb other; git commit -qam 'Explain shout'",
        "git init -q clone; cp .git/config clone/.git; git -C clone commit -qm a --allow-empty",
        "git init -q clone",
    ],
)
def test_the_edit_is_read_whatever_was_done_with_git(shell, history):
    (attempt,) = shell(f"{SHOUT}; {history}; echo Summary: Explain shout")
    assert (attempt.outcome, attempt.summary) == ("kept", "Explain shout")


def test_what_an_editor_says_last_is_the_reason_for_its_edit(shell):
    talk = r"seq 5000; printf '\033[1mThe prompt\033[0m lacked shout.\nSummary: Explain shout\n'"
    (attempt,) = shell(f"{SHOUT}; {talk}")
    assert attempt.summary == "Explain shout" and len(attempt.diagnosis) < 4000
    assert attempt.diagnosis.endswith("5000\nThe prompt lacked shout.")


def test_odd_names_and_messages_are_kept(shell):
    odd = r"""x=$(printf 'x\377'); touch -- "-a b'é" "$x"; git add -A; git commit -qm "$x" """
    assert shell(f"{SHOUT}; {odd}")[0].outcome == "kept"


def test_the_run_helper_takes_empty_arguments_and_leaves_stdin_alone(shell):
    (attempt,) = shell('echo Declined: $("$METAOPT_RUN" tasks train0 "" train1) $(head -c 11)')
    assert "No train task is named ''" in attempt.reason and attempt.reason.endswith("You improve")


def test_a_task_that_speaks_of_evidence_is_shown_in_its_own_words(shell, toy):
    toy.set_tasks([t | {"input": f"{t['input']} evidence: x"} for t in toys.make_tasks(2, 2, 1)])
    showing = 'cd "$METAOPT_EVIDENCE"; echo Declined: $(grep -l "evidence: x" *.* traces/*)'
    (attempt,) = shell(f'grep -q "$METAOPT_EVIDENCE/traces/" && {{ {showing}; }}')
    assert all(name in attempt.reason for name in ("brief.md", "failures.tsv", "traces/fail-"))


def test_rounds_share_unchanged_pages_and_each_keeps_its_own_version(tmp_path):
    shared, rendered = SharedPages(tmp_path / "shared"), []

    def lay_out(target, **texts):
        pages = {f"traces/{name}": text for name, text in texts.items()}

        def read(name):
            rendered.append(pages[name])
            return pages[name]

        shared.lay_out(SimpleNamespace(files=pages, records=pages, read=read), tmp_path / target)
        return lambda: {file.name: file.read_text() for file in tmp_path.glob(f"{target}/*/*")}

    first = lay_out("first", a="old", b="same", c="gone")
    second = lay_out("second", a="new", b="same")
    assert rendered == ["old", "same", "gone", "new"]
    shutil.rmtree(shared.folder)
    third = lay_out("third", a="new", b="same")
    assert first() == {"a": "old", "b": "same", "c": "gone"}
    assert second() == third() == {"a": "new", "b": "same"}


def test_a_last_commit_that_breaks_a_rule_is_in_the_history(shell):
    kept, refused = shell(f"{SHOUT}; git commit -qam Shout; echo '(' >> agent.py; echo Tidy")
    assert (kept.outcome, refused.outcome, refused.summary) == ("kept", "invalid", "Tidy")
    assert "agent.py has a syntax error" in refused.reason


@pytest.mark.parametrize("leak", ["echo $TOY_KEY >> prompt.md", "git commit -qam $TOY_KEY"])
def test_the_editors_key_reaches_no_git_object_and_no_rollout(shell, toy, provider, leak):
    (attempt,) = shell(f'{SHOUT}; {leak}; "$METAOPT_RUN" tasks', env=["TOY_KEY"])
    everything = ["git", "--git-dir=.", "cat-file", "--batch", "--batch-all-objects"]
    assert toys.KEY.encode() not in subprocess.check_output(everything, cwd=find_run(toy.root).git)
    assert "a key" in attempt.reason and toys.KEY not in repr(
        [r["messages"] for r in provider.requests]
    )


@pytest.mark.parametrize(
    ("junk", "named"),
    [
        (None, "not None"),
        ("Know sort.", "not 'Know sort.'"),
        ({"prompt": None}, "files"),
        ({1: "text"}, "files"),
        (Commit(SORTING, cost=-1), "cost"),
        (Commit(SORTING, cost=math.nan), "cost"),
        (Commit(SORTING, summary=None), "summary"),
        (Commit(SORTING, tasks="train-sort-0"), "tasks"),
        (SORTING | {"prompt/part": "text"}, "cannot share a name"),
    ],
)
def test_junk_from_a_callable_costs_one_round_and_is_named(returning, junk, named):
    result = returning(lambda files, brief: junk)
    (attempt,) = attempts(result)
    assert attempt.outcome == "invalid" and named in attempt.reason.splitlines()[-1]
    assert result.report["spent"]["dollars"] == 0


def test_tasks_that_are_not_in_train_are_left_out(returning):
    commit = Commit(SORTING, tasks=["val-sort-0", "train-sort-0", "nothing"])
    assert attempts(returning(lambda files, brief: commit))[0].shown == ("train-sort-0",)


def test_a_generator_that_fails_is_charged_for_its_commits_and_keeps_them(returning):
    def editor(files, brief):
        yield Commit(SORTING, cost=3)
        raise ConnectionError

    result = returning(editor)
    assert (result.report["spent"]["dollars"], result.files) == (3, SORTING)
