import json
import re
import shlex
import sqlite3
import time
from contextlib import closing
from dataclasses import replace
from http.client import HTTPConnection
from urllib.parse import urlencode, urlsplit

import pytest
from support import toy as toys
from support.forge import Forge
from support.provider import error
from support.toy import commit_all, git, write_files
from support.world import World

from metaopt.records import Outcome, Splits, Task
from metaopt.report.model.diffs import Line
from metaopt.report.model.lineage import Node
from metaopt.report.page import content
from metaopt.report.page.content import Contender, cheapest_as_good
from metaopt.report.page.highlight import highlight
from metaopt.report.views import write_views
from metaopt.store import find_run
from metaopt.store.activity import ACTIVITY, Activity, Screening
from metaopt.store.calls import Answer, Bill, CallKey
from metaopt.store.database import Usage

MARKUP = "\"'></pre></title></style><img src=x onerror=alert(1)><script>alert(2)</script>{{7*7}}"
TASK = f"id&{MARKUP}"


@pytest.fixture
def run(forge):
    """Every text that an agent, a model or a task can supply is markup."""
    tasks = [Task(TASK, f"input {MARKUP}", MARKUP), Task("still", "x" * 5000 + "\ud800")]
    forge.store.save_tasks(Splits([], tasks, [Task("sealed", "sealed input")]))
    files = {"<img src=x>.py": f"import subprocess  # {MARKUP}\u202e\n"}
    best = forge.edit(files, f"summary {MARKUP}", diagnosis=f"diagnosis {MARKUP}")
    forge.edit({"prompt.md": "a rejected line\n"}, MARKUP, "rejected", reason=MARKUP)
    forge.roll(forge.baseline, TASK, False, answers=[f"before {MARKUP}"], feedback=MARKUP)
    fixed = forge.roll(best, TASK, True, answers=[f"after {MARKUP}"])
    forge.roll(best, "still", False, feedback=f"Too long: {MARKUP}")
    forge.roll(best, "sealed", False, "test", answers=["sealed answer"])
    call = forge.store.calls.begin(CallKey(fixed.scope, "", None, "default", "chat"), 0)
    request = {"messages": [{"role": "user", "content": f"traced {MARKUP}"}]}
    forge.store.calls.finish(call, request, Answer({}, 0), Bill(), 0)
    return forge


@pytest.fixture
def server(run, serve):
    return serve(run.folder)


@pytest.fixture
def watched(forge, serve, page):
    """Opens the live page of `forge`. The function that it returns waits for the next update."""

    def update(text):
        page.clock.fast_forward(60_000)
        page.get_by_text(text).first.wait_for(state="attached")

    def watch():
        update.server = serve(forge.folder)
        page.clock.install()
        page.goto(update.server.url)
        return update

    with forge.folder.locked():
        yield watch


def open_saved(page, folder):
    page.goto(write_views(folder).as_uri())


def on_first_screen(page, selector):
    box = page.locator(selector).bounding_box()
    return box["y"] + box["height"] < 720


def open_all(page):
    page.evaluate("document.querySelectorAll('details').forEach(one => one.open = true)")


def test_the_file_stands_alone_and_keeps_text_as_text(run, page):
    run.finish()
    requests = []
    page.on("request", lambda request: requests.append(request.url))
    page.goto(address := write_views(run.folder).as_uri())
    assert "Better than the baseline" in page.inner_text("h1")
    assert all(on_first_screen(page, part) for part in (".interval", ".ship", ".verdict .flag"))
    assert time.strftime("saved %Y-") in page.inner_text("header")

    open_all(page)
    text = page.inner_text("main")
    for kind in ("summary", "diagnosis", "input", "before", "after"):
        assert f"{kind} {MARKUP}" in text
    for said in ("fixed 1 task", "Too long", "a rejected line", "New import", "\\u202e"):
        assert said in text
    assert "sealed" not in page.content()
    assert (page.locator("img, script").count(), requests) == (0, [address])

    page.set_viewport_size({"width": 360, "height": 700})
    assert page.evaluate("document.documentElement.scrollWidth") == 360


