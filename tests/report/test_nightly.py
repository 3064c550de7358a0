"""A pull request's text, and the example workflow's own scripts with a stand-in for GitHub."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
import yaml
from markdown_it import MarkdownIt
from support.toy import KEY, commit_all, git, make_tasks, write_files

import metaopt

WORKFLOW = Path(__file__).parents[2] / "examples/nightly.yml"
ACTIVE = (
    "Fixes #1 @team ![x](http://a.example/b) <img src=x> `` ` | \n```\n</details>\n# www.a.example"
)
GH = """#!/bin/sh
case $2 in
list) cat "$RUNNER_TEMP/state" ;;
create) cat >"$RUNNER_TEMP/request" ;;
esac
"""


def test_a_pull_request_keeps_a_models_words_as_code_and_holds_no_task(forge):
    forge.edit({"@team `x`.py": "import os\n"}, ACTIVE.partition("\n")[0], diagnosis=ACTIVE)
    forge.edit({"b": "b"}, ACTIVE, "kept", on=forge.baseline)
    forge.roll(forge.tip, "val", False, answers=["held out"], feedback="held out")
    forge.finish()
    forge.put(error="held out")
    text = forge.cli("report", "--markdown").stdout
    assert text == metaopt.open_run(forge.root).markdown()
    assert text.startswith("**Better than the baseline") and "held out" not in text

    blocks = MarkdownIt().enable("table").parse(text)
    tokens = [token for block in blocks for token in block.children or [block]]
    outside = "".join(t.content for t in tokens if t.type not in ("code_inline", "fence"))
    assert not [active for active in ("#", "@", "example", "<img") if active in outside]
    assert [token.content for token in tokens if token.type == "fence"] == [f"{ACTIVE}\n"]
    assert {"table_open"} == {t.type for t in tokens} & {"table_open", "link_open", "image"}


def test_a_pull_request_is_of_the_named_candidate_and_fits_github(forge):
    for number in range(45):
        forge.edit({"a": str(number)}, diagnosis="why " * 400)
    forge.finish()
    text = forge.cli("report", "--markdown").stdout
    assert len(text) < 65_536 and "more, which `metaopt show" in text
    first = forge.cli("report", "1", "--markdown").stdout
    assert first.startswith("**Not shown to be better") and "## 1 edit\n" in first


def test_run_has_a_status_of_its_own_for_no_gain(toy):
    toy.set_tasks(make_tasks(1, 1, 1))
    assert "already passes" in toy.cli("run", "--fail-unless", "improved", status=3).stdout
    toy.cli("run")


@pytest.mark.skipif(not shutil.which("actionlint"), reason="actionlint is not installed")
def test_actionlint_accepts_the_workflow():
    subprocess.run(["actionlint", WORKFLOW], check=True)


@pytest.mark.skipif(not shutil.which("jq"), reason="jq is not installed")
def test_the_workflow_opens_a_pull_request_and_carries_its_record_encrypted(toy, tmp_path):
    toy.configure(agent={"repeatable": True}).set_tasks(make_tasks(4, 4, 12))
    commit_all(toy.root)
    write_files(tmp_path, {"bin/gh": GH, "state": "[]"})
    (tmp_path / "bin/gh").chmod(0o755)
    steps = yaml.safe_load(WORKFLOW.read_text())["jobs"]["improve"]["steps"]
    scripts = {step.get("id", step.get("name")): step.get("run") for step in steps}
    env = os.environ | {
        "PATH": f"{tmp_path}/bin:{Path(sys.executable).parent}:{os.environ['PATH']}",
        "RUNNER_TEMP": str(tmp_path),
        "GITHUB_OUTPUT": str(output := tmp_path / "output"),
        "GITHUB_STEP_SUMMARY": str(tmp_path / "summary"),
        "GITHUB_REF_NAME": "main",
        "RECORD_KEY": "a secret",
        "TOY_KEY": KEY,
    }

    def night(clone, *names):
        """Returns the steps' outputs."""
        if not (tmp_path / clone).exists():
            git(tmp_path, "clone", "--quiet", str(toy.root), clone)
        output.write_text("")
        for name in names:
            shell = ["bash", "-eo", "pipefail", "-c", scripts[name]]
            subprocess.run(shell, cwd=tmp_path / clone, env=env, check=True)
        return output.read_text().split()

    assert night("first", "unpack", "run", "pack", "Open a pull request") == ["improved=true"]
    assert "how to shout" in git(toy.root, "show", "metaopt-001:agent/prompt.md")
    request = (tmp_path / "request").read_text()
    assert request.startswith("**Better than the baseline") and "canary" not in request
    assert (tmp_path / "record.enc").read_bytes().startswith(b"Salted__")

    assert night("second", "unpack", "plan") == ["start="]  # as if the request had failed
    for state, start in (("OPEN", "wait"), ("MERGED", "--from=001"), ("CLOSED", "--new")):
        (tmp_path / "state").write_text(f'[{{"state": "{state}"}}]')
        assert night("second", "plan") == [f"start={start}"]
