"""The baseline: the user's files, less everything that a candidate must not see."""

from __future__ import annotations

import os
import re
import sys
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path

from pathspec import GitIgnoreSpec

from metaopt.errors import InputError
from metaopt.git import Vault
from metaopt.git.files import encode
from metaopt.git.snapshot import Source, snapshot
from metaopt.project.definition import Project
from metaopt.records import Task
from metaopt.review.export import PROVENANCE
from metaopt.text import scrub

ENV_FILE = re.compile(r"\.env(\.(?!example|sample|template).+)?")
KEY_LIKE = re.compile(r"(?=.*\d).{13,}|.{20,}")  # unlike "not-needed", which code may well hold
ESCAPE = re.compile(r"\\u([0-9a-fA-F]{4})|\\[nrt]")
COMMON_INPUTS_TELLING = 3  # a common word turns up by chance; this many, each by its answer, do not


class HeldOut:
    """Finds val and test tasks in a text, however they are quoted, escaped or wrapped."""

    def __init__(self, tasks: Sequence[Task]) -> None:
        self._by_rarest_word: dict[str, list[tuple[list[str], list[str]]]] = defaultdict(list)
        texts = [(_phrases(task.input), _phrases(task.expected)) for task in tasks]
        counts = Counter(word for asked, _ in texts for word in set(" ".join(asked).split()))
        for asked, answer in texts:
            if words := " ".join(asked).split():
                self._by_rarest_word[min(words, key=lambda w: (counts[w], -len(w)))].append(
                    (asked, answer)
                )

    def found_in(self, text: str) -> bool:
        whole, short = _plain(text), 0
        for word in self._by_rarest_word.keys() & whole.split():
            for asked, answer in self._by_rarest_word[word]:
                if not all(phrase in whole for phrase in asked):
                    continue
                if any(f" {word} " in phrase and _is_telling(phrase.strip()) for phrase in asked):
                    return True
                short += bool(answer) and _side_by_side(asked[-1], answer[0], whole)
                if short >= COMMON_INPUTS_TELLING:
                    return True
        return False


def take_baseline(project: Project, vault: Vault) -> tuple[str, Source]:
    agent = project.config.agent
    if (files := project.callables.files) is not None:
        if bad := [p for p in files if {"", ".", "..", ".git"} & set(p.split("/"))]:
            raise InputError(f"files: {bad[0]!r} is not a relative path inside the agent's folder.")
        return vault.tree(
            {path: vault.blob(encode(text)) for path, text in files.items()}
        ), Source()
    assert agent.repo
    repo, secrets = agent.repo.resolve(), list(filter(KEY_LIKE.fullmatch, project.secrets()))
    private = [path.resolve() for path in project.private_files()]
    copies = {path.read_bytes() for path in private if path.is_file()} - {b""}
    held_out = HeldOut([*project.splits.val, *project.splits.test])
    kept, own_logs = GitIgnoreSpec.from_lines(agent.keep), set(_own_logs())
    within = tuple(f"{path}/" for path in private)

    def screen(file: Path, content: bytes) -> str | None:
        text = content.decode(errors="replace")
        if f"{os.path.realpath(file)}/".startswith(within) or content in copies:
            return "it is the config, a task file or a grader"
        if file.lstat().st_ino in own_logs:
            return "it is this run's log"
        if ENV_FILE.fullmatch(file.name) or scrub(text, secrets) != text:
            return "it may hold keys; grant variables with agent.env"
        if not kept.match_file(file.relative_to(repo)) and held_out.found_in(text):
            return "it quotes val or test tasks; remove them, or list it in agent.keep"
        return None

    exports = [mark.parent for depth in ("*", "*/*") for mark in repo.glob(f"{depth}/{PROVENANCE}")]
    return snapshot(vault, repo, [*project.outputs(), project.notes, *exports], screen)


def _own_logs() -> Iterator[int]:
    """Output that is redirected into the repo would change the baseline at every start."""
    for stream in (sys.stdout, sys.stderr):
        with suppress(OSError, ValueError, AttributeError):
            yield os.fstat(stream.fileno()).st_ino


def _plain(text: str) -> str:
    unescaped = ESCAPE.sub(lambda escape: chr(int(escape[1], 16)) if escape[1] else " ", text)
    return " ".join(["", *re.findall(r"\w+", unescaped.casefold()), ""])


def _phrases(value: object) -> list[str]:
    if isinstance(value, dict | list):
        parts = value.values() if isinstance(value, dict) else value
        return [phrase for part in parts for phrase in _phrases(part)]
    return [plain] if value is not None and (plain := _plain(str(value))).strip() else []


def _is_telling(phrase: str) -> bool:
    """Whether it is too particular to stand in a file by chance."""
    particular = phrase.count(" ") >= 3 or re.search(r"\d", phrase)
    return len(phrase) >= (12 if particular else 24)


def _side_by_side(asked: str, answer: str, text: str) -> bool:
    """At most a column's name stands between them."""
    return bool(re.search(f"{re.escape(asked)}([^\\W\\d]+ )?{re.escape(answer[1:])}", text))