def test_the_served_page_loads_traces_on_demand_and_follows_the_run(run, server, page):
    page.clock.install()
    with run.folder.locked():
        page.goto(server.url)
        assert "No verdict yet" in page.inner_text("h1")
        assert "traced" not in page.content()
        open_all(page)
        page.get_by_text(f"after {MARKUP}").wait_for()
        open_all(page)
        page.get_by_text(f"traced {MARKUP}").wait_for()
        page.get_by_text("a rejected line").wait_for()

        run.finish()
        page.clock.fast_forward(4000)
        page.locator("h1", has_text="Better than the baseline").wait_for()
    assert page.get_by_text(f"traced {MARKUP}").is_visible()
    assert page.locator("img, main script").count() == 0


def test_the_server_answers_only_its_own_page(server):
    own = urlsplit(server.url).path

    def status(path, **headers):
        link = HTTPConnection("127.0.0.1", server.server_port)
        link.request("GET", path, headers={k.replace("_", "-"): v for k, v in headers.items()})
        return link.getresponse().status

    assert status(own) == status(own, Host="localhost:9") == 200
    assert status("/") == status("/guess/") == 403
    assert status(own, Host="other.example") == status(own, Origin="http://other.example") == 403
    assert status(own + "live.js", Sec_Fetch_Site="cross-site") == 403
    assert status(own + "../run.db") == status(own + "attempt_body?id=9") == 404


def test_the_server_gives_no_test_task(run, server):
    scope = next(run.store.rollouts(split="test")).scope
    about = {"task": "sealed", "tree": run.tip.tree, "scope": scope}
    for part in ("trace?", "case?", "case?attempt=1&split=test&", "case?attempt=1&split=train&"):
        link = HTTPConnection("127.0.0.1", server.server_port)
        link.request("GET", urlsplit(server.url).path + part + urlencode(about))
        assert link.getresponse().status == 404


def test_a_run_with_no_score_yet_has_a_page(forge):
    with closing(sqlite3.connect(forge.folder.database)) as conn, conn:
        conn.execute("DELETE FROM population")
    assert "No verdict yet" in write_views(forge.folder).read_text()


def test_changed_words_and_syntax_are_marked():
    old, new = highlight("a.py", [Line("-", 1, "return ask(one)"), Line("+", 1, "return ask(two)")])
    assert old.pieces == [("keyword", "return"), ("", " ask("), ("changed", "one"), ("", ")")]
    assert ("changed", "two") in new.pieces


def test_the_cheapest_must_be_about_as_good():
    rows = [
        Contender(Node(str(val), None, None, "accepted", val, ""), Usage(1, dollars, 1), 0, [])
        for val, dollars in ((0.8, 9), (0.77, 5), (0.7, 2), (0.3, 1))
    ]
    assert cheapest_as_good(rows, val_tasks=100) is rows[1]
    assert cheapest_as_good(rows, val_tasks=10_000) is rows[0]


def test_the_command_on_the_page_ships_that_run_without_the_unticked_edit(toy, serve, page):
    commit_all(agent := toy.root / "agent")
    toy.set_tasks(toys.make_tasks(4, 4, 1))
    toy.configure(agent={"repeatable": True}, search={"workers": 1}).run()
    Forge(toy.root, agent)  # a later run
    page.context.grant_permissions(["clipboard-read", "clipboard-write"])
    page.goto(serve(find_run(toy.root, "1"), toy.file).url)
    cards = page.locator(".edit")
    first, unwanted, last = cards.locator("h3").all_inner_texts()
    cards.nth(1).get_by_role("checkbox").uncheck()
    page.click(".ship .copy")

    program, *words = shlex.split(page.evaluate("navigator.clipboard.readText()"))
    assert (program, words[-2:]) == (
        "metaopt",
        ["--drop", cards.nth(1).inner_text().split()[0][1:]],
    )
    toy.cli(*words)
    assert git(agent, "log", "--format=%s", "HEAD..metaopt-001").splitlines() == [last, first]
    assert unwanted.split()[1] not in git(agent, "show", "metaopt-001:prompt.md")
    assert "--run 001" in toy.cli("report", "--run", "1").stdout.splitlines()[-1]


