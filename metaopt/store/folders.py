"""Where runs live beside a metaopt.toml, and who may write to one."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import count
from pathlib import Path

from metaopt.errors import InputError

OUTPUT_FOLDERS = ("runs", "population", "analysis")


@dataclass(frozen=True)
class RunFolder:
    root: Path  # the folder of metaopt.toml
    name: str

    @property
    def path(self) -> Path:
        return self.root / "runs" / self.name

    @property
    def database(self) -> Path:
        return self.path / "run.db"

    @property
    def git(self) -> Path:
        return self.path / "git"

    def make(self, kind: str) -> Path:
        """Makes one of the output folders, hidden from any git repo that the project lives in."""
        folder = self.root / kind / self.name
        folder.mkdir(parents=True, exist_ok=True)
        (folder / ".gitignore").write_text("*\n")
        return folder

    @contextmanager
    def locked(self) -> Iterator[None]:
        """Locks the run. The kernel drops the lock with its process, so a crash leaves none."""
        from filelock import FileLock, Timeout

        try:
            held = FileLock(self.make("runs") / "lock").acquire(timeout=0.5)
        except Timeout:
            raise InputError(
                f"Another metaopt process is working on {self.path}. Wait for it, or stop it."
            ) from None
        with held:
            yield


def list_runs(root: Path) -> list[RunFolder]:
    names = [path.parent.name for path in root.glob("runs/*/run.db")]
    return [RunFolder(root, name) for name in sorted(filter(str.isdecimal, names), key=int)]


def next_run(root: Path) -> RunFolder:
    """The next run's folder. It skips a number under which an output folder holds something."""
    runs = list_runs(root)
    for number in count(int(runs[-1].name) + 1 if runs else 1):
        held = {p.name for kind in OUTPUT_FOLDERS for p in root.glob(f"{kind}/{number:03}/*")}
        if held <= {".gitignore", "lock"}:
            break
    return RunFolder(root, f"{number:03}")


def output_paths(root: Path) -> list[Path]:
    """The folders that metaopt wrote. The user may have an `analysis` or a `runs` of their own."""
    paths = []
    for folder in (root / kind for kind in OUTPUT_FOLDERS):
        marks = folder.glob("*/.gitignore")
        ours = [mark.parent for mark in marks if mark.read_bytes() == b"*\n"]
        paths += [folder] if len(ours) == len(list(folder.glob("*"))) else ours
    return paths


def find_run(root: Path, name: str | None = None) -> RunFolder:
    """The named run, or the latest."""
    runs = list_runs(root)
    if not runs:
        raise InputError(f"{root / 'runs'} holds no run. `metaopt run` starts one.")
    if name is None:
        return runs[-1]
    for run in runs:
        if run.name.lstrip("0") == name.lstrip("0"):
            return run
    raise InputError(f"There is no run {name!r}. The runs are: {', '.join(r.name for r in runs)}.")
