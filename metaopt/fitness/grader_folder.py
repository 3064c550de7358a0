"""The project's folder as a confined grader sees it: its own files, and what it was granted."""

from __future__ import annotations

import os
import re
import shutil
from collections.abc import Iterable, Iterator
from pathlib import Path


class GraderFolder:
    """Lays the files out under `top` by their whole paths, so that relative paths still work.

    Scripts are copies, since an interpreter looks for imports in the folder that a link leads to.
    """

    def __init__(
        self, top: Path, root: Path, copied: Iterable[Path], linked: Iterable[Path]
    ) -> None:
        self.top, self._root, links = top, root, set(_opened_down_to(root, linked))
        self._copied = set(copied)
        self._paths = [
            path for path in sorted({*self._copied, *links}) if links.isdisjoint(path.parents)
        ]
        self.home = _under(top, root)

    def fill(self) -> None:
        """Makes whatever is missing: at first everything, and later what a cleaner took."""
        self.home.parent.mkdir(parents=True, exist_ok=True)
        for path in self._paths:
            if not os.path.lexists(place := _under(self.top, path)):
                place.parent.mkdir(parents=True, exist_ok=True)
                shutil.copy(path, place) if path in self._copied else place.symlink_to(path)
        self.home.mkdir(exist_ok=True)

    def working_folder(self, scratch: Path) -> Path:
        """The same files, as links in a folder in which one grade may write."""
        self.fill()
        for path in self._paths:
            (place := _under(scratch, path)).parent.mkdir(parents=True, exist_ok=True)
            place.symlink_to(_under(self.top, path))
        (folder := _under(scratch, self._root)).mkdir(parents=True, exist_ok=True)
        return folder

    def moved(self, command: str) -> str:
        """The command, with each script that it names by its whole path replaced by the copy."""
        for path in self._copied:
            whole = rf"(?<![^\s'\"=]){re.escape(str(path))}(?![^\s'\";])"
            command = re.sub(whole, lambda found: f"{self.top}{found[0]}", command)
        return command


def _opened_down_to(root: Path, paths: Iterable[Path]) -> Iterator[Path]:
    """A link cannot stand for a folder that holds the working folder, so its entries get links."""
    for path in paths:
        yield from _opened_down_to(root, path.iterdir()) if root.is_relative_to(path) else [path]


def _under(top: Path, path: Path) -> Path:
    return top / path.relative_to(path.anchor)
