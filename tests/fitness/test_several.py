"""`[[fitness]]`: several fitnesses grade each answer."""

import asyncio
import json
from pathlib import Path

import pytest
from support.provider import text_of
from support.toy import role_of, write_files

import metaopt
from metaopt.errors import GraderError, InputError
from metaopt.records import Rollout
from metaopt.run.project import load_project

CDR_TASKS = Path(__file__).parents[1] / "cdr" / "vectors" / "cdr-tasks.jsonl"
GRADER = """\
def grade(task, answer):
    return {"score": "?" not in answer, "feedback": "No question marks, please."}
"""
OWN = {"kind": "python", "entry": "grade:grade"}
PANEL = {"kind": "coeval", "judges": ["judge"], "rubric": {"tone": "It is polite."}}


def listing(toy, *tables):
    write_files(toy.root, {"grade.py": GRADER})
    toy.tables["fitness"] = list(tables)
    return toy.configure()


class Rating:
    """Models whose judge gives High unless the answer is rude."""

    def __init__(self, project):
        self.config = project.config.models.get

    async def chat(self, role, messages, **_):
        level = "Low" if "rude" in messages[-1]["content"] else "High"
        return metaopt.chat.Reply(json.dumps({"tone": level}), {}, False)


def test_a_run_needs_every_pass_and_the_analyzer_hears_from_each(toy, provider):
    listing(toy, {"kind": "exact", "weight": 3}, OWN | {"name": "manners"})
    report = toy.configure(budget={"edits": 1}).run()
    analyzed = "\n".join(text_of(r) for r in provider.requests if role_of(r) == "analyzer")
    assert "[exact: fail] Expected" in analyzed
    assert "[manners: fail] No question marks, please." in analyzed
    rates = report["breakdown"]["tables"]["Pass rate by fitness"]
    assert rates == {name: {"baseline": 0.25, "best": 0.5} for name in ("exact", "manners")}


def test_from_python_a_list_mixes_kinds_functions_and_instances_with_weights(tmp_path):
    class Short(metaopt.Fitness):
        def grade(self, case):
            return len(case.answer) < 3

    result = metaopt.optimize(
        agent=lambda files, text: "yes",
        editor=lambda files, brief: files,
        files={"prompt.md": ""},
        fitness=["exact", (lambda task, answer: 0.5, 2), (Short(), 0), {"kind": "contains"}],
        tasks=[{"input": f"question {n}", "expected": "yes"} for n in range(10)],
        budget={"edits": 0},
        directory=tmp_path,
    )
    tables = result.report["breakdown"]["tables"]
    scores = {name: row["baseline"] for name, row in tables["Score by fitness"].items()}
    assert scores == {"exact": 1, "lambda": 0.5, "Short": 0, "contains": 1}
    store = metaopt.store.Store(result.path / "run.db")
    assert {(r.passed, r.score) for r in store.rollouts()} == {(False, 0.75)}


def test_a_panel_judges_each_of_cdrs_answers_and_keeps_its_tables_and_audits(toy):
    toy.set_model("judge", name="claude-haiku").configure(tasks={"file": str(CDR_TASKS)})
    project = load_project(listing(toy, PANEL, {"kind": "cdr", "metric": "rs_at_k", "k": 2}).file)
    fitness, task = project.fitness, project.splits.test[0]

    def rollout(answers):
        grade = asyncio.run(fitness.grade_replies(task, answers, "test", Rating(project)))
        marks = {"feedback": grade.feedback, "answers": answers, "details": grade.details}
        return Rollout("tree", task.id, "test", "", grade.passed, grade.score, **marks)

    good, mixed = rollout(task.expected), rollout([task.expected[0], "rude"])
    assert (good.passed, mixed.passed, mixed.score) == (True, False, 0.5)
    assert mixed.feedback.startswith("[coeval: fail on answer 2]")
    unanswered = fitness.details_without_answer(task)
    tables = fitness.breakdown([good.details, mixed.details, unanswered])
    assert tables["Pass rate by fitness"] == pytest.approx({"coeval": 1 / 3, "cdr": 2 / 3})
    assert tables["Score by criterion"] == {"tone": 0.5}
    assert len(tables) > 4  # CDR's are there too.
    assert fitness.audit([mixed], [good], [None], 1).keys() == {"holdout", "length"}


def test_each_parts_files_models_and_grants_are_guarded(toy):
    toy.set_model("judge", name="claude-haiku").set_model("checker", name="claude-opus")
    project = load_project(listing(toy, PANEL, OWN | {"models": ["checker"]}).file)
    assert project.agent_models == {"default"}  # So the checker's family bars no judge.
    assert toy.root / "grade.py" in project.private_files()
    with pytest.raises(InputError, match="TOY_KEY is a provider's key"):
        load_project(listing(toy, {"kind": "exact"}, OWN | {"env": ["TOY_KEY"]}).file)


def test_what_changes_a_score_changes_the_identity(toy):
    def identity(*tables):
        return load_project(listing(toy, *tables).file).identity()["fitness"]

    alone = load_project(toy.file).identity()["fitness"]
    assert identity({"kind": "exact", "weight": 2}) == alone
    both = identity({"kind": "exact"}, OWN)
    assert identity({"kind": "exact"}, OWN | {"timeout": 5, "network": True}) == both
    others = [identity({"weight": 2}, OWN), identity({"ignore_case": True}, OWN)]
    assert len({alone, both, *others}) == 4


def test_a_broken_part_leaves_the_rollout_ungraded_and_is_named(tmp_path):
    def flaky(task, answer):
        raise OSError("down")

    with pytest.raises(GraderError, match="flaky: it raised"):
        metaopt.optimize(
            agent=lambda files, text: "yes",
            editor=lambda files, brief: files,
            files={"prompt.md": ""},
            fitness=["exact", flaky],
            tasks=[{"input": f"question {n}", "expected": "yes"} for n in range(10)],
            directory=tmp_path,
        )


@pytest.mark.parametrize(
    ("tables", "message"),
    [
        ([], "fitness: the list is empty"),
        (["exact", {}], r"fitness\.0: should be a table"),
        ([{}, {"weight": -1}], r"fitness\.1\.weight: should be greater"),
        ([{"weight": 0}, {"weight": 0}], "every `weight` is 0"),
        ([{}, {"ignorecase": True}], r"fitness\.1\.ignorecase: .* `ignore_case`"),
        ([{}, {"kind": "exat"}], r"fitness\.1\.kind: there is no 'exat'"),
        ([{"kind": "cdr"}, {"kind": "autodata"}], "cdr and autodata each decide"),
        ([{}, {"kind": "numeric"}], "the expected value"),
    ],
)
def test_a_faulty_list_is_refused_by_name(toy, tables, message):
    with pytest.raises(InputError, match=message):
        load_project(listing(toy, *tables).file)
