"""The commands that run rollouts, on copies of one real run."""

import json
import os
import shutil
import sqlite3
import subprocess
import sys
from contextlib import closing

import pytest
from support import toy as toys
from support.provider import Provider, text_of
from support.toy import KEY, PROMPT, Toy, commit_all, git

from metaopt.records import Attempt, Member, Outcome
from metaopt.report.model.record import best_candidate
from metaopt.run.runs import open_run
from metaopt.store import find_run
from metaopt.store.state import Finalist

TABLES = {
    "agent": {"repeatable": True},
    "budget": {"edits": 2},
    "search": {"strategy": "published"},
}


@pytest.fixture(scope="module")
def original(tmp_path_factory):
    with Provider(toys.model) as provider:
        toy = Toy.create(tmp_path_factory.mktemp("original"), provider.url, **TABLES)
        commit_all(toy.root / "agent")
        assert toy.run()["accepted"] == 2
    return toy.root


@pytest.fixture
def toy(original, tmp_path, provider):
    shutil.copytree(original, tmp_path / "copy")
    return Toy.create(tmp_path / "copy", provider.url, **TABLES)


def read(toy, *args):
    return json.loads(toy.cli(*args, "--json").stdout)


def add_edit(toy, summary, change):
    """Makes it the new best, as if the search had accepted it."""
    with open_run(find_run(toy.root)) as run:
        repo, parent, number = run.repo, best_candidate(run.store), run.store.count_attempts() + 1
        text = change(repo.read(repo.entry(parent.tree, "prompt.md").sha).decode())
        tree = repo.tree({"prompt.md": repo.blob(text.encode())}, parent.tree)
        mutant = repo.commit(tree, parent, f"{summary}\n\nAttempt: {number}")
        attempt = Attempt(number, parent, "code", mutant, Outcome.ACCEPTED, summary=summary)
        run.store.save_attempt(attempt)
        run.store.save_member(Member(mutant, number, 0.75, run.store.spent()))
        run.store.state.finalist = Finalist(mutant.id, tree, "edits")


def test_each_new_look_at_test_is_counted_and_widens_its_interval(toy):
    report = read(toy, "report")
    assert read(toy, "eval", "--split", "test")["gain"] == report["gain"]
    assert read(toy, "eval", "baseline", "--split", "test")["pass_rate"] == 0.25
    assert read(toy, "eval", "1")["verdict"] is None  # val chose it
    assert read(toy, "report")["test_opened"] == 1

    add_edit(toy, "Idle", lambda text: text + "Be calm.\n")
    toy.store().state.result = None
    second = read(toy, "eval", "--split", "test")
    assert second["gain"]["estimate"] == report["gain"]["estimate"]
    assert second["gain"]["low"] < report["gain"]["low"]
    assert "testcanary" not in json.dumps(second)
    after = read(toy, "report")
    assert (after["test_opened"], after["spent_afterwards"]["rollouts"]) == (2, 24)  # both sides


def test_another_task_file_is_scored_apart_from_the_run(toy):
    before, file = read(toy, "report"), toy.root / "other.csv"
    file.write_text("input,expected\necho a,a\necho b,c\n")
    with find_run(toy.root).locked():
        assert read(toy, "eval", "--tasks", str(file))["pass_rate"] == 0.5
    assert read(toy, "report") == before

    file.write_text("input,expected\necho  TestCanary0,testcanary0\n")
    for _ in range(2):
        assert "counts as opening" in toy.cli("eval", "--tasks", str(file)).stdout
    assert read(toy, "report")["test_opened"] == 2


def test_scores_of_a_changed_project_are_not_mixed_in(toy):
    toy.set_model(name="another")
    assert "the models changed" in toy.cli("eval", status=1).stderr


