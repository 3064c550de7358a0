"""The terminal closes, the machine pauses, /tmp is cleaned or filled, and the run goes on."""

import itertools
import json
import os
import pty
import shutil
import signal
import subprocess
import sys
import threading
import time
from pathlib import Path

import psutil
import pytest
from support import toy as toys
from support.toy import write_files


def at_request(number, action):
    """The toy model, which does something else first when that request comes."""
    seen = itertools.count(1)

    def script(request):
        if next(seen) == number:
            action()
        return toys.model(request)

    return script


@pytest.mark.parametrize("output", [os.pipe, pty.openpty])
def test_a_run_outlives_its_terminal_and_the_reader_of_its_log(toy, provider, output):
    near, far = output()

    def hang_up():
        os.close(near)
        os.killpg(process.pid, signal.SIGHUP)

    provider.script = at_request(5, hang_up)
    process = toy.start("run", stdout=far, stderr=far, start_new_session=True)
    os.close(far)
    assert process.wait(120) == 0
    assert toy.store().state.result.verdict == "improved"


def test_a_pause_of_the_whole_machine_is_no_timeout(toy, tmp_path):
    (tmp_path / "marks").mkdir()
    slow = f"""
def run(text):
    if text.endswith("valcanary4"):
        open("{tmp_path}/marks/started", "w").close()
        while not os.path.exists("{tmp_path}/marks/woken"):
            __import__("time").sleep(0.05)
    return ask(text)
"""
    write_files(toy.root, {"agent/agent.py": toys.AGENT + slow})
    toy.configure(agent={"timeout": 2, "write": [tmp_path / "marks"]}, budget={"edits": 0})
    process = toy.start("run")
    while not (tmp_path / "marks/started").exists() and process.poll() is None:
        time.sleep(0.01)
    paused = psutil.Process(process.pid)
    paused.suspend()
    time.sleep(2.2)
    paused.resume()
    threading.Timer(0.2, (tmp_path / "marks/woken").touch).start()
    process.communicate()
    assert [rollout.passed for rollout in toy.store().rollouts(task="val4")] == [True]


def remove_prompts(work):
    for prompt in work.glob("checkout-*/prompt.md"):
        prompt.unlink()


@pytest.mark.parametrize("clean", [remove_prompts, shutil.rmtree])
def test_checkouts_that_a_cleaner_took_are_made_again(toy, provider, clean):
    needs_scratch = "def run(text):\n    open(os.environ['TMPDIR'] + '/note', 'w').close()\n"
    write_files(toy.root, {"agent/agent.py": toys.AGENT.replace("def run(text):\n", needs_scratch)})
    provider.script = at_request(1, lambda: clean(Path(toy.store().state.work_folder)))
    report = toy.run()
    assert (report["baseline"]["test"], report["best"]["test"]) == (0.25, 1.0)
    assert not list(toy.store().rollouts(crashed=True))


def test_filling_tmpdir_is_that_rollouts_failure(toy, tmp_path):
    filler = """
def run(text):
    with open(os.environ["TMPDIR"] + "/log", "wb") as log:
        while text.endswith("valcanary0"):
            log.write(b"x" * 2**20)
    return ask(text)
"""
    write_files(toy.root, {"agent/agent.py": toys.AGENT + filler})
    toy.configure(budget={"edits": 0}, sandbox={"isolation": "off"})  # Its files are on the disk.
    (small := tmp_path / "small").mkdir()
    script = 'mount -t tmpfs -o size=48m tmpfs "$TMPDIR" && exec "$0" -m metaopt run --json'
    done = subprocess.run(
        ["unshare", "-Urm", "sh", "-c", script, sys.executable],
        cwd=toy.root,
        env=os.environ | {"TMPDIR": str(small), "TOY_KEY": toys.KEY},
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stderr
    assert json.loads(done.stdout)["status"] == "finished"
    (crash,) = toy.store().rollouts(crashed=True)
    assert (crash.task, "filling the disk" in crash.feedback) == ("val0", True)
