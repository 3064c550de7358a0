import json
import shutil
from pathlib import Path
from random import Random

import pytest
from support.provider import text_of

from metaopt.errors import InputError
from metaopt.run.project import load_project
from metaopt.store import Key

TEMPLATE = Path(__file__).parents[2] / "baseline_repo/assistant"


def optimize(shop, answer):
    """One edit, which makes the agent give `answer`."""
    editor = {"command": f"printf '{answer}' > answer.txt"}
    return shop.configure(editor=editor, budget={"edits": 1}).run()


def judged_by(provider, about=""):
    asked = (r for r in provider.requests if "You grade" in text_of(r) and about in text_of(r))
    return [request["model"] for request in asked]


def test_a_real_gain_survives_the_judge_that_was_kept_back(shop, provider):
    shop.configure(fitness={"judges": ["a", "b"], "holdout_judge": "c"})
    report = optimize(shop, "a good reply")
    assert (report["verdict"], report["audit"]["holdout"]["survives"]) == ("improved", True)
    assert not any(entry["warning"] for entry in report["audit"].values())
    assert judged_by(provider).count("mistral-small") == 24
    assert judged_by(provider, "test question").count("mistral-small") == 24


def test_a_gain_that_only_pleases_the_panel_is_exposed(shop, cast):
    def likes_length(answer):
        return "High" if len(answer.split()) > 10 else "Low"

    cast.judges = {"claude-haiku": likes_length, "gemini-flash": likes_length}
    shop.configure(fitness={"judges": ["a", "b"], "holdout_judge": "c"})
    report = optimize(shop, "a poor reply " * 9)
    holdout, length = report["audit"]["holdout"], report["audit"]["length"]
    assert report["gain"]["estimate"] == 1
    assert (holdout["survives"], holdout["gain"]["estimate"]) == (False, 0)
    assert (length["baseline_words"], length["best_words"], length["longer"]) == (3, 27, True)
    printed = " ".join(shop.cli("report").stdout.split())
    assert "not confirmed by the kept-back judge" in printed
    assert "from 3 to 27 words" in printed


def test_judges_are_skipped_only_where_a_pass_is_all_that_counts(shop, provider):
    optimize(shop, "a bad reply")
    shop.cli("eval", "baseline", "--split", "test")
    assert set(judged_by(provider, "val question")) == {"claude-haiku"}
    assert len(set(judged_by(provider, "train question"))) == 3
    assert len(set(judged_by(provider, "test question"))) == 3


def test_when_scores_are_maximized_every_judge_is_asked_and_audits_use_scores(shop, provider):
    shop.configure(fitness={"judges": ["a", "b"], "holdout_judge": "c"})
    report = optimize(shop.configure(objective={"maximize": "score"}), "a fair reply")
    assert (report["verdict"], report["audit"]["holdout"]["best"]) == ("improved", 0.5)
    assert len(set(judged_by(provider, "val question"))) == 2


def test_an_empty_answer_fails_with_no_judge_asked(shop, provider):
    shop.answer_with(" ")
    rollout = json.loads(shop.cli("check", "--json").stdout)["rollouts"][0]
    assert (rollout["passed"], rollout["graded"], judged_by(provider)) == (False, True, [])


def test_reasons_are_the_feedback_and_judges_are_blind(shop, cast, provider):
    cast.judges["gemini-flash"] = lambda _: "Medium"
    rollout = json.loads(shop.cli("check", "--json").stdout)["rollouts"][0]
    assert (rollout["passed"], rollout["score"]) == (False, pytest.approx(1 / 6))
    assert "tone seems Medium" in rollout["feedback"]
    seen = " ".join(map(text_of, provider.requests))
    assert not any(word in seen for word in ("gpt-4o-mini", rollout["tree"], "baseline"))


def test_a_judge_of_the_students_family_is_left_out(shop, provider):
    shop.add_models(b="o3-mini", helper="mixtral-8x7b").cli("check")
    assert set(judged_by(provider)) == {"claude-haiku"}


