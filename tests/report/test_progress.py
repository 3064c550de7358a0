import re
import time
from types import SimpleNamespace

from support import toy as toys
from support.provider import text_of

import metaopt
from metaopt.budget import Budget
from metaopt.cli.progress import status_line
from metaopt.config import BudgetConfig
from metaopt.report.terminal import status_lines
from metaopt.store.activity import Activity


def test_kept_edits_show_before_their_gate_ends(toy, provider):
    seen = []

    def script(request):
        """Holds the gate's first rollout of the edit until the run has told of it."""
        text = text_of(request)
        is_gate = "valcanary" in text and text.count("Know how") > 1
        deadline = time.monotonic() + 30
        while is_gate and not seen and time.monotonic() < deadline:
            status = metaopt.open_run(toy.root).status()
            seen.extend([status] if status["activity"]["gate"] else [])
            time.sleep(0.1)
        return toys.model(request)

    provider.script = script
    toy.configure(agent={"repeatable": True}, budget={"edits": 1}, search={"workers": 1})
    told = toy.cli("run").stderr
    (status,) = seen
    screening = status["activity"]["screening"]
    assert status["best"]["val"] == 0.25
    before, after = map(int, re.findall(r"\d+", screening["change"]))
    assert screening["kept"] == [1] and after > before
    assert "Judging #2 on val" in told
    for text in (told, "\n".join(status_lines(status))):
        assert f"1 edit kept, about {screening['change']} on train" in text
    assert told.index("on train, it fixed 2 tasks") < told.index("#2 accepted")


def test_time_left_needs_a_pace_and_does_not_climb_during_a_wait(forge):
    def line(seconds, waited=0, **limits):
        forge.store.save_clock(seconds)
        budget = Budget(BudgetConfig(**limits), forge.store)
        nobody = SimpleNamespace(members={})
        search = SimpleNamespace(store=forge.store, budget=budget, population=nobody)
        return status_line(search, Activity(0, time.time() - waited, "search"))

    forge.store.pay_edit("1", 0)
    assert "left" not in line(600, edits=0, hours=8)
    assert "at most 7.8 h left" in line(600, edits=11, hours=8)
    forge.edit({"a": "a"})
    assert "about" in line(600, edits=11) == line(4200, waited=3600, edits=11)
