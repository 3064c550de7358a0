import os
import shutil
import sqlite3
import threading
from contextlib import closing
from http.client import HTTPConnection
from urllib.parse import urlsplit

import pytest

from metaopt.records import Splits, Task
from metaopt.report.model.diffs import Line
from metaopt.report.model.lineage import Node
from metaopt.report.page.content import Contender, cheapest_as_good
from metaopt.report.page.highlight import highlight
from metaopt.report.page.server import ReviewServer
from metaopt.report.views import write_views
from metaopt.store.calls import Answer, Bill, CallKey
from metaopt.store.database import Usage

MARKUP = "\"'></pre></title></style><img src=x onerror=alert(1)><script>alert(2)</script>{{7*7}}"
TASK = f"id&{MARKUP}"


@pytest.fixture(scope="module")
def browser():
    program = shutil.which("chromium") or shutil.which("chromium-browser")
    if not program:
        (pytest.fail if os.environ.get("CI") == "true" else pytest.skip)(
            "Chromium is not installed"
        )
    from playwright.sync_api import sync_playwright

    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=program)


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
def server(run):
    with ReviewServer(run.folder, 0) as serving:
        threading.Thread(target=serving.serve_forever, args=[0.01]).start()
        yield serving
        serving.shutdown()


def open_all(page):
    page.evaluate("document.querySelectorAll('details').forEach(one => one.open = true)")


def test_the_file_stands_alone_and_keeps_text_as_text(run, browser):
    run.finish()
    page, requests = browser.new_page(viewport={"width": 1280, "height": 720}), []
    page.on("request", lambda request: requests.append(request.url))
    page.goto(address := write_views(run.folder).as_uri())
    assert "Better than the baseline" in page.inner_text("h1")
    for first_screen in (".interval", ".ship", ".verdict .flag"):
        assert page.locator(first_screen).bounding_box()["y"] < 680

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


def test_the_served_page_loads_traces_on_demand_and_follows_the_run(run, server, browser):
    page = browser.new_page()
    page.clock.install()
    with run.folder.locked():
        page.goto(server.url)
        assert "No verdict yet" in page.inner_text("h1")
        assert "traced" not in page.content()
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
    assert status(own + "../run.db") == status(own + "attempt?id=9") == 404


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