def test_a_dropped_edit_is_left_out_and_the_rest_is_scored_again(toy, original):
    first, second = (edit["summary"] for edit in read(toy, "report")["edits"])
    (done,) = read(toy, "export", "--drop", "1", "--branch", "less")
    assert (done["val"], done["gain"]["estimate"], done["verdict"]) == (0.5, 0.25, "inconclusive")
    assert git(toy.root / "agent", "log", "--format=%s", "HEAD..less") == f"{second}\n"
    assert first.split()[1] not in git(toy.root / "agent", "show", "less:prompt.md")
    assert not git(original / "agent", "branch", "--list", "less")
    assert read(toy, "report")["test_opened"] == 2


def test_an_edit_cannot_be_dropped_from_under_another(toy):
    add_edit(toy, "Add", lambda text: text + "Be calm.\n")
    add_edit(toy, "Reword", lambda text: text.replace("calm", "quick"))
    assert "Add: --drop" in toy.cli("eval", "--drop", "3", status=1).stderr


def test_prune_removes_idle_edits_and_opens_test_only_for_its_choice(toy):
    useful = read(toy, "report")["best"]["id"]
    add_edit(toy, "Idle", lambda text: "Be calm.\n" + text)
    add_edit(
        toy, "Useful", lambda text: text + "Know how to shout, how to double, how to reverse.\n"
    )
    add_edit(toy, "Reword", lambda text: text.replace("calm", "quick"))
    pruned = read(toy, "prune")
    assert (pruned["before"]["edits"], pruned["after"]["edits"]) == (5, 1)
    assert pruned["after"]["val"] == pruned["test"]["best"] == 1
    assert [edit["summary"] for edit in read(toy, "show", "pruned")["edits"]] == ["Useful"]
    tested = {rollout.tree for rollout in toy.store().rollouts(split="test")}
    assert len(tested) == 3
    assert read(toy, "prune", useful)["removed"] == []


def test_prune_of_a_noisy_agent_is_not_misled_by_one_sweep(tmp_path, provider):
    toy = Toy.create(tmp_path, provider.url, budget={"edits": 1})
    (useful,) = toy.run()["edits"]
    add_edit(toy, "Idle", lambda text: "Be calm.\n" + text)
    lucky = set()

    def noisy(request):
        """Without the useful edit, each task passes the first time that it is asked."""
        prompt, task = (message["content"] for message in request["messages"])
        if prompt == PROMPT and task not in lucky and task.split()[0] in useful["summary"]:
            lucky.add(task)
            return toys.OPERATIONS[task.split()[0]](task.split()[1])
        return toys.model(request)

    provider.script = noisy
    pruned = read(toy, "prune")
    assert lucky and [edit["summary"] for edit in pruned["removed"]] == ["Idle"]
    assert pruned["id"] == useful["id"]


def test_prune_spends_nothing_on_a_candidate_with_no_edits(toy, provider):
    assert "it has no edits" in toy.cli("prune", "baseline").stdout
    assert not provider.requests


def test_the_views_name_each_candidate_and_hold_each_diagnosis(toy):
    report = read(toy, "report")
    diffs = {path.stem for path in toy.root.glob("population/001/*.diff")}
    assert diffs == {edit["id"] for edit in report["edits"]}
    assert report["best"]["id"] in (toy.root / "analysis/001/history.md").read_text()
    assert (toy.root / "analysis/001/diagnoses.md").read_text().count("    CAUSE: ") == 2


def test_an_exported_folder_runs_without_metaopt(toy, provider, tmp_path):
    toy.cli("export", "--dir", str(tmp_path / "out"))
    operation = read(toy, "report")["edits"][0]["summary"].split()[1]
    env = {"OPENAI_BASE_URL": provider.url, "OPENAI_API_KEY": KEY, "PATH": os.defpath}
    command = [sys.executable, "-I", "-S", "agent.py"]
    answer = subprocess.check_output(
        command, cwd=tmp_path / "out", env=env, input=f"{operation} ab", text=True
    )
    assert answer.strip() == toys.OPERATIONS[operation]("ab")


