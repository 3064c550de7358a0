"""A config and notes for an existing repo, from guesses that are each explained."""

from __future__ import annotations

import os
import re
from pathlib import Path
from typing import Any

import tomlkit

from metaopt.errors import InputError
from metaopt.formatting import few
from metaopt.onboarding.init.draft import CONFIG, NOTES, Draft, Tables
from metaopt.onboarding.init.entries import find_starts
from metaopt.onboarding.init.models import guess_models, guess_variables
from metaopt.onboarding.init.start import Start
from metaopt.onboarding.init.survey import CODE, Survey
from metaopt.onboarding.init.task_files import guess_tasks, read_tables
from metaopt.onboarding.init.workspaces import around_instructions, guess_task_folders

PROMPT_FOLDER = re.compile(r"(.*/)?(prompts?|instructions)/", re.IGNORECASE)
PROMPT_FILE = re.compile(
    r"(prompt(?!foo)|system|instruction|persona|few.?shot)[^/]*\.(md|txt|ya?ml|toml|json|j2|jinja2?)$"
    r"|\.prompty?$",
    re.IGNORECASE,
)
TEXT_FILE = re.compile(r"[\w.-]+\.(?:md|txt|j2|jinja2?)(?=[\"'`])")
PROMPT_IN_CODE = re.compile(
    r"(?:PROMPT|[Pp]rompt|[Ii]nstructions)\w*\s*=\s*[fr(]?\s*[\"'`]|You are "
)
PROMPT_IN_CONFIG = re.compile(r"(?:prompts?|instructions|system)\w*\"?\s*[=:]|You are ", re.I)
GRADER = re.compile(r"eval|bench|grade|judge|scor")
MOST_LISTED = 8


def around_repo(folder: Path, repo: Path) -> Draft:
    survey, draft = Survey(repo), Draft()
    if not (survey.own or survey.only_instructions):
        raise InputError(f"{repo} holds no files. Give --repo the agent's folder.")
    agent: dict[str, Any] = {"repo": os.path.relpath(repo, folder)}
    if not agent["repo"].isprintable():
        raise InputError(f"{repo}: this name cannot be written in a config. Rename the folder.")
    folders = guess_task_folders([folder, repo], folder, draft)
    if survey.only_instructions:
        tables = around_instructions(survey.only_instructions, folders, draft)
    else:
        tables = _around_code(folder, survey, folders, draft)
    tables["agent"] = agent | tables["agent"]
    draft.files = {CONFIG: _toml(tables), NOTES: Path(__file__).with_name(NOTES).read_bytes()}
    draft.to_do.append(f"Write your goal and constraints in {NOTES}.")
    return draft


def _around_code(folder: Path, survey: Survey, task_folders: Tables, draft: Draft) -> Tables:
    agent: dict[str, Any] = {}
    places = [survey] if folder == survey.root else [Survey(folder), survey]
    paths = [(place.root / path, path) for place in places for path in place.tables]
    found = [] if task_folders else read_tables(paths)
    start = _guess_start(find_starts(survey, found[0].offered if found else ()), draft)
    entry_file = start.path if start else None
    if start:
        agent[start.key] = start.value
    if editable := _guess_editable(survey, entry_file):
        agent["editable"] = editable
    draft.found["Editable"] = few(editable, MOST_LISTED) or "every file, since no prompt was found"
    tables = {"agent": agent, **(task_folders or guess_tasks(found, start, folder, draft))}
    tables |= guess_models(survey, entry_file, draft)
    if variables := guess_variables(survey, draft):
        agent["env"] = variables
    return tables


def _guess_start(starts: list[Start], draft: Draft) -> Start | None:
    if not starts:
        draft.to_do.append(
            'Say under [agent] how to start it: entry = "module:function" for a Python function'
            ' from input to answer, or command = "..." for a program from stdin to stdout.'
        )
        return None
    best, *others = starts
    close = [f"{start.key} `{start.value}`" for start in others if start.score >= best.score - 3]
    draft.found["Start"] = best.evidence + (f". Also possible: {few(close, 2)}" if close else "")
    return best


def _guess_editable(survey: Survey, entry_file: str | None) -> list[str]:
    """Guesses the editable files: prompts, and the code that holds them or calls the model."""
    code = {
        path
        for path, text in survey.sources.items()
        if path == entry_file
        or (not GRADER.search(path) and (path in survey.callers or PROMPT_IN_CODE.search(text)))
    }
    loaded = {name for path in code for name in TEXT_FILE.findall(survey.sources[path])}
    prompts = {path for path, text in survey.configs.items() if PROMPT_IN_CONFIG.search(text)}
    patterns = []
    for path in survey.own:
        if folder := PROMPT_FOLDER.match(path):
            patterns.append(f"{_literal(folder[0])}**")
        elif (
            path in code
            or path in prompts
            or PROMPT_FILE.search(path)
            or path.rpartition("/")[2] in loaded
        ):
            patterns.append(_literal(path))
    patterns = list(dict.fromkeys(patterns))
    if len(patterns) <= MOST_LISTED:
        return patterns
    suffixes = [suffix for suffix in CODE if any(path.endswith(suffix) for path in code)]
    return [p for p in patterns if not p.endswith(CODE)] + [f"*{suffix}" for suffix in suffixes]


def _literal(path: str) -> str:
    """A path as a .gitignore pattern that matches only itself."""
    return re.sub(r"[][*?\\]|^[!#]", r"\\\g<0>", path)


def _toml(tables: Tables) -> bytes:
    def line(key: str, value: Any) -> str:
        if not isinstance(value, dict):
            return tomlkit.dumps({key: value})
        inline = tomlkit.inline_table()
        inline.update(value)
        return tomlkit.dumps({key: inline})

    return "\n".join(
        f"[{header}]\n" + "".join(line(*pair) for pair in table.items())
        for header, table in tables.items()
    ).encode()
