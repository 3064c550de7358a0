import re
import time

from support import toy as toys
from support.provider import text_of

import metaopt
from metaopt.report.terminal import status_lines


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
    assert told.index("On train it fixed 2 tasks") < told.index("#2 accepted")
