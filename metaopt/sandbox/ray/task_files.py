"""A task's files on their way to a node, which gets them only when it runs that task."""

from __future__ import annotations

import io
import tarfile
import tempfile
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

import ray

from metaopt.records import Assignment, Workspace


class SharedAssignment(NamedTuple):
    assignment: Assignment
    name: str
    archive: Any  # a reference, which Ray fetches only on demand


class SharedTasks:
    """The driver's side, which packs each task once."""

    def __init__(self) -> None:
        self._archives: dict[str, Any] = {}

    def of(self, assignment: Assignment) -> SharedAssignment:
        workspace = assignment.workspace
        if (name := repr(workspace.paths)) not in self._archives:
            self._archives[name] = ray.put(_pack(workspace))
        return SharedAssignment(assignment, name, self._archives[name])


class NodeTasks:
    """A worker's side. `folder` must be one that no job can read."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._roots: dict[str, Path] = {}

    async def unpack(self, shared: SharedAssignment) -> Assignment:
        workspace = shared.assignment.workspace
        if not (shared.name in self._roots and self._roots[shared.name].exists()):
            root = Path(tempfile.mkdtemp(prefix="task-", dir=self._folder), workspace.root.name)
            root.mkdir()
            with tarfile.open(fileobj=io.BytesIO(await shared.archive)) as files:
                files.extractall(root, filter="fully_trusted")
            self._roots[shared.name] = root
        numbered = {name: str(number) for number, name in enumerate(workspace.files)}
        root = self._roots[shared.name]
        verifier = workspace.verifier and replace(workspace.verifier, root=root)
        here = replace(workspace, root=root, files=numbered, verifier=verifier)
        return shared.assignment._replace(workspace=here)


def _pack(workspace: Workspace) -> bytes:
    parts = {str(number): path for number, path in enumerate(workspace.files.values())}
    if not workspace.is_row:
        parts = {name: name for name in ("environment", "tests", "solution")}
    with tarfile.open(fileobj=(archive := io.BytesIO()), mode="w") as files:
        for name, path in parts.items():
            files.dereference = name != "environment"
            if (source := workspace.root / path).exists():
                files.add(source.resolve(), name)
    return archive.getvalue()
