"""Takes the baseline from the user's repo or folder, which is only ever read."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path

from metaopt.errors import InputError
from metaopt.git.command import run_git
from metaopt.git.folders import CLUTTER, DEPENDENCY_FOLDERS, read_content
from metaopt.git.repo import SYMLINK, CandidateRepo

LARGEST_BASELINE = 2**30  # bytes

# Given a file and its content, why it must stay out of every checkout.
ExclusionRule = Callable[[Path, bytes], str | None]


@dataclass(frozen=True)
class Source:
    """Where the baseline came from, which an export needs to know."""

    repo: str | None = None  # the agent's folder
    head: str | None = None  # the commit that it was at, when it is in a git repo
    prefix: str = ""  # the agent's folder, from the top of that git repo
    dirty: tuple[str, ...] = ()  # files that differed from `head`
    left_out: tuple[tuple[str, str], ...] = ()  # path and reason
    unchecked: tuple[str, ...] = ()  # files in the baseline that may hold held-out tasks

    def describe(self) -> str:
        if not self.repo:
            return "the files that were passed in"
        if not self.head:
            return f"the files in {self.repo} as they are now"
        if not self.dirty:
            return f"{self.repo} at commit {self.head[:8]}, with no uncommitted change"
        names = ", ".join(self.dirty[:5]) + (", ..." if len(self.dirty) > 5 else "")
        return (
            f"the working tree of {self.repo}: commit {self.head[:8]} plus uncommitted changes"
            f" to {len(self.dirty)} file{'s' if len(self.dirty) > 1 else ''} ({names})"
        )


def snapshot(
    repo: CandidateRepo, folder: Path, skip: list[Path], why_exclude: ExclusionRule
) -> tuple[str, Source]:
    """The working tree as the user sees it, less what git ignores and anything under `skip`."""
    folder = folder.resolve()
    skipped = tuple(f"{path.resolve()}/" for path in skip)
    paths = [
        p for p in sorted(set(_list(repo, folder))) if not f"{folder}/{p}/".startswith(skipped)
    ]
    _refuse_huge(folder, paths)
    files, left_out = {}, []
    for path in paths:
        if not (found := read_content(file := folder / path)):
            continue
        content, mode = found
        if reason := why_exclude(file, b"" if mode == SYMLINK else content):
            left_out.append((path, reason))
        else:
            files[path] = repo.blob(content, mode)
    if not files:
        raise InputError(f"{folder} holds no files to improve. Point agent.repo at the agent.")
    head, prefix, changed = _git_state(folder)
    dirty = tuple(p for p in changed if p in files or not os.path.lexists(folder / p))
    return repo.tree(files), Source(str(folder), head, prefix, dirty, tuple(left_out))


def _list(repo: CandidateRepo, folder: Path) -> Iterator[str]:
    untracked = ["--others", "--exclude-standard"]
    untracked += [f"--exclude={name}" for name in (*CLUTTER, *DEPENDENCY_FOLDERS)]
    names = _names(folder, "ls-files", "-z", "--cached", *untracked)
    if not names:  # not in a git repo, or wholly ignored by the one around it
        plain = (f"--git-dir={repo.path}", "--work-tree=.")
        names = _names(folder, *plain, "ls-files", "-z", *untracked)
    for name in names:
        place = f"{folder}/{name}"
        if os.path.isfile(place) or os.path.islink(place):  # noqa: PTH113, PTH114
            yield name
        elif Path(place, ".git").exists():  # a submodule, or a repo within the repo
            yield from (f"{name.rstrip('/')}/{inner}" for inner in _list(repo, Path(place)))


def _git_state(folder: Path) -> tuple[str | None, str, list[str]]:
    if not _names(folder, "ls-files", "-z", "--cached", "--others", "--exclude-standard"):
        return None, "", []
    prefix = os.fsdecode(run_git(folder, "rev-parse", "--show-prefix")).rstrip("/\n")
    head = run_git(folder, "rev-parse", "-q", "--verify", "HEAD", with_exceptions=False)
    status = _names(folder, "status", "--porcelain", "-z", "--no-renames", "-uall", ".")
    changed = [line[3:].removeprefix(f"{prefix}/") for line in status]
    return head.decode().strip() or None, prefix, changed


def _names(folder: Path, *args: str) -> list[str]:
    """The paths that a git command lists, or none outside a git repo."""
    listed = run_git(folder, *args, with_exceptions=False)
    return [os.fsdecode(name) for name in listed.split(b"\0") if name]


def _refuse_huge(folder: Path, paths: list[str]) -> None:
    sizes = {path: os.lstat(f"{folder}/{path}").st_size for path in paths}
    if sum(sizes.values()) > LARGEST_BASELINE:
        raise InputError(
            f"{folder} holds over 1 GiB; the largest file is {max(sizes, key=sizes.__getitem__)}."
            " Move large data out of the repo or into .gitignore, and grant it with agent.read."
        )
