"""From `init`, files in the shapes that the field ships reach a right baseline with no grader."""

import asyncio
import csv
import gzip
import io
import json
from typing import NamedTuple

import pytest
import yaml

import metaopt
from metaopt.errors import InputError
from metaopt.records import as_text
from metaopt.run.project import load_project

ROWS = range(12)
AGENT = "import openai\ndef answer({}):\n    return ask()\n"


def jsonl(row):
    return "".join(json.dumps(row(n)) + "\n" for n in ROWS)


def table(row):
    text = io.StringIO()
    csv.writer(text).writerows([row(0), *(row(n).values() for n in ROWS)])
    return text.getvalue()


def chat(*turns):
    roles = ("system", "user", "assistant")
    return [{"role": role, "content": text} for role, text in zip(roles, turns, strict=False)]


def gsm8k(n):
    return {
        "question": f"Q{n}",
        "answer": f"She has {n} + 9 = <<{n}+9={n + 9}>>{n + 9}.\n#### {n + 9}",
    }


def mmlu(n):
    return {
        "question": f"Q{n}",
        "subject": "s",
        "choices": ["1", "0", "3", "7"],
        "answer": (n + 1) % 4,
    }


def squad(n):
    return {
        "id": f"i{n}",
        "question": f"Q{n}",
        "answers": [{"text": "the Rímac"}, {"text": f"R{n}"}],
    }


def squad_row(n):
    return squad(n) | {
        "context": f"P{n}",
        "answers": {"text": ["the Rímac", f"R{n}"], "answer_start": [1, 2]},
    }


def promptfoo(n):
    return {"vars": {"city": f"Q{n}"}, "assert": [{"type": "icontains", "value": "{{city}}!"}]}


class Shape(NamedTuple):
    files: dict
    seen: str  # by the agent, for the first row
    right: str
    wrong: str
    parameters: str = "question"


LETTERED = "Q0\nA. 1\nB. 0\nC. 3\nD. 7"
PASSAGE = '{"context": "P0", "question": "Q0"}'
ARTICLES = {
    "data": [{"title": "t", "paragraphs": [{"context": f"P{n}", "qas": [squad(n)]} for n in ROWS]}]
}
EVALS = {
    "evals/samples.jsonl": jsonl(
        lambda n: {"input": chat("Be brief.", f"Q{n}"), "ideal": ["Lima", f"L{n}"]}
    )
}
EXPORT = jsonl(
    lambda n: {"inputs": {"question": f"Q{n}", "context": f"P{n}"}, "outputs": {"answer": f"L{n}"}}
)
CONFIG = {
    "prompts": ["{{city}}"],
    "defaultTest": {"assert": [{"type": "not-contains", "value": "Sorry"}]},
}
SHAPES = {
    "GSM8K": Shape({"test.jsonl": jsonl(gsm8k)}, "Q0", "0 + 9, so she has 9.", "#### 0"),
    "gzip": Shape({"test.jsonl.gz": gzip.compress(jsonl(gsm8k).encode())}, "Q0", "9", "10"),
    "MMLU": Shape({"test.jsonl": jsonl(mmlu)}, LETTERED, "B", "1"),
    "MMLU from pandas": Shape({"test.csv": table(mmlu)}, LETTERED, "Answer: 0", "A"),
    "MMLU, two parameters": Shape(
        {"test.csv": table(mmlu)},
        '{"question": "Q0", "choices": ["1", "0", "3", "7"]}',
        "B",
        "C",
        "question, choices",
    ),
    "a column a choice": Shape(
        {
            "test.csv": table(
                lambda n: {"Question": f"Q{n}", "A": 1, "B": 0, "C": 3, "D": 7, "Answer": "B"}
            )
        },
        *(LETTERED, "(B)", "A or B"),
    ),
    "MMLU's own CSV": Shape(
        {
            "algebra_test.csv": "".join(
                f"Q{n},1,0,3,{'|a|' if n else 7},{'BA'[n % 2]}\n" for n in ROWS
            )
        },
        *(LETTERED, "B", "A"),
    ),
    "Natural Questions": Shape(
        {
            "dev.jsonl": jsonl(
                lambda n: {"question": f"Q{n}", "answer": [f"L{n}", "the Rímac"][: 2 - n % 2]}
            )
        },
        *("Q0", "Rímac.", "L1"),
    ),
    "a list that is the answer": Shape(
        {"dev.jsonl": jsonl(lambda n: {"question": f"Sort y x{n}", "answer": [f"x{n}", "y"]})},
        *("Sort y x0", '["x0", "y"]', "y"),
    ),
    "an answer inside expected": Shape(
        {"data.jsonl": jsonl(lambda n: {"input": f"Q{n}", "expected": {"answer": f"L{n}"}})},
        *("Q0", "L0", "L1"),
    ),
    "OpenAI evals": Shape(EVALS, "Be brief.\n\nQ0", "Lima.", "Lima or Cusco"),
    "OpenAI evals, as messages": Shape(
        EVALS, as_text(chat("Be brief.", "Q0")), "L0", "L1", "messages: list"
    ),
    "chat examples": Shape(
        {"train.jsonl": jsonl(lambda n: {"messages": chat("Be brief.", f"Q{n}", f"L{n}")})},
        *("Be brief.\n\nQ0", "L0", "L1"),
    ),
    "SQuAD": Shape({"dev-v1.1.json": json.dumps(ARTICLES)}, PASSAGE, "Rímac.", "the Amazon"),
    "SQuAD's rows": Shape(
        {"dev.jsonl": jsonl(squad_row)}, PASSAGE, "r0", "R1", "context, question"
    ),
    "nested": Shape({"data.jsonl": EXPORT}, PASSAGE, "L0", "L1", "context, question"),
    "nested, one field": Shape(
        {"data.jsonl": EXPORT.replace(', "context"', '}, "metadata": {"c"')}, "Q0", "L0", "L1"
    ),
    "nested in cells": Shape(
        {
            "data.csv": table(
                lambda n: {"input": f'{{"q": "Q{n}"}}', "expectedOutput": f'{{"a": "L{n}"}}'}
            )
        },
        *("Q0", "L0", "L1"),
    ),
    "promptfoo's CSV": Shape(
        {
            "tests.csv": table(
                lambda n: {
                    "text": f"Q{n}",
                    "__expected1": "contains-any: Lima, Callao",
                    "__expected2": "not-icontains:sorry",
                }
            )
        },
        *("Q0", "In Callao", "Sorry, Lima"),
    ),
    "promptfoo's YAML": Shape(
        {"promptfooconfig.yaml": yaml.dump(CONFIG | {"tests": list(map(promptfoo, ROWS))})},
        *("Q0", "q0!", "Sorry, Q0!"),
    ),
    "promptfoo's files": Shape(
        {
            "promptfooconfig.yaml": yaml.dump(CONFIG | {"tests": "file://tests/*.yaml"}),
            "tests/cities.yaml": yaml.dump(list(map(promptfoo, ROWS))),
        },
        *("Q0", "q0!", "Sorry, Q0!"),
    ),
}


