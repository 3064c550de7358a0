"""What a folder holds. Its code is read, and never run."""

from __future__ import annotations

import os
import re
from contextlib import suppress
from functools import cached_property
from pathlib import Path

from pathspec import GitIgnoreSpec

from metaopt.git.folders import CLUTTER, DEPENDENCY_FOLDERS
from metaopt.git.instructions import AGENTS_OWN, INSTRUCTIONS
from metaopt.onboarding.init.workspaces import instruction_files, is_task
from metaopt.tasks import TASK_SUFFIXES

PYTHON, NODE = (".py",), (".js", ".mjs", ".cjs", ".ts", ".mts")
CODE = (*PYTHON, *NODE, ".go", ".rs", ".rb", ".java", ".kt", ".cs", ".php", ".sh", ".ipynb")
TOP_OF_A_REPO = (".git", "pyproject.toml", "package.json", "requirements.txt", *DEPENDENCY_FOLDERS)
NOT_THE_AGENT = re.compile(
    r"(^|/)(tests?|__tests__|docs?|dist|build|vendor)/"
    r"|(^|/)(test_[^/]*|conftest|setup|noxfile)\.py$|(_test|\.(test|spec|config|min|d))\.\w+$"
)
IMPORT = re.compile(r"(?:import|from|require)\b.*")
CLIENT = re.compile(
    "openai|pydantic_ai|langchain|langgraph|litellm|llama_index|dspy|crewai|anthropic|genai|ollama"
    "|claude_agent_sdk"
)
CONFIG_FILE = re.compile(
    r"(^|/)(config|conf|settings|agents?|llm|models?)([/._-][^/]*)?\.(ya?ml|toml|json|ini)$"
)
LONGEST_SOURCE = 200_000  # characters read; longer files are generated


class Survey:
    def __init__(self, root: Path) -> None:
        self.root = root

    @cached_property
    def paths(self) -> list[str]:
        """The repo's files, shallow ones first, and none from hidden folders or packages."""
        found = []
        for folder, inner, names in os.walk(self.root):
            if "pyvenv.cfg" in names or "conda-meta" in inner or is_task(Path(folder)):
                inner.clear()
                continue
            inner[:] = [
                n for n in inner if n[0] != "." and n not in {*CLUTTER, *DEPENDENCY_FOLDERS}
            ]
            prefix = f"{os.path.relpath(folder, self.root)}/".removeprefix("./")
            found += [prefix + name for name in names]
        usable = (path for path in found if path.isprintable() and (self.root / path).is_file())
        return sorted(usable, key=lambda path: (path.count("/"), path))

    @cached_property
    def own(self) -> list[str]:
        """The files that may be part of the agent."""
        ignored = GitIgnoreSpec.from_lines([])
        with suppress(ValueError):  # git skips a pattern that it cannot read
            ignored = GitIgnoreSpec.from_lines(self.read(".gitignore").splitlines())
        return [p for p in self.paths if not (NOT_THE_AGENT.search(p) or ignored.match_file(p))]

    @property
    def tables(self) -> list[str]:
        """The data files, with those that git ignores, as it often does data."""
        return [path for path in self.paths if path.lower().endswith(TASK_SUFFIXES)]

    @cached_property
    def sources(self) -> dict[str, str]:
        return {path: self.read(path) for path in self.own if path.endswith(CODE)}

    @cached_property
    def configs(self) -> dict[str, str]:
        """Files of settings, which may name the model and hold the prompt."""
        return {path: self.read(path) for path in self.own if CONFIG_FILE.search(path)}

    @cached_property
    def imports(self) -> dict[str, str]:
        return {path: "\n".join(IMPORT.findall(text)) for path, text in self.sources.items()}

    @cached_property
    def callers(self) -> dict[str, str]:
        """The sources that use a model's client."""
        return {
            path: text
            for path, text in self.sources.items()
            if CLIENT.search(self.imports[path]) or "chat/completions" in text
        }

    @cached_property
    def only_instructions(self) -> list[str]:
        """A coding agent's instructions and skills, if the repo has no code but the skills' own."""
        files = instruction_files(self.root)
        skills = tuple(p.removesuffix("SKILL.md") for p in files if p.endswith("SKILL.md"))
        return files if all(path.startswith(skills) for path in self.sources) else []

    def read(self, path: str) -> str:
        """A file's text, which is empty if it is missing or cannot be read."""
        with (
            suppress(OSError),
            (self.root / path).open(encoding="utf-8-sig", errors="replace") as file,
        ):
            return file.read(LONGEST_SOURCE)
        return ""


def find_agent(folder: Path) -> Path | None:
    """The folder, or the one folder in it that holds all its code, or None if it holds none."""
    survey = Survey(folder)
    tops = {path.split("/")[0] for path in survey.only_instructions or survey.sources}
    if survey.only_instructions:
        is_inside = len(tops) == 1 and tops.isdisjoint([*AGENTS_OWN, *INSTRUCTIONS, "skills"])
        return folder / min(tops) if is_inside else folder
    if len(tops) == 1 and (inner := folder / min(tops)).is_dir():
        part_of_folder = inner.name in ("src", "lib") or (inner / "__init__.py").exists()
        if _is_top(inner) or not (part_of_folder or _is_top(folder)):
            return inner
    return folder if tops else None


def _is_top(folder: Path) -> bool:
    return any((folder / name).exists() for name in TOP_OF_A_REPO)
