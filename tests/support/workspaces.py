"""Task folders, and an image for them that is built here from busybox."""

import asyncio
import io
import shutil
import subprocess
import sys
import tarfile
from contextlib import AsyncExitStack, contextmanager
from functools import cache
from itertools import count
from pathlib import Path

import pytest

from metaopt.config import AgentConfig, SandboxConfig, TasksConfig
from metaopt.git import CandidateRepo
from metaopt.records import Assignment
from metaopt.sandbox import Policy
from metaopt.sandbox.agent import open_process_agent
from metaopt.tasks.task_folders import read_task_folders
from support.toy import toml, write_files

IMAGE = "localhost/metaopt-tests-busybox"
DOCKERFILE = f"FROM {IMAGE}\nWORKDIR /app\nCOPY . /app\n"
needs_podman = pytest.mark.skipif(
    not (shutil.which("podman") and shutil.which("busybox")),
    reason="podman and a static busybox are not installed",
)


def rewarding(check):
    """A test.sh that gives 1 if the shell command `check` succeeds."""
    return f"#!/bin/sh\n{check}\necho $(($? == 0)) > /logs/verifier/reward.txt\n"


def write_task(folder, instruction="Do it.", check="test -e done", files=None, **settings):
    settings["environment"] = {"network_mode": "no-network", **settings.get("environment", {})}
    defaults = {
        "instruction.md": instruction,
        "task.toml": "".join(f"{name} = {toml(table)}\n" for name, table in settings.items()),
        "tests/test.sh": rewarding(check),
    }
    write_files(folder, defaults | (files or {}))
    return folder


@cache
def busybox_image():
    if subprocess.run(["podman", "image", "exists", IMAGE]).returncode == 0:
        return IMAGE
    applets = subprocess.check_output(["busybox", "--list"], text=True).split()
    with tarfile.open(fileobj=(archive := io.BytesIO()), mode="w", dereference=True) as files:
        files.add(shutil.which("busybox"), "bin/busybox")
        for name in set(applets) - {"busybox"}:
            link = tarfile.TarInfo(f"bin/{name}")
            link.type, link.linkname = tarfile.SYMTYPE, "busybox"
            files.addfile(link)
    subprocess.run(["podman", "import", "-q", "-", IMAGE], input=archive.getvalue(), check=True)
    return IMAGE


class Bench:
    """Runs single rollouts. The agent is a shell, so a task's instruction is what it does."""

    def __init__(self, root, runner, agent, tree):
        self.root, self.runner, self.agent, self.tree = root, runner, agent, tree
        self.numbers = count()

    def run(self, script, check="test -e done", files=None, needs=("tests",), **settings):
        folder = self.root / f"tasks/{next(self.numbers)}"
        write_task(folder, script, check, {"solution/solve.sh": ""} | (files or {}), **settings)
        task = self.read(folder)
        order = Assignment(task.workspace, needs)
        return self.runner.run(self.agent.run(self.tree, task.input, None, order))

    def read(self, folder):
        return read_task_folders(folder, TasksConfig())[0]


@contextmanager
def open_bench(root, files, limits=None, **agent):
    (root / "tasks").mkdir()
    config = AgentConfig(**{"command": "sh"} | agent if "entry" not in agent else agent)
    repo = CandidateRepo.open_for_writing(root / "git")
    tree = repo.tree({path: repo.blob(text.encode()) for path, text in files.items()})
    hidden, python = [root / "tasks", root / "work"], Path(sys.executable)
    policy = Policy("agent", python, config, limits or SandboxConfig(), config.command, hidden)
    stack = AsyncExitStack()
    with asyncio.Runner() as runner:
        opening = open_process_agent(config, policy, repo, tree, root / "work")
        try:
            yield Bench(root, runner, runner.run(stack.enter_async_context(opening)), tree)
        finally:
            runner.run(stack.aclose())
