"""Reads a job's log for something that the sandbox denied, and names the grant that lifts it."""

from __future__ import annotations

import json
import os
import re
import shutil
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

from metaopt.config import AgentConfig
from metaopt.gateway.environment import KEY_VARIABLES
from metaopt.sandbox.access import Policy
from metaopt.sandbox.backend import Backend, Job

VARIABLE = re.compile(r"\b[A-Z][A-Z0-9]*(?:_[A-Z0-9]+)+\b|(?<=KeyError: ')\w+")
REFUSED = re.compile(
    r"permission denied|read-only file system|not permitted|EACCES|EROFS|EPERM", re.IGNORECASE
)
# In namespaces, what is not granted is not there.
ABSENT = re.compile(
    r"no such file|not found|does not exist|nonexistent|ENOENT|can(no|')t (open|find|access)",
    re.IGNORECASE,
)
NO_NETWORK = re.compile(
    r"network is unreachable|name resolution|could not resolve|nodename nor servname"
    r"|\bENOTFOUND|EAI_AGAIN|ENETUNREACH|(connect|urlopen|bind|listen).*(denied|permitted|EACCES)"
    r"|\] (Permission denied|Operation not permitted)$",
    re.IGNORECASE | re.MULTILINE,
)
NO_LISTENER = re.compile(r"connection refused|ECONNREFUSED|(failed|n't) (to )?connect", re.I)
NO_SPACE = re.compile(r"no space left|ENOSPC|disk is full", re.IGNORECASE)
ABSOLUTE = re.compile(r"(?<=['\"])/[^'\"]+(?=['\"])|(?<![\w<>.:/'\"])/[^\s'\":,]+")
RELATIVE = re.compile(
    r"'([\w.][^']*)'|([\w.][\w./-]*): (?:command )?(?:not found|No such|Permission)"
)
NO_GRANT = "The sandbox hides that path, and no grant can open it."
LINE_CHARS = 1000  # The patterns take quadratic time in a line.
LINES_READ = 50  # of those that report an error, from the log's end


@dataclass
class Denials:
    policy: Policy
    backend: Backend
    job: Job
    temp: Path  # the job's $TMPDIR

    def explain(self, log: str, has_failed: bool) -> str:
        """A variable's name or a closed port proves little, unless the job has failed too."""
        lines = [line[-LINE_CHARS:] for line in log.replace("\0", "").splitlines()]
        log = "\n".join(lines)
        if has_failed and (hint := self._variable(log)):
            return hint
        if not self.policy.is_confined:
            return ""
        grant = f"To grant it: [{self.policy.table}] network = true"
        if NO_NETWORK.search(log) and not self.job.network:
            return f"The sandbox blocks the network. {grant}"
        lines = [line for line in lines if REFUSED.search(line) or ABSENT.search(line)]
        for line in reversed(lines[-LINES_READ:]):
            if hint := self._file(line):
                return hint
        if has_failed and NO_LISTENER.search(log) and not self.job.network:
            return f"The sandbox blocks any server that the job did not start itself. {grant}"
        if NO_SPACE.search(log):
            return "The sandbox limits a job's files. To allow more, raise [sandbox] disk_mb."
        return ""

    def _variable(self, log: str) -> str:
        withheld = os.environ.keys() - self.policy.environment().keys()
        for name in VARIABLE.findall(log):
            if name in withheld and not name.startswith("OPENAI_") and name not in KEY_VARIABLES:
                return f"The sandbox hides ${name}. To grant it: {self._grant('env', name)}"
        return ""

    def _file(self, line: str) -> str:
        is_refused = bool(REFUSED.search(line))
        for name in reversed(ABSOLUTE.findall(line)):
            if hint := self._path(Path(os.path.normpath(name)), is_refused):
                return hint
        for name in map("".join, RELATIVE.findall(line)):
            if hint := self._name(name, is_refused):
                return hint
        return ""

    def _path(self, path: Path, is_refused: bool) -> str:
        if path.is_relative_to(self.temp):
            real = Path.home() / path.relative_to(self.temp)
            if path == self.temp or is_refused or not os.path.exists(real):  # noqa: PTH110
                return ""
            grants = f'{self._grant("read", real)} and env = ["HOME"]'
            return f"The sandbox gives each job an empty home folder. To use yours: {grants}"
        if self.job.call == "work" and not self.backend.can_mount and path.is_relative_to("/app"):
            return "This sandbox cannot put the workspace at /app. Use the working folder."
        path = Path(os.path.realpath(path))
        if self._is_under(path, self.policy.hidden):
            return NO_GRANT
        is_readable = self._is_under(path, self.backend.readable())
        if not is_readable and os.path.exists(path):  # noqa: PTH110  (It never raises.)
            read, write = self._grant("read", path), f"write = {json.dumps([str(path)])}"
            return f"The sandbox hides that path. To grant it: {read}, or {write} to change it too"
        folder = path if os.path.exists(path) else path.parent  # noqa: PTH110
        is_hidden_folder = not is_readable and folder != Path("/") and os.path.isdir(folder)  # noqa: PTH112
        is_private = self.backend.can_mount and folder == Path("/tmp")
        if (is_refused or (is_hidden_folder and not is_private)) and folder != Path("/"):
            grant = self._grant("write", folder)
            return f"The sandbox denies writing there. Use $TMPDIR, or grant it: {grant}"
        return ""

    def _name(self, name: str, is_refused: bool) -> str:
        """A file of the repo that checkouts lack, or a program."""
        grants = self.policy.grants
        repo = grants.repo if isinstance(grants, AgentConfig) else None
        if repo and not is_refused and ".." not in name and os.path.exists(repo / name):  # noqa: PTH110
            if self._is_under(Path(os.path.realpath(repo / name)), self.policy.hidden):
                return NO_GRANT
            if self.job.call == "work":
                return "The agent starts in a workspace. Its own files are at $METAOPT_AGENT."
            grant = self._grant("read", repo / name)
            return f"A checkout lacks what git ignores. To link it in: {grant}"
        program = "/" not in name and shutil.which(name, path=self.policy.search_path())
        return self._path(Path(program), is_refused=False) if program else ""

    def _grant(self, key: str, value: object) -> str:
        return f"[{self.policy.table}] {key} = {json.dumps([str(value)], ensure_ascii=False)}"

    @staticmethod
    def _is_under(path: Path, folders: Iterable[Path]) -> bool:
        return any(path.is_relative_to(os.path.realpath(folder)) for folder in folders)
