"""`metaopt data generate` and `metaopt run`, with real processes and a scripted provider."""

import json
import os
import re
import shutil
from collections import Counter

import pytest
from autodata import world
from support.provider import call, calls, error, text_of
from support.toy import write_files

import metaopt


def generate(project, *options, status=0, corpus="corpus"):
    paths = [str(project.root / corpus), "-o", str(project.root / "out.jsonl")]
    done = project.cli("data", "generate", *paths, *options, status=status)
    return json.loads(done.stdout) if "--json" in options else done.output


def rows(project, name="out.jsonl"):
    return [json.loads(line) for line in (project.root / name).read_text().splitlines()]


def sent_to(provider, role):
    return [text_of(request) for request in provider.requests if world.role_of(request) == role]


def use_the_baseline(project):
    ignored = shutil.ignore_patterns("project", "__pycache__")
    shutil.copytree(world.TEMPLATE, project.root / "agent", ignore=ignored, dirs_exist_ok=True)


def test_the_python_function_takes_plain_strings(project, monkeypatch):
    monkeypatch.chdir(project.root)
    report = metaopt.autodata.generate(".", "corpus", "out.jsonl", limit=1)
    assert report["methods"]["agentic"]["written"] == len(rows(project)) == 1


@pytest.mark.parametrize("option", [{"batch": -1}, {"limit": 0}, {"limt": 1}])
def test_the_python_function_refuses_a_bad_option_by_name(project, option):
    with pytest.raises(metaopt.MetaoptError, match=f"{min(option)}: "):
        metaopt.autodata.generate(project.root, project.root / "corpus", **option)


def test_the_baseline_beats_one_draft_and_later_documents_gain_from_lessons(project, provider):
    use_the_baseline(project)
    reasoning = '<think>Is it \\frac{1}{2}? Or {"question": "No."}</think> For {x}: '
    provider.script = world.script(challenger=lambda r: reasoning + world.challenger(r))
    report = generate(project, "--cot", "--batch", "1", "--limit", "2", "--json")
    agentic, cot = report["methods"].values()
    assert [agentic[name] for name in ("accepted", "weak", "strong", "gap")] == [2, 0.25, 1, 0.75]
    assert [cot[name] for name in ("accepted", "written", "gap", "rounds")] == [0, 2, 0, 1]
    assert (agentic["rejected_rounds"], cot["rejections"]) == ({"too_easy": 1}, {"too_easy": 2})
    assert [(row["source"], row["rounds"]) for row in rows(project)] == [("0.txt", 2), ("1.txt", 1)]
    assert "Too easy for the weak solver:\n- At level 1" in sent_to(provider, "challenger")[1]
    assert "too_easy: At level 1" in sent_to(provider, "lessons")[0]
    assert (project.root / "out.lessons.md").read_text() == "Start at level 2.\n"
    each = 140e-6  # a scripted call
    assert cot["dollars"] == pytest.approx(2 * 6 * each)
    assert agentic["dollars"] + cot["dollars"] == pytest.approx(len(provider.requests) * each)
    assert agentic["dollars_per_accepted"] == agentic["dollars"] / 2
    table = generate(project, "--cot", "--limit", "2")
    assert "Gap 0.750 0.000" in " ".join(table.split())


def test_the_baseline_s_learnable_mode_heeds_its_verifier_and_its_loop_judge(project, provider):
    use_the_baseline(project)
    weak = iter(["alpha", "alpha beta"] * 3)
    verdicts = iter(['{"verdict": "fail", "finding": "Vague."}', "{}", "{}"])
    advice = iter(['{"verdict": "improve", "rubric_concerns": "Thin"}', '{"verdict": "accept"}'])
    provider.script = world.script(
        weak=lambda _: next(weak),
        verifier=lambda _: next(verdicts),
        loop_judge=lambda _: next(advice),
    )
    project.configure(fitness={"mode": "learnable", "weak_samples": 2})
    figures = generate(project, "--limit", "1", "--json")["methods"]["agentic"]
    assert (figures["accepted"], figures["weak_spread"]) == (1, 0.125)
    assert figures["rejected_rounds"] == {"failed_verification": 1, "not_learnable": 1}
    assert len(sent_to(provider, "extractor")) == 1
    last = sent_to(provider, "challenger")[-1]
    assert "Failed verification:" in last and "rubric_concerns: Thin" in last


def test_the_baseline_s_verifiable_mode_gives_up_after_its_rounds(project):
    use_the_baseline(project)
    write_files(project.root, {"corpus/1.txt": "hard: start at level 4"})
    project.configure(fitness={"mode": "verifiable", "max_rounds": 2})
    figures = generate(project, "--limit", "2", "--json")["methods"]["agentic"]
    assert figures["rejections"] == {"gave_up": 1}
    assert figures["rejected_rounds"] == {"failed_on_strong": 2, "too_easy": 1}
    assert [(row["reference"], row["rubric"]) for row in rows(project)] == [("42", [])]


def test_a_spent_budget_keeps_its_work_and_nothing_is_paid_twice(project, provider):
    report = generate(project, "--dollars", "0.004", "--batch", "2", "--json")
    assert report["stop_reason"] == "dollars" and report["spent"]["dollars"] <= 0.004
    assert 0 < len(rows(project)) < 4
    assert generate(project, "--batch", "2", "--json")["stop_reason"] is None
    assert len(rows(project)) == len(sent_to(provider, "challenger")) == 4
    assert len(sent_to(provider, "strong")) == 8  # a trial and the final test

    (project.root / "corpus/0.txt").unlink()
    write_files(project.root, {"corpus/new.md": "fresh text", "corpus/z.md": "fresh text"})
    assert generate(project, "--json")["repeated_documents"] == 1
    assert [row["source"] for row in rows(project)] == ["1.txt", "2.txt", "3.txt", "new.md"]
    assert len(sent_to(provider, "challenger")) == 5


