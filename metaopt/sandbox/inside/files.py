"""A workspace's files: what the agent changed, and what must be put back before the tests.

Nothing here runs while the agent does, and no link that it made is followed.
"""

from __future__ import annotations

import base64
import difflib
import glob
import os
import shutil
import stat
import tarfile
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import IO, Any, NamedTuple

from . import runners

LARGEST_TEXT = 2**17  # bytes of a file whose changes are shown line by line
REMEMBERED = 2**25  # bytes of an image's files that are kept for the diff
FILES_SHOWN, FILE_DIFF_CHARS = 100, 8000
LARGEST_ARCHIVE = 2**28  # bytes of a workspace that is brought to a grader
GENERATED = {".git", "__pycache__", ".pytest_cache", ".venv", "venv", "node_modules"}
NOT_FILES = ("proc/", "sys/", "dev/", ".metaopt/", "logs/")  # for a workspace that is all of /
REWARDS = ("reward.json", "reward.txt")


class Stamp(NamedTuple):
    """No process can set `changed`, so an equal stamp means an untouched file."""

    mode: int
    size: int
    modified: int
    changed: int


class Content(NamedTuple):
    data: bytes  # for a link, its target
    mode: int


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
            _make_way(folder, self._root)
            folder.mkdir()
            folder.chmod(0o777)

    def lay_over(self, files: Mapping[str, tuple[str, int, bool]]) -> None:
        """Takes each file's content in base 64, its mode, and whether it replaces the task's."""
        for path, (data, mode, replaces) in files.items():
            place = self._top / path
            is_blocked = any(p.is_symlink() or p.is_file() for p in _between(self._top, place))
            if is_blocked or place.is_dir() or (os.path.lexists(place) and not replaces):
                continue
            self._covered[path] = _read(place)
            self._new_folders += [p for p in _between(self._top, place) if not p.exists()]
            _write(place, Content(base64.b64decode(data), mode), self._top)

    def link(self, checkout: str, shown: str, at: str = "") -> None:
        """Links the checkout's files in beside the task's. A job finds the checkout at `shown`."""
        for entry in os.scandir(Path(checkout, at)):
            place = self._top / at / entry.name
            if not os.path.lexists(place):
                place.symlink_to(f"{shown}/{at}{entry.name}")
            elif place.is_dir() and entry.is_dir():
                self.link(checkout, shown, f"{at}{entry.name}/")

    def watch(self, in_tests: Collection[str], search_path: str | None) -> None:
        """Notes how things stand. `search_path` is the image's PATH, in a container."""
        self._before, room = dict(_walk(self._top)), REMEMBERED
        for path, stamp in self._before.items():
            if self._source and path not in self._covered:
                continue
            is_shown = stamp.size <= min(LARGEST_TEXT, room) and not _is_generated(path)
            if is_shown or runners.may_need_restoring(path):
                self._kept[path], room = _read(self._top / path), room - stamp.size
        if search_path:
            self._patterns = list(runners.system_patterns(in_tests, search_path))
            self._system = {p: (stamp, _read(Path(p))) for p, stamp in self._system_files()}

    def changes(self) -> dict[str, Any]:
        """What the agent did. The candidate's own files then make way for the task's again."""
        after = dict(_walk(self._top))
        self._changed = sorted(
            path for path in {*self._before, *after} if self._before.get(path) != after.get(path)
        )
        for path in self._covered.keys() - self._changed:
            _write(self._top / path, self._covered[path], self._top)
        for folder in sorted(self._new_folders, reverse=True):
            with suppress(OSError):
                if not any(map(Path.is_symlink, _between(self._top, folder))):
                    folder.rmdir()
        shown = [path for path in self._changed if not _is_generated(path)]
        diffs = [self._diff(path, after.get(path)) for path in shown[:FILES_SHOWN]]
        diffs += [f"[{len(shown) - FILES_SHOWN:,} more files changed]\n"] * (
            len(shown) > FILES_SHOWN
        )
        return {"diff": "".join(diffs), "bytes": sum(stamp.size for stamp in after.values())}

    def restore_runners(self, in_tests: Collection[str], intended: Collection[str]) -> list[str]:
        """Undoes tampering, except in files that the task `intended` to be changed."""
        undone, names = [], {word.rpartition("/")[2] for word in intended}
        for path in sorted({*self._changed, *self._covered}):
            folder, _, name = path.rpartition("/")
            if name in names and (name != "__init__.py" or folder.rpartition("/")[2] in names):
                continue
            existed = self._covered.get(path, path in self._before)
            old = new = None
            if runners.may_need_restoring(path):
                old = self._covered[path] if path in self._covered else self._original(path)
                new = _read(self._top / path, LARGEST_TEXT * 8, self._top)
            elif existed:
                continue
            before, after = (side.data if side else None for side in (old, new))
            is_same = old == new and (old or not os.path.lexists(self._top / path))
            if not is_same and runners.is_tampering(path, before, after, self._workdir, in_tests):
                _write(self._top / path, old, self._top)
                undone.append(path)
        now = dict(self._system_files())
        for path in sorted({*now, *self._system} - set(intended)):
            stamp, old = self._system.get(path, (None, None))
            if now.get(path) != stamp and _read(Path(path)) != old:
                _write(Path(path), old, Path(path).parent)
                undone.append(path)
        return [path for path in undone if "__pycache__" not in path]

    def pack(self, archive: IO[bytes]) -> bool:
        """Writes the workspace's files and links to `archive`, unless they are too large."""
        found = dict(_walk(self._top))
        if sum(stamp.size for stamp in found.values()) > LARGEST_ARCHIVE:
            return False
        with tarfile.open(fileobj=archive, mode="w") as files:
            for path in found:
                with suppress(PermissionError):
                    files.add(self._top / path, path)
        return True

    def rewards(self) -> dict[str, str]:
        """A link or a read-only file was put there to keep the tests from writing their own."""
        folder = self._at("/logs/verifier")
        found = {name: _read(folder / name, LARGEST_TEXT, self._root) for name in REWARDS}
        return {
            name: content.data.decode(errors="replace")
            for name, content in found.items()
            if content and stat.S_ISREG(content.mode) and content.mode & stat.S_IWUSR
        }

    def _at(self, path: str) -> Path:
        return self._root / path.lstrip("/")

    def _original(self, path: str) -> Content | None:
        if path in self._kept or not self._source or path not in self._before:
            return self._kept.get(path)
        return _read(Path(self._source, path))

    def _system_files(self) -> Iterator[tuple[str, Stamp]]:
        for pattern in self._patterns:
            for path in glob.iglob(pattern, recursive=True):  # noqa: PTH207
                if not stat.S_ISDIR((found := os.lstat(path)).st_mode):
                    yield path, _stamp(found)

    def _diff(self, path: str, now: Stamp | None) -> str:
        then = self._before.get(path)
        is_small = all(stamp.size <= LARGEST_TEXT for stamp in (then, now) if stamp)
        old = self._original(path) if is_small else None
        new = _read(self._top / path) if is_small and now else None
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


