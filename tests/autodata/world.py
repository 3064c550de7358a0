"""A scripted cast: a challenger, two solvers and a judge.

A question states its level. The weak solver knows one point of the rubric from level 2 on, and the
strong solver knows them all up to level 3.
"""

import json
import re
from hashlib import sha256
from pathlib import Path

from support.provider import text_of

TEMPLATE = Path(__file__).parents[2] / "baseline_repo" / "data_scientist"
POINTS = ("alpha", "beta", "gamma", "delta")
CONTEXT = "A team runs a busy service, and has seen it slow down each night for a week. " * 2
RUBRIC = [{"criterion": f"Mentions {point}", "weight": 1} for point in POINTS]


def example(level=2, topic="queues", **changes):
    filler = " ".join(re.findall("....", sha256(topic.encode()).hexdigest()))
    return {
        "context": CONTEXT,
        "question": f"At level {level}, why do {topic} behave so, given {filler}?",
        "reference": "Because of alpha, beta, gamma and delta together.",
        "rubric": RUBRIC,
    } | changes


def sum_example(level=2, topic="queues", **changes):
    return example(level, topic, reference="42", rubric=None) | changes


def role_of(request):
    opening = request["messages"][0]["content"]
    for start, role in {
        "You write one training": "challenger",
        "You verify": "verifier",
        "You prepare": "extractor",
        "You decide whether": "loop judge",
        "You screen": "quality",
        "You grade": "judge",
        "A writer turns": "lessons",
    }.items():
        if opening.startswith(start):
            return role
    return request["model"]


def challenger(request):
    """Starts at level 1, or at the document's own, and goes up after each failure."""
    text = text_of(request)
    stated = re.findall(r"[Ss]tart at level (\d)", text)
    level = int(stated[-1] if stated else 1) + len(re.findall(r"^- At level", text, re.MULTILINE))
    make = example if "rubric:" in text else sum_example
    return json.dumps(make(level, re.search(r"<document>\n(\S+)", text)[1]))


def solver(request):
    text = text_of(request)
    level = int(re.search(r"level (\d)", text)[1])
    knows = level <= (3 if request["model"] == "strong" else 1)
    if "Answer: " in text:
        return f"Adding 40 and 2.\nAnswer: {42 if knows else 7}"
    return " ".join(POINTS if knows else POINTS[:1])


def judge(request):
    system, user = (message["content"] for message in request["messages"])
    answer = re.search(r"<answer-\w+>\n(.*)\n</answer-", user, re.DOTALL)[1]
    criteria = re.findall(r"^- (\w+): .*?(\w+)\W*$", system, re.MULTILINE)
    return json.dumps({n: {"level": "Yes" if word in answer else "No"} for n, word in criteria})


CAST = {
    "challenger": challenger,
    "verifier": lambda _: '{"verdict": "pass"}',
    "extractor": lambda request: request["messages"][1]["content"],
    "loop judge": lambda _: '{"verdict": "accept"}',
    "quality": lambda _: '{"reason": "Sound.", "fault": "none"}',
    "lessons": lambda _: "Start at level 2.",
    "default": lambda _: "OK",
    "weak": solver,
    "strong": solver,
    "judge": judge,
}


def script(**stand_ins):
    cast = CAST | {name.replace("_", " "): play for name, play in stand_ins.items()}
    return lambda request: cast[role_of(request)](request)


def model_tables(url):
    price = {"input": 1.0, "output": 4.0}
    roles = ("default", "weak", "strong", "judge")
    return {role: {"name": role, "base_url": url, "price": price} for role in roles}


# One draft and one trial, with no package to import.
SMALL_AGENT = """\
import json, os
from http.client import HTTPConnection


def ask(model, *texts):
    messages = [{"role": "user", "content": text} for text in texts]
    link = HTTPConnection(os.environ["OPENAI_BASE_URL"].split("/")[2])
    key = {"Authorization": "Bearer " + os.environ["OPENAI_API_KEY"]}
    body = json.dumps({"model": model, "messages": messages})
    link.request("POST", "/v1/chat/completions", body, key)
    return json.load(link.getresponse())["choices"][0]["message"]["content"]


def run(text):
    task = json.loads(text)
    form = "rubric:" if task["mode"] != "verifiable" else ""
    brief = f"You write one training problem. {form} Start at level 2."
    draft = ask("default", brief, f"<document>\\n{task['document']}")
    ask("trial", draft)
    return draft
"""
