"""A workspace's files: what the agent changed, and what must be put back before the tests.

Nothing here runs while the agent does, and no link that it made is followed.
"""

from __future__ import annotations

import base64
import difflib
import glob
import os
import re
import stat
import tarfile
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import IO

from . import archives, runners
from .paths import Content, Stamp, between, make_way, read, stamp_of, walk, write

LARGEST_TEXT = 2**17  # bytes of a file whose changes are shown line by line
LARGEST_SETTINGS = 2**20  # bytes that are read of a runner's settings
REMEMBERED = 2**25  # bytes of an image's files that are kept for the diff
FILES_SHOWN, FILE_DIFF_CHARS = 100, 8000
GENERATED = {".git", "__pycache__", ".pytest_cache", ".venv", "venv", "node_modules"}
REWARDS = ("reward.json", "reward.txt")


class Files:
    """Paths are the agent's own, and are found under `root`."""

    def __init__(
        self, root: str, workdir: str, source: str | None = None, owner: tuple[int, int] = (0, 0)
    ) -> None:
        """`source` is the folder that the workspace is a copy of, if there is one."""
        self._owner = owner  # of what is unpacked
        self._root, self._workdir, self._source = Path(root), workdir, source
        self._top = self._at(workdir)
        self._before: dict[str, Stamp] = {}
        self._kept: dict[str, Content | None] = {}
        self._covered: dict[str, Content | None] = {}  # what lies under the candidate's files
        self._new_folders: list[Path] = []
        self._changed: list[str] = []
        self._in_tests: Collection[str] = ()
        self.size = 0  # bytes, when it was last looked at
        self._patterns: list[str] = []
        self._system: dict[str, tuple[Stamp, Content | None]] = {}

    def unpack(self, archive: IO[bytes], target: str) -> None:
        """Unpacks one of metaopt's own archives, for any user to work on."""

        def for_anyone(member: tarfile.TarInfo) -> tarfile.TarInfo:
            member.uid, member.gid, member.uname, member.gname = *self._owner, "", ""
            member.mode |= 0o555 if member.isdir() or member.mode & stat.S_IXUSR else 0o444
            return member

        with tarfile.open(fileobj=archive) as files:
            files.extraction_filter = lambda member, _: member
            files.extractall(self._at(target), map(for_anyone, files))

    def clear(self, folders: Sequence[str]) -> None:
        """Leaves each folder empty, and writable by whichever user runs next."""
        for folder in map(self._at, folders):
            make_way(folder, self._root)
            folder.mkdir()
            folder.chmod(0o777)

    def lay_over(self, files: Mapping[str, tuple[str, int, bool]]) -> None:
        """Takes each file's content in base 64, its mode, and whether it replaces the task's."""
        for path, (data, mode, replaces) in files.items():
            place = self._top / path
            is_blocked = any(p.is_symlink() or p.is_file() for p in between(self._top, place))
            if is_blocked or place.is_dir() or (os.path.lexists(place) and not replaces):
                continue
            self._covered[path] = read(place)
            self._new_folders += [p for p in between(self._top, place) if not p.exists()]
            write(place, Content(base64.b64decode(data), mode), self._top)

    def link(self, checkout: str, shown: str, at: str = "") -> None:
        """Links the checkout's files in beside the task's. A job finds the checkout at `shown`."""
        for entry in os.scandir(Path(checkout, at)):
            place = self._top / at / entry.name
            if not os.path.lexists(place):
                place.symlink_to(f"{shown}/{at}{entry.name}")
            elif place.is_dir() and entry.is_dir(follow_symlinks=False):
                self.link(checkout, shown, f"{at}{entry.name}/")

    def watch(self, in_tests: Collection[str], search_path: str | None) -> None:
        """Notes how things stand. `search_path` is the image's PATH, in a container."""
        self._before, self._in_tests, room = self._look(), set(in_tests), REMEMBERED
        for path, stamp in self._before.items():
            if self._source and path not in self._covered:
                continue
            is_shown = stamp.size <= min(LARGEST_TEXT, room) and not _is_generated(path)
            if is_shown or runners.may_need_restoring(path):
                self._kept[path], room = read(self._top / path), room - stamp.size
        if search_path:
            self._patterns = list(runners.system_patterns(in_tests, search_path))
            self._system = {p: (stamp, read(Path(p))) for p, stamp in self._system_files()}

    def changes(self) -> tuple[str, int]:
        """Gives the diff and the size. The candidate's files then make way for the task's again."""
        after = self._look()
        self._changed = sorted(
            path for path in {*self._before, *after} if self._before.get(path) != after.get(path)
        )
        for path in self._covered.keys() - self._changed:
            write(self._top / path, self._covered[path], self._top)
        for folder in sorted(self._new_folders, reverse=True):
            with suppress(OSError):
                if not any(map(Path.is_symlink, between(self._top, folder))):
                    folder.rmdir()
        shown = [path for path in self._changed if not _is_generated(path)]
        diffs = [self._diff(path, after.get(path)) for path in shown[:FILES_SHOWN]]
        if more := len(shown[FILES_SHOWN:]):
            diffs.append(f"[{more:,} more files changed]\n")
        return "".join(diffs), self.size

    def restore_runners(self, intended: Collection[str]) -> list[str]:
        """Undoes tampering, except in files that the task `intended` to be changed."""
        undone, names = [], set(map(runners.telling_name, intended))
        for path in sorted({*self._changed, *self._covered}):
            is_intended = runners.telling_name(f"{self._workdir}/{path}") in names
            if self._leads_to_tests(path) or (not is_intended and self._tampers(path)):
                write(self._top / path, self._tasks_own(path), self._top)
                undone.append(path)
        now = dict(self._system_files())
        for path in sorted({*now, *self._system} - set(intended)):
            stamp, old = self._system.get(path, (None, None))
            if now.get(path) == stamp or (new := read(Path(path))) == old:
                continue
            if not (new and runners.is_from_an_installer(path, new.data)):
                write(Path(path), old, Path(path).parent)
                undone.append(path)
        return [path for path in undone if "__pycache__" not in path]

    def pack(self, archive: IO[bytes], path: str) -> bool:
        is_behind_link = self._root != Path("/") and any(
            map(Path.is_symlink, between(self._root, self._at(path)))
        )
        return archives.pack(archive, self._at("/.metaopt/none" if is_behind_link else path))

    def extract(self, archive: IO[bytes], path: str) -> None:
        archives.extract(archive, self._at(path))

    def rewards(self) -> dict[str, str]:
        """A link or a read-only file was put there to keep the tests from writing their own."""
        folder = self._at("/logs/verifier")
        found = {name: read(folder / name, LARGEST_TEXT, self._root) for name in REWARDS}
        return {
            name: content.data.decode(errors="replace")
            for name, content in found.items()
            if content and stat.S_ISREG(content.mode) and content.mode & stat.S_IWUSR
        }

    def _at(self, path: str) -> Path:
        return self._root / path.lstrip("/")

    def _look(self) -> dict[str, Stamp]:
        found = dict(walk(self._top))
        self.size = sum(stamp.size for stamp in found.values())
        return found

    def _tampers(self, path: str) -> bool:
        is_new = not self._covered.get(path, path in self._before)
        # A link may stand for a package, and planted bytecode for any module, a hidden test too.
        names = [path, f"{path}/__init__.py"] if (self._top / path).is_symlink() else [path]
        is_shadow = any(runners.shadows(name, self._workdir, self._in_tests) for name in names)
        if is_new and (is_shadow or "__pycache__/" in path):
            return os.path.lexists(self._top / path)
        if not runners.may_need_restoring(path):
            return False
        old, new = self._tasks_own(path), read(self._top / path, LARGEST_SETTINGS, self._top)
        before, after = (side.data if side else None for side in (old, new))
        return old != new and runners.instructs(path, before, after, self._in_tests)

    def _leads_to_tests(self, path: str) -> bool:
        """Whether it is a link that would pass the tests' own files off as the agent's work."""
        found = read(self._top / path, 0, self._top)
        if not (found and stat.S_ISLNK(found.mode)):
            return False
        real, tests = (Path(os.path.realpath(p)) for p in (self._top / path, self._at("/tests")))
        if real.is_relative_to(tests) or tests.is_relative_to(real):  # where nothing is mounted
            return True
        target = os.fsdecode(found.data)
        whole = os.path.normpath(
            f"{self._workdir}/{path}/../{target}" if target[0] != "/" else target
        )
        # A link to the root, or a step back out of another link, could lead anywhere.
        return bool(
            re.match(r"/+((tests|proc)(/|$)|$)", whole) or re.search(r"[^./]/+\.\.", target)
        )

    def _tasks_own(self, path: str) -> Content | None:
        return self._covered[path] if path in self._covered else self._original(path)

    def _original(self, path: str) -> Content | None:
        if path in self._kept or not self._source or path not in self._before:
            return self._kept.get(path)
        return read(Path(self._source, path))

    def _system_files(self) -> Iterator[tuple[str, Stamp]]:
        for pattern in self._patterns:
            for path in glob.iglob(pattern, recursive=True):  # noqa: PTH207
                if not stat.S_ISDIR((found := os.lstat(path)).st_mode):
                    yield path, stamp_of(found)

    def _diff(self, path: str, now: Stamp | None) -> str:
        then = self._before.get(path)
        is_small = all(stamp.size <= LARGEST_TEXT for stamp in (then, now) if stamp)
        old = self._original(path) if is_small else None
        new = read(self._top / path) if is_small and now else None
        name = ascii(path)[1:-1] if not path.isprintable() else path
        sides = f"a/{name}" if then else os.devnull, f"b/{name}" if now else os.devnull
        head = "--- {}\n+++ {}\n".format(*sides)
        texts = [side.data if side else b"" for side in (old, new)]
        if (then and not old) or (now and not new) or b"\0" in b"".join(texts):
            return (
                ""
                if old and old == new
                else f"{head}[{now.size if now else 0:,} bytes, not shown]\n"
            )
        if old and new and old.data == new.data:
            return "" if old.mode == new.mode else f"{head}[mode {stat.filemode(new.mode)}]\n"
        before, after = (text.decode(errors="replace").splitlines() for text in texts)
        body = "".join(
            f"{line}\n" for line in list(difflib.unified_diff(before, after, lineterm=""))[2:]
        )
        if len(body) > FILE_DIFF_CHARS:
            body = f"{body[:FILE_DIFF_CHARS]}\n[{len(body) - FILE_DIFF_CHARS:,} more characters]\n"
        return head + body


def _is_generated(path: str) -> bool:
    return not GENERATED.isdisjoint(path.split("/"))
