"""The baseline agent, through the real `openai` client against a scripted model."""

import importlib
import json
import shutil
import subprocess
import sys
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path

import pytest
from gateway.vendors import KEY, Said, Vendor

from metaopt.cdr.fitness import Cdr, CdrOptions
from metaopt.config import load_config

ROOT = Path(__file__).parents[2]
TASK = {"request": "Remove digits.", "text": "Room {101}"}
KEPT = "<status>KEEP</status><clean_text>Room {}</clean_text>"


@pytest.fixture
def model(monkeypatch):
    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            server.request = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
            self.send_response(200)
            self.send_header("Content-Type", "application/json")
            self.end_headers()
            message = {"role": "assistant", "content": server.reply}
            self.wfile.write(json.dumps({"choices": [{"message": message}]}).encode())

    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        server.reply = "Room {}\nKEEP"
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        monkeypatch.setenv("OPENAI_BASE_URL", f"http://127.0.0.1:{server.server_port}/v1")
        monkeypatch.setenv("OPENAI_API_KEY", "key")
        yield server
        server.shutdown()


@pytest.fixture
def agent(tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(shutil.copytree(ROOT / "baseline_repo/refiner", tmp_path / "agent"))
    yield importlib.import_module("agent")
    del sys.modules["agent"], sys.modules["parsing"]


def contents(model):
    return [message["content"] for message in model.request["messages"]]


@pytest.mark.parametrize(
    ("reply", "status", "text"),
    [
        ("one\n\n two \nKEEP", "KEEP", "one\n\n two "),
        ("short\n**DROP**\n", "DROP", "short"),
        ("DROP", "DROP", ""),
        ("KEEP\nDROP", "DROP", "KEEP"),
        ("Please do not DROP", "KEEP", "Please do not DROP"),
        ("<analyze>1. Count.\nDROP\n</analyze>\nfine\nKEEP", "KEEP", "fine"),
        ("<status>DROP</status>\n<clean_text>a\nb</clean_text>", "DROP", "a\nb"),
        (None, "KEEP", ""),
    ],
)
def test_a_reply_becomes_a_tagged_answer(agent, model, reply, status, text):
    model.reply = reply
    expected = f"<status>{status}</status><clean_text>{text}</clean_text>"
    assert agent.run(json.dumps(TASK)) == expected


def test_each_mode_asks_in_its_own_way_and_ends_with_the_task(agent, model):
    asked = {}
    for mode in agent.MODES:
        agent.run(json.dumps(TASK), mode)
        asked[mode] = tuple(contents(model))
        assert asked[mode][-1] == "Remove digits.\nText: Room {101}"
    assert len(set(asked.values())) == 4
    assert [mode for mode in asked if len(asked[mode]) > 2] == ["few-shot"]
    assert [mode for mode in asked if "<analyze>" in asked[mode][0]] == [
        "plan-first",
        "state-aware",
    ]


def test_examples_of_the_same_request_replace_the_others_and_state_it_once(agent, model):
    output = "<status>KEEP</status><clean_text>Gate </clean_text>"
    with (agent.HERE / "examples.jsonl").open("a") as file:
        print(json.dumps({"input": TASK | {"text": "Gate 9"}, "output": output}), file=file)
    agent.run(json.dumps(TASK))
    assert contents(model)[1:] == [
        "Remove digits.\nText: Gate 9",
        "Gate \nKEEP",
        "Text: Room {101}",
    ]


def test_a_json_row_is_answered_without_tags_or_tagged_examples(agent, model):
    model.reply = ' {"digits": 3}\n'
    assert agent.run(json.dumps(TASK | {"output_format": "json"})) == '{"digits": 3}'
    assert "KEEP" not in str(contents(model))


def test_it_runs_as_a_script_without_metaopt(agent, model):
    command = [sys.executable, "-X", "importtime", agent.__file__, "direct"]
    done = subprocess.run(command, input=json.dumps(TASK), capture_output=True, text=True)
    assert done.stdout == KEPT + "\n"
    assert "metaopt" not in done.stderr


def test_the_default_run_shares_no_document_between_splits_or_with_the_agent():
    splits = Cdr(CdrOptions(), ROOT).load_splits(load_config(ROOT / "metaopt.toml").tasks)
    examples = (ROOT / "baseline_repo/refiner/examples.jsonl").read_text().splitlines()
    texts = [{task.input["text"] for task in s} for s in (splits.train, splits.val, splits.test)]
    texts.append({json.loads(line)["input"]["text"] for line in examples})
    assert all(texts)
    assert len(set().union(*texts)) == sum(map(len, texts))


def test_a_reasoning_model_gets_no_temperature_and_room_to_think(agent, monkeypatch):
    def thinker(seen):
        has_room = seen.body["max_completion_tokens"] > 2000
        return "Room 4\nKEEP" if has_room else Said(ending="length")

    with Vendor(thinker) as vendor:
        monkeypatch.setenv("OPENAI_BASE_URL", vendor.url)
        monkeypatch.setenv("OPENAI_API_KEY", KEY)
        assert "<clean_text>Room 4</clean_text>" in agent.run(json.dumps(TASK))