def test_a_provider_that_fails_leaves_what_was_finished(project, provider):
    def script(request):
        is_revoked = any("topic2" in text_of(seen) for seen in provider.requests)
        return error(401, "no key") if is_revoked else world.script()(request)

    provider.script = script
    generate(project.configure(search={"workers": 1}), status=1)
    assert [row["source"] for row in rows(project)] == ["0.txt", "1.txt"]


def test_the_filter_and_duplicates_keep_examples_out_of_the_file(project, provider):
    write_files(project.root, {"corpus/1.txt": "topic0 again"})
    leak = '{"fault": "leaked_answer"}'
    provider.script = world.script(
        quality=lambda request: leak if "topic2" in text_of(request) else '{"fault": "none"}'
    )
    figures = generate(project, "--json")["methods"]["agentic"]
    assert figures["rejections"] == {"duplicate": 1, "leaked_answer": 1}
    assert [row["source"] for row in rows(project)] == ["0.txt", "3.txt"]


def test_the_agent_cannot_call_the_solvers_or_the_judge(project, provider):
    probes = "    for role in ('weak', 'strong', 'judge'):\n        ask(role, 'probe')\n"
    agent = world.SMALL_AGENT.replace("    return draft", f"{probes}    return draft")
    write_files(project.root, {"agent/agent.py": agent})
    generate(project, "--limit", "1")
    probed = Counter(r["model"] for r in provider.requests if text_of(r) == "probe")
    assert probed == {"default": 3}


def test_a_file_that_this_job_did_not_write_is_kept(project, provider):
    write_files(project.root, {"out.jsonl": "my own work\n"})
    assert "--force" in generate(project, status=1)
    assert (project.root / "out.jsonl").read_text() == "my own work\n" and not provider.requests


def test_an_output_that_is_a_pipe_or_a_link_is_not_replaced(project, provider):
    output = project.root / "out.jsonl"
    os.mkfifo(output)
    assert "not a plain file" in generate(project, status=1)
    assert output.is_fifo() and not provider.requests
    output.unlink()
    output.symlink_to(project.root / "elsewhere.jsonl")
    generate(project, "--limit", "1")
    assert output.is_symlink() and len(rows(project, "elsewhere.jsonl")) == 1


@pytest.mark.parametrize("dollars", ["0", "nan"])
def test_a_cap_that_could_not_hold_is_refused(project, provider, dollars):
    assert "--dollars" in generate(project, "--dollars", dollars, status=1)
    assert not provider.requests


def test_a_broken_agent_stops_the_job_with_its_error(project):
    write_files(project.root, {"agent/agent.py": "def run(text):\n    return 1 / 0\n"})
    assert "ZeroDivisionError" in generate(project, status=1)
    assert not (project.root / "out.jsonl").exists()


def test_a_bad_row_is_found_before_anything_is_spent(project, provider):
    write_files(project.root, {"docs.jsonl": '{"text": "fine"}\n{"text": \n'})
    assert "docs.jsonl, line 2" in generate(project, corpus="docs.jsonl", status=1)
    assert not provider.requests


def search(project, provider, splits, **tables):
    """From an agent whose questions are too easy, with an editor that makes them harder."""

    def editor(_):
        edit = call("replace", path="agent.py", old="level 1", new="level 2")
        return calls(edit, call("finish", summary="Ask harder questions"))

    provider.script = world.script(default=editor, analyzer=lambda _: "CAUSE: too easy.")
    write_files(project.root, {f"{s}/{n}.md": f"{s}{n}" for s in splits for n in range(splits[s])})
    write_files(project.root, {"agent/agent.py": world.SMALL_AGENT.replace("level 2", "level 1")})
    project.configure(tasks={split: split for split in splits}, budget={"edits": 1}, **tables)
    return project.set_model("analyzer", name="analyzer").run()


def test_the_default_search_improves_the_agent_and_sees_no_held_out_document(project, provider):
    report = search(project, provider, {"train": 12, "val": 4, "test": 8})
    assert (report["baseline"]["test"], report["best"]["test"]) == (0, 1)
    assert report["verdict"] == "improved"
    briefs = " ".join(sent_to(provider, "analyzer") + sent_to(provider, "default"))
    assert "too_easy" in briefs
    assert set(re.findall(r"\b(train|val|test)\d", briefs)) == {"train"}


def test_the_published_search_improves_the_agent_and_its_best_makes_data(project, provider):
    published = {"strategy": "published", "iterations": 1}
    report = search(project, provider, {"train": 1, "val": 2, "test": 2}, search=published)
    assert (report["baseline"]["test"], report["best"]["test"]) == (0, 1)
    tables = report["breakdown"]["tables"]
    assert tables["Accepted examples"]["gap"]["best"] == 0.75
    assert tables["Rejected documents"]["too_easy"]["baseline"] == 1
    generate(project, "--candidate", "best", "--limit", "1")
    assert len(rows(project)) == 1
    assert "--force" in generate(project, status=1)  # the baseline's data would replace it