def test_a_search_with_several_members_is_shown_and_trimmed_edit_by_edit(tmp_path, page):
    result = World().optimize(tmp_path)
    run, edits = result.run, result.report["edits"]
    members = [node for node in run.log() if node["outcome"] == "accepted"]
    assert len({node["parent"] for node in members}) < len(members), "The population must fork."
    open_saved(page, find_run(tmp_path))
    assert page.locator(".edit .number").all_inner_texts() == [f"#{e['attempt']}" for e in edits]

    tasks = page.locator(".edit .case, .gate .case")
    assert tasks.count() > len(edits)
    marks = tasks.locator("summary b, h5 span").all_text_contents()
    rows = set(zip(marks[::3], marks[1::3], marks[2::3], strict=True))
    assert len(marks) == 3 * tasks.count()
    assert rows <= {("fixed", "failed", "passed"), ("broke", "passed", "failed")}

    def rules(name):
        return set(" ".join(run.files(name).values()).split())

    for edit in (edits[0], edits[-1]):
        page.uncheck(f"#keep-{edit['attempt']}")
        _, _, name, *_, option, number = shlex.split(page.inner_text(".ship .command"))
        (done,) = run.export(name, drop=[number], patch=tmp_path / f"{number}.patch")
        assert (option, rules(done["id"])) == ("--drop", rules("best") - {edit["summary"]})
        assert [one["attempt"] for one in done["holds"]] == [
            e["attempt"] for e in edits if e != edit
        ]
        page.check(f"#keep-{edit['attempt']}")
    removed = {edit["summary"] for edit in run.prune()["removed"]}
    assert rules("pruned") == rules("best") - removed


def test_unticking_an_edit_also_drops_those_that_change_what_it_wrote(forge, page):
    forge.edit({"prompt.md": "worse\n"}, outcome="rejected")
    forge.edit({"prompt.md": "one\ntwo\nBe calm.\n"})
    forge.edit({"other.md": "more\n"})
    forge.edit({"prompt.md": "one\ntwo\nBe quick.\n"})
    open_saved(page, forge.folder)
    assert page.inner_text(".ship .command").endswith("--run 001 --patch 001.patch")
    page.uncheck("#keep-2")
    for command in page.locator(".command").all_inner_texts():
        assert command.endswith("001.patch --drop 2 --drop 4")
    assert "Without #2, #4 cannot stay." in page.inner_text(".ship")
    assert "left out too" in page.inner_text("#edit-4")


def test_cuts_go_around_changes_and_open(forge, page):
    long = " ".join(f"word{n}" for n in range(700))
    rest = "".join(f"line {n}\n" for n in range(50))
    forge.edit({"prompt.md": f"{rest}{long} brief.\n"})
    large = "".join(f"row {n} of a large file\n" for n in range(1500))
    forge.edit({"a.txt": large, "prompt.md": f"{rest}{long} thorough.\n"})
    open_saved(page, forge.folder)
    card = page.locator("#edit-2")
    assert card.locator(".changed:visible").all_inner_texts() == ["brief", "thorough"]
    assert card.locator(".added:has(.changed)").bounding_box()["height"] < 100
    hidden = ("word350 ", "row 1499 ", "line 7\n")
    assert not any(text in card.inner_text() for text in hidden)
    for summary in card.locator(".diff summary").all():
        summary.click()
    assert all(text in card.inner_text() for text in hidden)
    assert card.locator(".added:has(.changed) code").inner_text() == f"{long} thorough."