def test_a_new_run_starts_from_the_earlier_best_with_its_lessons(toy, provider):
    earlier = read(toy, "report")
    toy.configure(budget={"edits": 1})
    report = toy.run("--from", "1")
    assert (report["run"], report["from_run"], report["test_opened"]) == ("002", "001", 2)
    assert (report["baseline"]["test"], report["best"]["test"]) == (earlier["best"]["test"], 1)
    lesson = f"{earlier['edits'][0]['summary']} (now in the baseline)"
    assert any(lesson in text_of(request) for request in provider.requests)

    assert toy.run()["run"] == toy.run("--from", "1")["run"] == "002"
    toy.cli("export", "--branch", "all")
    assert len(git(toy.root / "agent", "rev-list", "HEAD..all").split()) == 3
    assert [run["differs_in"] for run in read(toy, "runs")] == [[], ["baseline"]]


def test_edits_that_the_user_merged_are_not_inherited_twice(toy):
    toy.cli("export", "1", "--branch", "first")
    git(toy.root / "agent", "merge", "first")
    prompt = toy.root / "agent/prompt.md"
    prompt.write_text("Mine.\n" + prompt.read_text())
    toy.configure(budget={"edits": 0}).run("--from", "1")
    (done,) = read(toy, "export", "--dir", str(toy.root / "out"))
    lines = (toy.root / "out/prompt.md").read_text().splitlines()
    assert (done["edits"], lines[0], len(lines)) == (1, "Mine.", len(PROMPT.splitlines()) + 3)


@pytest.mark.parametrize("others_merged", [False, True])
def test_an_edit_to_a_line_that_the_user_rewrote_is_refused(toy, others_merged):
    if others_merged:
        toy.cli("export", "--branch", "others")
        git(toy.root / "agent", "merge", "others")
    add_edit(toy, "Be nice", lambda text: text.replace("words.", "words nicely."))
    prompt = toy.root / "agent/prompt.md"
    prompt.write_text(prompt.read_text().replace("words.", "all words."))
    assert "'Be nice' of run 001 conflicts" in toy.cli("run", "--from", "1", status=1).stderr


def test_a_new_run_inherits_no_task_that_is_now_held_out(toy):
    add_edit(toy, "Quote", lambda text: text + "Example: echo traincanary0\n")
    tasks = toys.make_tasks()
    tasks[0]["split"] = "test"
    toy.set_tasks(tasks)
    assert "now in val or test" in toy.cli("run", "--from", "1", status=1).stderr
    assert find_run(toy.root).name == "001"


def test_gc_frees_traces_and_keeps_everything_else(toy):
    def traced(tree):
        store = toy.store()
        rollout = next(store.rollouts(tree=tree, split="val"))
        found = bool(store.calls.trace(rollout.scope))
        store.close()
        return found

    before = read(toy, "report"), read(toy, "show")
    baseline, *_, best = (member.candidate.tree for member in toy.store().population())
    with find_run(toy.root).locked():
        assert read(toy, "gc", "--dry-run")[0]["calls"]
    assert traced(baseline)
    assert read(toy, "gc")[0]["bytes"] > 0
    assert (traced(baseline), traced(best)) == (False, True)
    assert (read(toy, "report"), read(toy, "show")) == before


def test_gc_shrinks_a_file_that_a_stopped_gc_had_only_emptied(toy):
    with closing(sqlite3.connect(find_run(toy.root).database, isolation_level=None)) as conn:
        conn.execute("UPDATE calls SET request = randomblob(20000)")
        conn.execute("UPDATE calls SET request = NULL, response = NULL")
    (done,) = read(toy, "gc")
    assert done["calls"] == 0 < done["bytes"]
    assert read(toy, "gc", "--dry-run")[0]["bytes"] == 0


def test_gc_spares_a_run_that_can_carry_on(toy):
    toy.store().state.status = "stopped"
    assert "carry on" in toy.cli("gc").stdout
