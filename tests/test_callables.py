"""Callables are told apart by code and configuration, and a stuck one holds up nothing."""

import inspect
import os
import subprocess
import sys
import threading
from functools import lru_cache, partial, wraps
from pathlib import Path

import pytest

import metaopt
from metaopt.callables import function_identity


def answer(files, text, factor=1, *, cache={}):  # noqa: B006
    return cache.setdefault(text, text * factor)


class Model:
    def __init__(self, setting):
        self._setting, self.lock, self.itself = setting, threading.Lock(), self
        self.calls, self.cache = 0, {}

    def __call__(self, files, text):
        self.calls += 1
        key = (self._setting, files["n"], text)
        return self.cache.setdefault(key, self._setting * int(files["n"]))


def closure(setting):
    return lambda files, text: setting


def with_default(setting):
    def agent(files, text, setting=setting):
        return setting

    return agent


def wrapped(setting):
    return wraps(answer)(lambda *args: answer(*args, setting))


def without_source(setting):
    return eval(f"lambda files, text: {setting}")


KINDS = {
    "partial": lambda n: partial(answer, n),
    "keyword": lambda n: partial(answer, factor=n),
    "nested": lambda n: partial(answer, partial(answer, factor=n)),
    "instance": Model,
    "method": lambda n: Model(n).__call__,
    "class attribute": lambda n: type("Local", (Model,), {"setting": n})(0),
    "closure": closure,
    "default": with_default,
    "one line": lambda n: [lambda *_: "a", lambda *_: "b"][n - 1],
    "wrapped": wrapped,
    "cached": lambda n: lru_cache(closure(n)),
    "no source": without_source,
    "set": lambda n: closure({"a", "b", "c", str(n)}),
    "path": lambda n: closure(Path(str(n))),
    "builtin method": lambda n: {"a": n}.get,
}


@pytest.mark.parametrize("kind", KINDS)
def test_identity_follows_configuration(kind):
    one, same, other = (function_identity(KINDS[kind](n)) for n in (1, 1, 2))
    assert one == same != other


def test_a_plain_function_is_known_by_its_source_as_in_stored_runs():
    answer({}, "fills the cache")
    assert function_identity(answer) == inspect.getsource(answer)


def python(code, **env):
    command = [sys.executable, "-c", f"from test_callables import *\n{code}"]
    options = {"cwd": Path(__file__).parent, "env": os.environ | env, "timeout": 120}
    return subprocess.check_output(command, text=True, **options)


def test_identity_is_the_same_in_every_process():
    code = """import openai
client = openai.OpenAI(base_url="http://127.0.0.1:9", api_key=os.environ["PYTHONHASHSEED"])
print([function_identity(f) for f in (Model(client), *(make(1) for make in KINDS.values()))])"""
    assert python(code, PYTHONHASHSEED="1") == python(code, PYTHONHASHSEED="2")


def optimize(directory, agent, **tables):
    return metaopt.optimize(
        agent=agent,
        fitness=lambda task, answer: answer == "2",
        editor=lambda files, brief: {"n": "2"},
        files={"n": "1"},
        train=[f"train {n}" for n in range(8)],
        val=[f"val {n}" for n in range(8)],
        test=[f"test {n}" for n in range(12)],
        budget={"edits": 1},
        directory=directory,
        **tables,
    ).report


def test_counters_and_caches_continue_a_run_and_a_new_setting_starts_another(tmp_path):
    agent = Model(1)
    reports = [optimize(tmp_path, agent), optimize(tmp_path, agent), optimize(tmp_path, Model(1))]
    assert {(report["run"], report["verdict"]) for report in reports} == {("001", "improved")}
    agent._setting = 0
    report = optimize(tmp_path, agent)
    assert (report["run"], report["best"]["val"]) == ("002", 0)


def test_stuck_calls_hold_up_neither_healthy_ones_nor_the_exit():
    code = """import asyncio
from metaopt.callables import call_user
from metaopt.run.interrupts import run_to_end

async def main():
    stuck = [asyncio.create_task(call_user(threading.Event().wait)) for _ in range(100)]
    await asyncio.sleep(0)
    for task in stuck:
        task.cancel()
    return await call_user(str, "healthy")

print(run_to_end(main()))"""
    assert python(code) == "healthy\n"