def test_scripts_without_spaces_and_from_the_right(forge, page):
    lines = [
        "请用简短的中文回答用户的问题。",
        "",
        "ユーザーの質問に短く答えてください。",
        "",
        "أجب عن السؤال بإيجاز!",
    ]
    forge.edit({"prompt.md": "\n".join(lines)})
    edited = (
        "\n".join(lines).replace("简短", "详细").replace("短く", "詳しく").replace("بإيجاز", "بدقة")
    )
    forge.edit({"prompt.md": edited})
    open_saved(page, forge.folder)
    marks = page.locator("#edit-2 .added .changed")
    assert marks.all_inner_texts() == ["详细", "詳し", "بدقة"]
    left, _, right = (mark.bounding_box()["x"] for mark in marks.all())
    assert left < 640 < right


def test_a_task_opens_to_answers_from_the_nearest_versions_that_ran(forge, page):
    """The screen ran this edit only inside stacks that no attempt names."""

    def run_on(prompt, passed):
        tree = forge.repo.tree({"prompt.md": forge.repo.blob(prompt.encode())}, forge.baseline.tree)
        forge.roll(forge.baseline._replace(tree=tree), "train", passed, "train", answers=[prompt])

    forge.edit({"prompt.md": "one\ntwo\nfix\n"}, fixed=["train"])
    run_on("one\ntwo\nanother\n", True)
    run_on("one\ntwo\nanother\nmore\nfix\nfar\n", True)
    run_on("one\ntwo\nmore\nfix\n", True)
    run_on("one\ntwo\nfix\nharm\n", False)
    run_on("one\ntwo\nmore\n", False)
    open_saved(page, forge.folder)
    open_all(page)
    answers = [text.split() for text in page.locator("#train-1 .answer > pre").all_inner_texts()]
    assert answers == [["one", "two", "more"], ["one", "two", "more", "fix"]]


def test_a_saved_page_stays_small_and_the_server_has_the_rest(forge, serve, page, monkeypatch):
    monkeypatch.setattr(content, "ROOM_FOR_ANSWERS", 100_000)
    forge.roll(forge.baseline, "val", False, answers=[f"{'x' * 9000} hidden-part {'x' * 9000}"])
    open_saved(page, forge.folder)
    assert "hidden-part" not in page.content() and "metaopt review --run 001" in page.content()
    page.goto(serve(forge.folder).url)
    open_all(page)
    page.get_by_text("hidden-part").wait_for()


def test_new_edits_leave_the_reader_where_they_were(forge, watched, page):
    for number in range(20):
        forge.edit({"a": f"try {number}"}, f"Try {number}", "rejected")
    forge.edit({"read.md": "being read\n"}, "Mine", "running", on=forge.baseline)
    update = watched()
    page.click("#edit-21 > summary")
    line = page.get_by_text("being read")
    line.select_text()
    was = line.bounding_box()["y"]

    for number in range(3):
        forge.edit({f"new{number}.md": "line\n" * 30}, f"New {number}")
    for number in range(20):
        forge.edit({"a": f"more {number}"}, f"More {number}", "rejected")
    dropped = replace(forge.store.attempt(21), outcome=Outcome.DROPPED, reason="It did harm.")
    forge.store.save_attempt(dropped)
    update("It did harm.")
    assert abs(line.bounding_box()["y"] - was) < 2
    assert page.evaluate("getSelection().toString()") == "being read"

    page.evaluate("getSelection().empty(), document.activeElement.blur()")
    for number in range(20):
        forge.edit({"a": f"yet {number}"}, f"Yet {number}", "rejected")
    update("Yet 19")
    assert abs(line.bounding_box()["y"] - was) < 2

    page.uncheck("#keep-22")
    best = forge.edit({"last.md": "line\n"}, "The last one")
    update("The last one")
    assert re.fullmatch(f".* {best.id[:8]} .* --drop 22", page.inner_text(".ship .command"))


