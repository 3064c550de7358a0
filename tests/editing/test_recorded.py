"""A round that a frontier model played through a file relay, replayed on the real tools.

The tasks are made from templates that a model wrote.
"""

import json
import shutil
from pathlib import Path

from support.provider import completion

RECORDED = Path(__file__).with_name("recorded")
TRAIN = VAL = 30


def test_a_frontier_models_round_becomes_commits_with_their_own_evidence(toy, provider):
    rows = map(json.loads, (RECORDED / "tasks.jsonl").read_text().splitlines())
    splits = ["train"] * TRAIN + ["val"] * VAL + ["test"] * 20
    toy.set_tasks([row | {"split": split} for row, split in zip(rows, splits, strict=False)])
    shutil.copy(RECORDED / "agent/agent.py", toy.root / "agent")
    shutil.copy(RECORDED / "goal.md", toy.root / "notes.md")
    replies = json.loads((RECORDED / "replies.json").read_text())
    provider.script = lambda request: completion(replies.pop(0), "tool_calls")
    toy.set_model(price={"input": 0, "output": 0})
    report = toy.configure(agent={"repeatable": True}).run()

    assert not replies and (report["verdict"], report["best"]["test"]) == ("improved", 1)
    results = [m["content"] for m in provider.requests[-1]["messages"] if m["role"] == "tool"]
    assert not any(result.startswith("Error") for result in results)
    assert any(result.startswith("30 of 30 pass") for result in results)
    assert provider.requests[-1]["messages"][:2] == provider.requests[0]["messages"]
    commits = toy.store().attempts(outcome="kept")
    assert len(commits) == len(report["edits"]) == 5
    assert [len(commit.fixed) for commit in commits] == [17, 8, 0, 3, 1]
    assert not any(commit.broke for commit in commits)
