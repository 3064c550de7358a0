"""How a candidate reaches into a workspace: by its command, or by files that are laid over it."""

from __future__ import annotations

import base64
import re
import stat
from collections.abc import Callable, Collection, Iterator
from pathlib import Path, PurePosixPath

from pathspec import GitIgnoreSpec

from metaopt.config import SCRIPT, AgentConfig
from metaopt.git.folders import walk
from metaopt.git.instructions import AGENTS_OWN, is_instruction

SKILL_FOLDERS = (".claude/skills", ".agents/skills")  # where coding agents look
SKILL_NAME = re.compile(r"^name:\s*[\"']?([\w-]+)", re.MULTILINE)
PATH_OF_CODE = re.compile(rf"{SCRIPT.pattern}|(?<!\S)\./[\w./-]+(?!\S)")
OWN_SCRIPT = re.compile(r"METAOPT_AGENT\W{0,2}/\S*\.(py|sh|[cm]?js|ts|rb|pl)\b")
MODULE = re.compile(r"python[\d.]* (?:-\w )*-m (\w+)")


def overlay_patterns(config: AgentConfig, files: Collection[str]) -> list[str]:
    """By default, a repo of instructions is laid over whole, and one whose code runs is not."""
    if config.overlay is not None:
        return config.overlay
    command = from_workspace(config.command or "", files.__contains__)
    if (
        config.entry
        or config.build
        or OWN_SCRIPT.search(command)
        or runs_own_module(command, files)
    ):
        return []
    return ["**"] if any(map(is_instruction, files)) else []


def runs_own_module(command: str, files: Collection[str]) -> bool:
    tops = {path.removeprefix("src/").partition("/")[0].removesuffix(".py") for path in files}
    return not tops.isdisjoint(MODULE.findall(command))


def from_workspace(command: str, is_own: Callable[[str], bool]) -> str:
    """The command with the repo's scripts named by their whole paths, since it starts elsewhere."""

    def locate(word: re.Match[str]) -> str:
        path = word[0].removeprefix("./")
        return f'"$METAOPT_AGENT"/{path}' if is_own(path) else word[0]

    return PATH_OF_CODE.sub(locate, command)


def overlay_files(checkout: Path, patterns: list[str]) -> dict[str, tuple[str, int, bool]]:
    """What `Files.lay_over` takes. Only instructions replace a file of the task's."""
    wanted = GitIgnoreSpec.from_lines(patterns)
    paths = sorted(filter(wanted.match_file, walk(checkout))) if patterns else []
    laid = {}
    for place, path in [*_skills(checkout, paths), *zip(paths, paths, strict=True)]:
        # A link, as from CLAUDE.md to AGENTS.md, is followed only within the checkout.
        file = (checkout / path).resolve()
        if file.is_relative_to(checkout.resolve()) and file.is_file():
            mode = stat.S_IFREG | (0o755 if file.stat().st_mode & stat.S_IXUSR else 0o644)
            laid[place] = base64.b64encode(file.read_bytes()).decode(), mode, is_instruction(place)
    return laid


def _skills(checkout: Path, paths: list[str]) -> Iterator[tuple[str, str]]:
    """A skill that stands where no coding agent looks is also put where they do."""
    for skill in map(PurePosixPath, paths):
        if skill.name != "SKILL.md" or skill.parts[0] in AGENTS_OWN:
            continue
        file = checkout / skill
        stated = not file.is_symlink() and SKILL_NAME.search(file.read_text(errors="replace"))
        name = skill.parent.name or (stated[1] if stated else "skill")
        for path in map(PurePosixPath, paths):
            if path.is_relative_to(skill.parent) and path.parts[0] not in AGENTS_OWN:
                inner = path.relative_to(skill.parent)
                yield from ((f"{top}/{name}/{inner}", str(path)) for top in SKILL_FOLDERS)