def _stamp(found: os.stat_result) -> Stamp:
    return Stamp(found.st_mode, found.st_size, found.st_mtime_ns, found.st_ctime_ns)


def _walk(top: Path) -> Iterator[tuple[str, Stamp]]:
    skipped = NOT_FILES if top == Path("/") else ()
    prefixes = [] if top.is_symlink() else [""]
    for prefix in prefixes:
        with suppress(OSError):
            if not os.access(folder := f"{top}/{prefix}", os.R_OK | os.W_OK | os.X_OK):
                Path(folder).chmod(0o755)  # A folder that cannot be listed could hide a hook.
            for entry in os.scandir(folder):
                if not entry.is_dir(follow_symlinks=False):
                    yield prefix + entry.name, _stamp(entry.stat(follow_symlinks=False))
                elif (inner := f"{prefix}{entry.name}/") not in skipped:
                    prefixes.append(inner)


def _between(top: Path, path: Path) -> list[Path]:
    """The folders below `top` that lead to `path`, the outermost first."""
    return [top / above for above in reversed(path.relative_to(top).parents[:-1])]


def _read(path: Path, limit: int = -1, top: Path | None = None) -> Content | None:
    """None for what is neither a file nor a link, or lies behind a link below `top`."""
    with suppress(OSError):
        if top and any(map(Path.is_symlink, _between(top, path))):
            return None
        if stat.S_ISLNK(mode := path.lstat().st_mode):
            return Content(os.fsencode(path.readlink()), mode)
        if stat.S_ISREG(mode):
            with path.open("rb") as file:
                return Content(file.read(limit), mode)
    return None


def _make_way(path: Path, top: Path) -> None:
    """Leaves real folders down to `path`, and nothing there."""
    top.mkdir(parents=True, exist_ok=True)
    for folder in _between(top, path):
        if folder.is_symlink() or not folder.is_dir():
            folder.unlink(missing_ok=True)
            folder.mkdir()
    if path.is_dir() and not path.is_symlink():
        shutil.rmtree(path)
    path.unlink(missing_ok=True)


def _write(path: Path, content: Content | None, top: Path) -> None:
    _make_way(path, top)
    if content and stat.S_ISLNK(content.mode):
        path.symlink_to(os.fsdecode(content.data))
    elif content:
        path.write_bytes(content.data)
        path.chmod(stat.S_IMODE(content.mode))
