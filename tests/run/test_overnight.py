"""Nothing lost, nothing overspent, and no trouble of ours scored against a candidate."""

import itertools
import random
import resource
import signal
import sqlite3
import threading
import time

import psutil
import pytest
from support import toy as toys
from support.kills import run_with_kills, survivors
from support.provider import error, text_of
from support.toy import write_files

from metaopt.errors import InputError
from metaopt.gateway import provider as providers
from metaopt.git import CandidateRepo
from metaopt.store import Store, find_run


def after(count, trouble):
    """The toy model, until the `count`th request. From then on, `trouble` while it gives any."""
    seen = itertools.count(1)
    return lambda request: (next(seen) >= count and trouble(request)) or toys.model(request)


def assert_no_false_zero(toy):
    assert all(not r.crashed and (r.passed or r.answers == ["?"]) for r in toy.store().rollouts())


def test_kills_at_random_points_lose_nothing_and_pay_nothing_twice(tmp_path):
    result = run_with_kills(tmp_path, random.Random(0), most_kills=8)
    assert result.kills >= 6
    assert (result.orphans, result.lost, result.paid_twice) == (0, 0, 0)
    assert (result.report["run"], result.report["best"]["test"]) == ("001", 1.0)


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_a_live_run_is_readable_refuses_a_twin_and_stops_cleanly(toy, provider, number):
    reached, release = threading.Event(), threading.Event()

    def hold(_):
        reached.set()
        release.wait(60)

    provider.script = after(20, hold)
    process = toy.start("run")
    assert reached.wait(60)
    assert "Another metaopt process" in toy.cli("run", status=1).stderr
    assert '"running"' in toy.cli("report", "--json").stdout
    family = psutil.Process(process.pid).children(recursive=True)
    process.send_signal(number)
    release.set()
    assert "Traceback" not in process.communicate()[1]
    assert process.returncode == 128 + number
    assert not survivors(family, patience=0)
    assert toy.store().state.stop_reason == "interrupted"
    report = toy.run()
    assert (report["verdict"], report["spent"]["calls"]) == ("improved", len(provider.requests))


def test_a_full_disk_stops_the_run_and_loses_nothing(toy):
    def small_disk():
        resource.setrlimit(resource.RLIMIT_FSIZE, (600_000, 600_000))

    process = toy.start("run", preexec_fn=small_disk)
    errors = process.communicate()[1]
    assert "disk is full" in errors
    assert "Traceback" not in errors
    assert toy.run()["verdict"] == "improved"
    assert_no_false_zero(toy)


@pytest.fixture
def stopped(toy, provider):
    """A run that an exhausted quota has stopped midway."""
    provider.script = after(30, lambda _: error(429, code="insufficient_quota"))
    assert "quota" in toy.cli("run", status=1).stderr
    provider.script = toys.model
    return toy


def test_exhausted_quota_stops_resumably_with_no_false_zero(stopped):
    assert stopped.store().state.stop_reason == "provider"
    assert stopped.run()["verdict"] == "improved"
    assert_no_false_zero(stopped)


def test_changes_are_never_mixed_with_old_scores(stopped):
    original = stopped.file.read_text(), dict(stopped.tables)
    changes = {
        "the tasks": lambda: stopped.set_tasks(toys.make_tasks(val=9)),
        "the fitness": lambda: stopped.configure(fitness={"kind": "contains"}),
        "the models": lambda: stopped.set_model(name="other"),
        "the agent": lambda: stopped.configure(agent={"network": True}),
        "the baseline (prompt.md)": lambda: write_files(stopped.root, {"agent/prompt.md": "New"}),
    }
    for name, change in changes.items():
        change()
        assert f": {name} changed" in stopped.cli("run", status=1).stderr
        stopped.file.write_text(original[0])
        stopped.tables = dict(original[1])
        stopped.set_tasks(toys.make_tasks())
    assert stopped.configure(budget={"edits": 0}).run("--new")["run"] == "002"


@pytest.fixture
def gave_up(toy, tmp_path):
    """A file, which the agent makes when it gives up on a call. It does so only once."""
    (tmp_path / "marks").mkdir()
    toy.configure(agent={"write": [tmp_path / "marks"]}, budget={"edits": 0})
    return tmp_path / "marks/gave-up"


def test_a_reply_that_comes_just_as_the_agent_gives_up_gives_no_zero(toy, provider, gave_up):
    too_late = f"""
def run(text):
    if text.endswith("valcanary0") and not os.path.exists("{gave_up}"):
        open("{gave_up}", "w").close()
        HTTPConnection.getresponse = leave_unread
    return ask(text)


def leave_unread(link):
    __import__("select").select([link.sock], [], [])
    sys.exit("No word of why.")
"""

    def slow(request):
        if text_of(request).endswith("valcanary0"):
            time.sleep(0.8)  # Any longer would do as well.

    write_files(toy.root, {"agent/agent.py": toys.AGENT + too_late})
    provider.script = after(1, slow)
    toy.run()
    assert gave_up.exists()
    assert_no_false_zero(toy)


