"""A project whose teachers and judges are scripted, with biases that tests plant by model name."""

import json
import re
from random import Random

import pytest
from support.provider import Provider, text_of
from support.toy import Toy, write_files

AGENT = """\
from pathlib import Path

def run(request):
    return Path(__file__).with_name("answer.txt").read_text()
"""
TARGETS = {"topic": ["billing", "delivery", "returns"], "difficulty": ["easy", "hard"]}
RUBRIC = {"accuracy": "It is correct.", "tone": "It is polite."}


class Cast:
    """`judges` and `students` map a model's name to a function of the answer or the request."""

    def __init__(self):
        self.judges = {}
        self.students = {}
        self.item = self.fresh_item

    def __call__(self, request):
        text, model = text_of(request), request["model"]
        if text.startswith("You grade"):
            answer = re.search(r"<answer-(\w+)>\n(.*)\n</answer-\1>", text, re.DOTALL)[2]
            level = self.judges.get(model, self.honest)(answer)
            if level not in ("High", "Medium", "Low"):
                return level
            names = re.findall(r"^- (\w+):", request["messages"][0]["content"], re.MULTILINE)
            return json.dumps({n: {"reason": f"{n} seems {level}", "level": level} for n in names})
        if text.startswith("Write one test case"):
            return self.item(text)
        if text.startswith("We are"):
            return json.dumps(self.proposal(model))
        return self.students.get(model, lambda _: "a good reply")(text)

    @staticmethod
    def honest(answer):
        return "High" if "good" in answer else "Medium" if "fair" in answer else "Low"

    @staticmethod
    def fresh_item(text):
        rng = Random(text)
        prompt, reference = (" ".join(f"w{rng.randrange(10**6)}" for _ in range(16)) for _ in "pr")
        return json.dumps({"prompt": prompt, "reference": reference})

    @staticmethod
    def proposal(model):
        return {
            "targets": [{"name": name, "values": values} for name, values in TARGETS.items()],
            "nuances": [{"name": "mood", "values": ["calm", model]}],
            "rubric": [{"name": n, "description": f"{d} {model}"} for n, d in RUBRIC.items()],
        }


class Shop(Toy):
    def add_models(self, **names):
        for role, name in names.items():
            self.set_model(role, name=name)
        return self

    def json(self, *args):
        return json.loads(self.cli("coeval", *args, "--json").stdout)

    def rows(self):
        return [json.loads(line) for line in (self.root / "tasks.jsonl").read_text().splitlines()]

    def answer_with(self, text, folder="agent"):
        write_files(self.root / folder, {"agent.py": AGENT, "answer.txt": text})
        return str(self.root / folder)


@pytest.fixture
def cast():
    return Cast()


@pytest.fixture
def provider(cast):
    with Provider(cast) as running:
        yield running


@pytest.fixture
def shop(tmp_path, provider, monkeypatch):
    monkeypatch.setenv("TOY_KEY", "a-key-for-the-tests")
    sizes = {"train": 4, "val": 4, "test": 12}
    tasks = [
        {"id": f"{split}{n}", "split": split, "input": f"{split} question number {n}"}
        for split, size in sizes.items()
        for n in range(size)
    ]
    fitness = {"kind": "coeval", "description": "Answer customers.", "rubric": RUBRIC}
    shop = Shop.create(tmp_path / "shop", provider.url, tasks, fitness=fitness)
    shop.answer_with("a poor reply")
    shop.add_models(default="gpt-4o-mini", a="claude-haiku", b="gemini-flash", c="mistral-small")
    return shop.configure(fitness={"judges": ["a", "b", "c"]})
