"""`kind = "judge"`: a rubric, and the one configured model."""

import asyncio
import json
import re

import pytest
from fitness.judges.test_panel import Judges
from support import toy as toys
from support.provider import text_of

from metaopt.errors import InputError
from metaopt.fitness.base import Case
from metaopt.records import Task, Work
from metaopt.run.project import load_project
from metaopt.text import clip

RUBRIC = "The word is transformed as asked."


def model(request):
    if not (text := text_of(request)).startswith("You grade"):
        return toys.model(request)
    reference, answer = re.findall(r"<(?:reference|answer)-\w+>\n(.*)", text)
    level = "High" if answer == reference else "Low"
    return json.dumps({"reason": f"It says {answer}", "level": level})


@pytest.fixture
def judged(toy, provider):
    provider.script = model
    return toy.configure(fitness={"kind": "judge", "rubric": RUBRIC}, budget={"edits": 1})


def test_the_agents_own_model_judges_and_a_run_outlives_its_bad_replies(judged, provider):
    provider.script = lambda r: "Hm." if "You grade" in text_of(r) else model(r)
    assert "no judge gave a usable score" in judged.cli("run", status=1).output
    provider.script = model
    provider.requests.clear()
    report = judged.run()
    assert (report["baseline"]["test"], report["best"]["test"]) == (0.25, 0.5)
    assert "length" in report["audit"] and "Score by criterion" in report["breakdown"]["tables"]
    analyzed = [text_of(r) for r in provider.requests if toys.role_of(r) == "analyzer"]
    assert any("It says ?" in text and RUBRIC in text for text in analyzed)


def test_in_a_workspace_the_judge_sees_the_whole_diff_or_gives_nothing(judged):
    project = load_project(judged.file)

    def passes(diff):
        judges = Judges(default=[lambda s: json.dumps({"level": "High" if "+fix" in s else "Low"})])
        case = Case(project.splits.train[0], ["Done."], "train", judges, work=Work(diff, 1.0))
        return asyncio.run(project.fitness.grade(case)).passed

    assert [passes("+fix"), passes(""), passes(clip("+fix\n" * 99, 100))] == [True, False, False]


def test_a_table_named_judge_takes_over_and_is_closed_to_the_agent(judged):
    project = load_project(judged.set_model("judge", name="bigger").file)
    assert (project.fitness.panel.judges, project.agent_models) == (["judge"], {"default"})


@pytest.mark.parametrize(
    ("rubric", "own", "expected"),
    [
        ("A.", None, ["A."]),
        (["A.", "B."], "C.", ["A.", "B.", "C."]),
        ({"a": {"description": "A.", "weight": 2}}, '["B."]', ["A.", "B."]),
    ],
)
def test_a_rubric_is_a_text_a_list_or_a_table_and_a_task_adds_its_own(
    judged, rubric, own, expected
):
    options = load_project(judged.configure(fitness={"rubric": rubric}).file).fitness.options
    criteria = options.criteria(Task("t", "input", extra={"Rubric": own}))
    assert [criterion.description for criterion in criteria] == expected


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"rubric": None}, "has no `rubric`"),
        ({"rubric": " "}, "fitness.rubric: it is empty"),
        ({"model": "typo"}, r"no \[models.typo\]"),
        ({"model": "editor"}, "another job"),
    ],
)
def test_bad_settings_are_refused(judged, keys, message):
    with pytest.raises(InputError, match=message):
        load_project(judged.configure(fitness=keys).file)