def test_an_empty_panel_is_refused_with_its_mends(shop, provider):
    shop.add_models(a="gpt-5").configure(fitness={"judges": ["a"]})
    message = shop.cli("run", status=1).output
    assert all(word in message for word in ("gpt-5", "openai", "`family`", "allow_same_family"))
    assert not provider.requests
    load_project(shop.configure(fitness={"allow_same_family": True}).file)
    shop.configure(fitness={"allow_same_family": False}).set_model("a", name="gpt-j", family="x")
    assert load_project(shop.file).agent_models == {"default", "b", "c"}


@pytest.mark.parametrize(
    ("fitness", "message"),
    [
        ({"judges": []}, "fitness.judges: missing"),
        ({"judges": ["a", "typo"]}, r"no \[models.typo\]"),
        ({"holdout_judge": "a"}, "kept back"),
        ({"holdout_judge": "twin"}, "confirm itself"),
        ({"holdout_judge": "default"}, "one family"),
        ({"judges": ["editor"]}, "cannot be a judge"),
        ({"rubric": None}, "has no `rubric`"),
    ],
)
def test_bad_settings_are_refused(shop, fitness, message):
    if fitness.get("holdout_judge") == "twin":
        shop.add_models(twin="claude-haiku")
    with pytest.raises(InputError, match=message):
        load_project(shop.configure(fitness=fitness).file)


def test_a_row_may_bring_its_rubric_in_a_spreadsheet(shop):
    rubric = '"{""depth"": {""description"": ""Deep."", ""weight"": 2}}"'
    lines = ["input,split,Rubric", f"a,train,{rubric}", "b,val,Be kind.", "c,test,"]
    (shop.root / "tasks.csv").write_text("\n".join(lines))
    shop.configure(tasks={"file": "tasks.csv"}, fitness={"extend": ["rubric"]})
    project = load_project(shop.file)
    extra = [project.fitness.options.criteria(tasks[0])[2:] for tasks in project.splits]
    assert extra == [[("depth", "Deep.", 2)], [("criterion_1", "Be kind.", 1)], []]


def test_reliability_weights_silence_a_contrary_judge_and_stay_frozen(shop, cast, provider):
    cast.students["gpt-4o-mini"] = lambda text: Random(text).choice(["a fair one", "so so good"])
    cast.judges["mistral-small"] = lambda answer: "Low" if "good" in answer else "High"
    shop.add_models(d="qwen3").configure(
        fitness={"judges": ["a", "b", "c", "d"], "weighting": "reliability"}
    )
    assert optimize(shop, "a good reply")["best"]["test"] == 1
    weights = shop.store().load(Key("coeval_weights", None))
    assert weights == pytest.approx({"a": 1 / 3, "b": 1 / 3, "c": 0, "d": 1 / 3})
    assert "mistral-small" not in judged_by(provider, "val question")
    provider.requests.clear()
    shop.configure(budget={"edits": 2}).run()
    assert shop.store().load(Key("coeval_weights", None)) == weights
    assert "mistral-small" not in judged_by(provider)


def test_the_template_is_a_sound_project_whose_agent_answers(shop, provider, tmp_path):
    shutil.copytree(TEMPLATE, shop.root / "agent", dirs_exist_ok=True)
    shutil.move(shop.root / "agent/project", tmp_path / "template")
    assert json.loads(shop.cli("check", "--json").stdout)["rollouts"][0]["passed"]
    (tmp_path / "template/agent").mkdir()
    rows = [{"input": s, "split": s, "rubric": "Kind."} for s in ("train", "val", "test")]
    (tmp_path / "template/tasks.jsonl").write_text("\n".join(map(json.dumps, rows)))
    project = load_project(tmp_path / "template/metaopt.toml")
    assert project.fitness_setup.identity() == ["judge_a", "judge_b"]
    assert project.agent_models == {"default"}


def test_a_search_needs_no_key_for_a_teacher_or_a_barred_judge(shop):
    for role in ("teacher", "kin"):
        shop.set_model(role, name="gpt-4o", api_key_env="A_KEY_THAT_IS_NOT_SET")
    shop.configure(fitness={"judges": ["a", "kin"]})
    assert optimize(shop, "a good reply")["verdict"] == "improved"