def init(folder, files, parameters="question"):
    for name, content in {"agent.py": AGENT.format(parameters), **files}.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(content.encode() if isinstance(content, str) else content)
    return metaopt.init(folder)


def load(folder):
    with (folder / "metaopt.toml").open("a") as config:
        config.write('name = "gpt-4o-mini"\n')
    return load_project(folder / "metaopt.toml")


@pytest.mark.parametrize("name", SHAPES)
def test_a_right_answer_passes_and_a_wrong_one_fails(tmp_path, name):
    files, seen, right, wrong, parameters = SHAPES[name]
    init(tmp_path, files, parameters)
    project = load(tmp_path)
    tasks = {project.fitness.inputs(task)[0]: task for split in project.splits for task in split}
    assert len(tasks) == len(ROWS) and project.config.agent.entry == "agent:answer"
    grades = [
        project.fitness.grade_replies(tasks[seen], [a], "train", None) for a in (right, wrong)
    ]
    assert [asyncio.run(grade).passed for grade in grades] == [True, False]
    assert {tmp_path / name for name in files} <= set(project.private_files())


@pytest.mark.parametrize(
    ("test", "named"),
    [
        ({"assert": [{"type": "llm-rubric", "value": "Is kind"}]}, "'llm-rubric'"),
        ({"assert": [{"type": "is-json", "value": {"type": "object"}}]}, "a schema"),
        ({"assert": [{"type": "equals", "value": "{{ city | upper }}"}]}, "template"),
        ({"assert": ["javascript: output.length > 1"]}, "'javascript'"),
        ({"assert": [{"type": "is-json", "weight": 0}]}, "no assertion"),
        ({"options": {"transform": "output.trim()"}}, "`transform`"),
        ({"vars": {"city": "file://city.txt"}}, "the file in the variable `city`"),
    ],
)
def test_what_promptfoo_does_and_metaopt_does_not_is_refused_by_name(tmp_path, test, named):
    tests = [*map(promptfoo, ROWS), promptfoo(99) | test]
    assert named in "".join(init(tmp_path, {"tests.yaml": yaml.dump(tests)})["to_do"])
    with pytest.raises(InputError, match=named):
        load(tmp_path)


@pytest.mark.parametrize(
    "files",
    [
        {"tests/fixtures/cases.jsonl": jsonl(gsm8k)},
        {"tests/conversation.json": json.dumps(chat("Be brief.", "Hello", "Hi"))},
        {"data/history.json": json.dumps(chat("Be brief.", "Hello", "Hi"))},
        {
            "data/users.csv": table(
                lambda n: {"name": f"N{n}", "town": "Lima", "age": n, "team": "x"}
            )
        },
        {"test/replies.json": json.dumps([{"text": "Hello", "label": "x"}] * 4)},
        {"tasks.yml": "- name: install\n  apt: git\n" * 4},
    ],
)
def test_no_task_file_is_invented(tmp_path, files):
    said = init(tmp_path, files)
    assert "Tasks" not in said["found"] and "Write tasks.jsonl" in "".join(said["to_do"])


def test_no_answer_column_is_invented(tmp_path):
    rows = jsonl(lambda n: {"question": f"Q{n}", "role": "user", "topic": "t", "level": n})
    assert "is named as its answers" in "".join(init(tmp_path, {"tasks.jsonl": rows})["to_do"])
    assert "expected" not in (tmp_path / "metaopt.toml").read_text()