def test_an_outage_longer_than_every_timeout_gives_no_zeros(toy, provider, gave_up, monkeypatch):
    """The outage lasts until the agent's own client has given up, and then past agent.timeout."""
    impatient = f"""
def run(text):
    if not os.path.exists("{gave_up}"):
        __import__("socket").setdefaulttimeout(1)
    try:
        return ask(text)
    except TimeoutError:
        open("{gave_up}", "w").close()
        raise
"""
    monkeypatch.setattr(providers, "LONGEST_PAUSE", 0.2)
    write_files(toy.root, {"agent/agent.py": toys.AGENT + impatient})
    over = threading.Event()

    def outage(_):
        if gave_up.exists() and not over.is_set():
            time.sleep(3)  # Any longer would do as well.
            over.set()
        return not over.is_set() and error(503)

    provider.script = after(1, outage)
    toy.configure(agent={"timeout": 3}).run()
    assert over.is_set()
    assert_no_false_zero(toy)


def test_a_dollar_cap_holds_across_a_restart_and_pays_for_the_final_test(toy, provider):
    toy.set_tasks([*toys.make_tasks(), *toys.UNSOLVABLE])
    toy.configure(budget={"edits": None, "dollars": 0.016})
    provider.script = after(20, lambda _: error(401))
    toy.cli("run", status=1)
    billed = 19 - len(provider.requests)
    provider.script = toys.model
    report = toy.run()
    assert (report["stop_reason"], report["test_tasks"]) == ("dollars", 12)
    assert report["spent"]["dollars"] == pytest.approx((billed + len(provider.requests)) * 140e-6)
    assert report["spent"]["dollars"] <= 0.016


@pytest.mark.parametrize(
    ("fault", "feedback"),
    [
        ("while True: ask('echo x')", "more than 5 model calls"),
        ("while True: pass", "timed out"),
        ("ask('too long')", "context_length_exceeded"),
    ],
)
def test_a_candidates_own_fault_is_its_failure(toy, provider, fault, feedback):
    source = toys.AGENT.replace(
        "def run(text):\n", f"def run(text):\n  if 'valcanary1' in text:\n    {fault}\n"
    )
    write_files(toy.root, {"agent/agent.py": source.replace("    return ask", "  return ask")})
    overflow = error(400, code="context_length_exceeded")
    provider.script = lambda r: overflow if "too long" in str(r) else toys.model(r)
    timeout = 2 if feedback == "timed out" else None
    toy.configure(agent={"max_calls": 5, "timeout": timeout}, budget={"edits": 0}).run()
    (rollout,) = toy.store().rollouts(task="val1")
    assert rollout.crashed
    assert feedback in rollout.feedback


GRADERS = {
    "command": (
        {"command": "python grade.py"},
        "import json, sys\nasked = json.load(sys.stdin)\n"
        "task, answer = asked['task'], asked['answer']\n"
        "print('thinking')\nprint(json.dumps({result}))",
    ),
    "python": ({"entry": "grade:grade"}, "def grade(task, answer):\n    return {result}"),
}


def set_grader(toy, kind, result):
    options, source = GRADERS[kind]
    write_files(toy.root, {"grade.py": source.format(result=result)})
    return toy.configure(fitness={"kind": kind, **options})


@pytest.mark.parametrize("kind", GRADERS)
def test_a_users_grader_gives_partial_scores_and_feedback(toy, kind):
    result = "{'score': 1 if answer == task['expected'] else 0.5, 'feedback': 'Got ' + answer}"
    set_grader(toy, kind, result).configure(budget={"edits": 0}).run()
    grades = {r.task: (r.passed, r.score, r.feedback) for r in toy.store().rollouts(split="val")}
    assert grades["val0"] == (True, 1.0, "Got valcanary0")
    assert grades["val1"] == (False, 0.5, "Got ?")


@pytest.mark.parametrize("kind", GRADERS)
@pytest.mark.parametrize(
    ("result", "told"),
    [("1 / 0", "ZeroDivision"), ("float('nan')", "nan"), ("{'a': 1}", "{'a': 1}")],
)
def test_a_broken_grader_stops_the_run_and_says_what_it_returned(toy, kind, result, told):
    assert told in set_grader(toy, kind, result).cli("run", status=1).stderr
    assert not toy.store().population()


def test_a_mutant_that_breaks_the_grader_is_never_a_parent(toy):
    result = "1 / (not answer.startswith('VAL')) and answer == task['expected']"
    set_grader(toy, "python", result).configure(budget={"edits": 3}).run()
    store, repo = toy.store(), CandidateRepo(find_run(toy.root).git)
    assert "Explain shout" in {attempt.summary for attempt in store.attempts()}
    for member in store.population():
        assert b"shout" not in repo.read(repo.entry(member.candidate.tree, "prompt.md").sha)


def test_a_database_from_a_newer_version_is_refused(tmp_path):
    sqlite3.connect(tmp_path / "run.db").execute("PRAGMA user_version = 999")
    with pytest.raises(InputError, match="newer metaopt"):
        Store(tmp_path / "run.db")


def test_a_judge_that_builds_its_client_on_import_is_budgeted(toy, provider):
    judge = """import openai
client = openai.OpenAI()
def grade(task, answer):
    messages = [{"role": "system", "content": ""}, {"role": "user", "content": "echo judge"}]
    return bool(client.chat.completions.create(model="default", messages=messages).choices)
"""
    write_files(toy.root, {"grade.py": judge})
    toy.set_tasks(toys.make_tasks(1, 1, 1))
    toy.configure(fitness={"kind": "python", "entry": "grade:grade"}, budget={"edits": 0})
    spent = toy.run()["spent"]
    assert spent["calls"] == len(provider.requests) == 2 * spent["rollouts"]