def test_an_opened_cause_keeps_its_own_tasks_up_to_date(forge, watched, page):
    forge.store.save_tasks(Splits([], [Task(f"v{n}", f"input {n}") for n in range(5)], []))
    forge.roll(forge.baseline, "v0", False, feedback="Wrong unit: m")
    update = watched()
    page.click(".cause > summary")
    for number, cause in enumerate(["Wrong unit", *["Too long"] * 3], start=1):
        forge.roll(forge.baseline, f"v{number}", False, feedback=f"{cause}: x")
    update("Too long")
    assert page.locator(".cause[open] .grow").all_inner_texts() == [
        "Wrong unit",
        "input 0",
        "input 1",
    ]


def test_the_page_says_what_the_run_waits_for_and_when_it_cannot_know(forge, watched, page):
    forge.edit({"a": "a"}, "Promising", "running")
    now = time.time()
    activity = Activity(now, now, "search", rollouts=3, screening=Screening([1], "20% → 78%"))
    forge.store.save(ACTIVITY, activity)
    update = watched()
    assert "waiting for 3 rollouts" in page.inner_text("#state")
    assert "20% → 78%" in page.inner_text(".figures") and "Promising" in page.inner_text("#pending")
    assert "running, updated" in page.inner_text("#freshness")

    forge.store.save(ACTIVITY, replace(activity, at=now - 600))
    update("has not reported for 10 min")
    update.server.shutdown()
    update.server.server_close()
    update("The server does not answer")
    assert "is running" not in page.text_content("body")


def test_the_page_follows_a_real_run_through_an_outage_and_a_kill(toy, provider, serve, page):
    def script(request):
        is_second_round = toys.role_of(request) == "analyzer" and toy.store().spent().edits > 1
        return error(503, "Down.") if is_second_round or down else toys.model(request)

    down, provider.script = False, script
    toy.configure(agent={"repeatable": True})
    with toy.start("run") as process:
        try:
            for line in process.stderr:
                if down := "Waiting for models" in line:
                    break
            page.goto(serve(find_run(toy.root)).url)
            page.get_by_text("Waiting out an outage: models.default gives HTTP 503").wait_for()
            assert "is running" not in page.inner_text("body")
            assert any("HTTP 503." in line for line in process.stderr)
            page.locator("h1").select_text()
        finally:
            process.kill()
    page.locator("#state", has_text="was killed").wait_for()


def test_a_grader_that_crashes_on_a_test_task_puts_it_in_no_report(toy, page):
    grader = "def grade(task, answer):\n    assert 'testcanary' not in task['input'], task\n"
    write_files(toy.root, {"grader.py": f"{grader}    return answer == task['expected']\n"})
    toy.set_tasks(toys.make_tasks(2, 2, 1))
    toy.configure(fitness={"kind": "python", "entry": "grader:grade"}, budget={"edits": 1})
    assert "testcanary" in toy.cli("run", status=1).stderr
    page.goto((toy.root / "analysis/001/report.html").as_uri())
    assert "The grader kept failing" in page.inner_text("#no-gain")
    commands = ("report", "report --json", "report --markdown", "status", "status --json")
    texts = [toy.cli(*command.split()).stdout for command in commands]
    texts += [file.read_text() for file in (toy.root / "analysis/001").iterdir()]
    assert not [text for text in texts if "testcanary" in text]


def test_a_night_with_no_gain_says_why_on_the_first_screen(toy, provider, page):
    provider.script = lambda request: error(401, "Incorrect API key provided.")
    toy.cli("run", "--fail-unless", "improved", status=1)
    page.set_viewport_size({"width": 375, "height": 720})
    page.goto((toy.root / "analysis/001/report.html").as_uri())
    assert on_first_screen(page, "#no-gain")
    said = page.inner_text("#no-gain")
    assert "refused the API key" in said and "metaopt run carries on" in said
    assert json.loads(toy.cli("report", "--json").stdout)["no_gain"]["cause"] == "provider"
