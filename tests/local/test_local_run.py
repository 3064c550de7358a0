"""The default run, cut short: the real agent, fitness and sandbox on the real 135M model."""

import json
import re
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).parents[2]
TASKS_A_SPLIT = 4


def test_the_default_project_runs_to_a_verdict_with_no_key_and_no_server(tmp_path, monkeypatch):
    monkeypatch.delenv("OPENAI_API_KEY", raising=False)
    rows = (ROOT / "examples/refiner/tasks/clean.jsonl").read_text().splitlines(keepends=True)
    with (tmp_path / "tasks.jsonl").open("w") as file:
        for split in ("train", "val", "test"):
            file.writelines([r for r in rows if json.loads(r)["split"] == split][:TASKS_A_SPLIT])
    config = (ROOT / "metaopt.toml").read_text()
    config = config.replace("baseline_repo", f"{ROOT}/baseline_repo")
    config = config.replace("examples/refiner/tasks", "tasks.jsonl")
    (tmp_path / "metaopt.toml").write_text(re.sub(r"(?m)^rollouts = .*", "edits = 2", config))

    command = [sys.executable, "-m", "metaopt", "run", "--json"]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)

    assert done.returncode == 0, done.stderr
    report = json.loads(done.stdout)
    assert report["stop_reason"] == "edits"
    assert report["spent"]["edits"] == 2
    assert report["spent"]["dollars"] == 0
    assert report["baseline"]["per_task"]["calls"] == 1
    assert report["spent"]["output_tokens"] > 5 * report["spent"]["calls"] > 0
    assert report["verdict"] == "inconclusive"  # four test tasks cannot show a gain
