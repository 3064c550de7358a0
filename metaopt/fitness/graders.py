"""Graders that the user writes: a command, or a Python function in a file."""

from __future__ import annotations

import ast
import json
import math
import os
import re
import shlex
import shutil
from collections.abc import AsyncIterator, Iterable, Iterator, Mapping
from contextlib import asynccontextmanager, suppress
from functools import cached_property
from numbers import Real
from os.path import normpath, relpath
from pathlib import Path
from typing import Any, Literal

from pydantic import PositiveFloat

from metaopt.config import Config, Entry, Grants, ProjectPath, Share, entry_module
from metaopt.credentials import is_secret_file
from metaopt.errors import GraderError, InputError
from metaopt.fitness.base import EXTRAS, Case
from metaopt.fitness.grader_folder import GraderFolder
from metaopt.fitness.references import SCRIPTS, references
from metaopt.fitness.system import FitnessSetup, FitnessSystem, GradingContext, Service
from metaopt.gateway import Caller
from metaopt.git.folders import dependency_folders
from metaopt.records import Grade, Rollout, Splits, Task, as_text
from metaopt.sandbox import Job, LauncherLost, Policy, Sandbox, find_python
from metaopt.sandbox.access import command_words
from metaopt.sandbox.janitor import temporary_folder
from metaopt.sandbox.launcher.results import grade_fields
from metaopt.sandbox.preloading import Preloader
from metaopt.text import clip

ASKED_FOR = 'a score from 0 to 1, true or false, or {"score": ..., "feedback": "..."}'


def read_grade(result: Any, threshold: float | None) -> Grade:
    """A score at or above `threshold` passes, unless the result has a `passed` of its own."""
    details: Mapping[str, Any] = {}
    if isinstance(result, Grade):
        details = _as_json(result.details)
        result = {"passed": result.passed, "score": result.score, "feedback": result.feedback}
    if isinstance(result, list | tuple) and len(result) == 2:
        result = {"score": result[0], "feedback": result[1]}
    fields = found if isinstance(found := grade_fields(result), Mapping) else {"score": result}
    if error := fields.get("error"):  # The score beside it is only a placeholder.
        raise GraderError(f"it reported an error: {clip(str(error), 1500)}")
    passed = fields.get("passed")
    score: Any = fields.get("score", passed)
    with suppress(AttributeError, ValueError):
        score = score.item()  # as from numpy, whose booleans are not numbers
    if not isinstance(score, Real) or not math.isfinite(score) or not 0 <= float(score) <= 1:
        raise GraderError(f"it returned {clip(repr(result), 300)}; expected {ASKED_FOR}")
    if passed not in (None, True, False):
        raise GraderError(f"it returned {clip(repr(result), 300)}; `passed` must be true or false")
    score_only = passed is None and threshold is None
    if passed is None:
        passed = float(score) >= (1 if threshold is None else threshold)
    feedback = _as_json(fields.get("feedback")) or f"The grader gave {float(score):g}."
    return Grade(bool(passed), float(score), as_text(feedback), details, score_only)


def _as_json(value: Any) -> Any:
    """The value as the store will hold it."""
    try:
        return json.loads(json.dumps(value))
    except (TypeError, ValueError, RecursionError) as error:
        raise GraderError(f"its feedback and details must be JSON: {error}") from None


def may_report_errors(sources: Iterable[str]) -> bool:
    """Whether a grader's code has an `error` field. Grading version 1 scored such results."""
    return any(map(ERROR_FIELD.search, sources))


def scripts_in(paths: Iterable[Path], root: Path) -> Iterator[str]:
    found = references(paths, root)
    return (p.read_text(errors="replace") for p in found if p.suffix in SCRIPTS and p.is_file())


ERROR_FIELD = re.compile(r"""["']error\\?["']\s*(?::|]\s*=)|[(,{]\s*error\s*[:=]""")
BARE_NAME = re.compile(r"\w[\w./-]{0,200}")
MISSING = re.compile(r"No such file|No module named|Cannot find module|Errno 13|not found")
OWN_FILES_ONLY = (
    "A grader sees only its script, and the files that this imports or names. To grant others:"
    ' [fitness] read = ["path"]. No grant opens the tasks, the config or .env.'
)


class GraderOptions(Grants, frozen=True):
    threshold: Share | None = None  # default: 1
    timeout: PositiveFloat = 300
    python: ProjectPath | None = None
    files: list[ProjectPath] = []  # more of the grader's files, to hide from candidates
    models: list[str] = []  # [models] tables that only the grader may call
    needs: list[Literal["trace", "workspace"]] = []  # beside the task and the answer
    keep_reasoning: bool = False  # The grader gets the whole reply, with any <think> block.


class CommandOptions(GraderOptions, frozen=True):
    command: str


class PythonOptions(GraderOptions, frozen=True):
    entry: Entry


class Process(FitnessSystem):
    """The user's own grader decides, and explains itself in its feedback."""

    def __init__(self, options: GraderOptions, root: Path) -> None:
        super().__init__(options, root)
        self.private_models, self.needs = options.models, options.needs

    def describe(self) -> str:
        return Process.__doc__ or ""

    def keeps_reasoning(self, task: Task) -> bool:
        return self.options.keep_reasoning or super().keeps_reasoning(task)

    def score_stands(self, task: Task, rollout: Rollout, version: int) -> bool:
        return not self._may_report_errors and super().score_stands(task, rollout, version)

    @cached_property
    def _may_report_errors(self) -> bool:
        return may_report_errors(scripts_in(self.private_paths(), self.root))

    def configure(self, config: Config, splits: Splits) -> FitnessSetup:
        return FitnessSetup(self.private_models, grants=self.options)

    @asynccontextmanager
    async def running(self, context: GradingContext) -> AsyncIterator[Mapping[str, Service]]:
        """A grader may run the candidate's answer, so it is confined as the candidate is."""
        options, limits = self.options, context.config.sandbox
        own = {p for p in self._own_files() if not any(map(p.is_relative_to, context.hidden))}
        scripts = {path for path in own if path.suffix in SCRIPTS and path.is_file()}
        packages = dependency_folders(self.root)
        grants = options.model_copy(update={"read": [*own, *options.read]})
        python, command = find_python(options.python, self.root), self._whole_command()
        policy = Policy(
            "fitness", python, grants, limits, command, context.hidden, [self.root], packages
        )
        linked = [*(own - scripts), *packages, *options.read, *options.write]
        with temporary_folder("metaopt-") as work:
            self._folder = GraderFolder(work / "files", self.root, scripts, linked)
            self._folder.fill()
            async with Sandbox(policy, work) as self._sandbox, self._warmed_up(context):
                yield {}

    def _own_files(self) -> set[Path]:
        """The grader, with what it imports or names. A file of secrets takes a grant."""
        stated = {Path(normpath(path)) for path in self.private_paths()}
        scripts = [*stated, *(file for path in stated for file in path.glob("**/*.py"))]
        for script in (path for path in stated if path.suffix == ".sh" and path.is_file()):
            words = BARE_NAME.findall(
                script.read_text(errors="replace")
            )  # A shell needs no quotes.
            named = (
                Path(normpath(at / word)) for word in words for at in (self.root, script.parent)
            )
            scripts += [path for path in named if path.is_file()]
        used = references(scripts, self.root)
        for script in (path for path in stated if not path.is_relative_to(self.root)):
            used |= references([script], script.parent)
        used = {path for path in used if not is_secret_file(relpath(path, self.root))}
        return {path for path in (*stated, *used, self.root / "package.json") if path.exists()}

    def _whole_command(self) -> str | None:
        """The command with whole paths, by which the sandbox finds its programs."""
        return None

    @asynccontextmanager
    async def _warmed_up(self, context: GradingContext) -> AsyncIterator[None]:
        """Do the work that all grades can share."""
        yield

    async def _run(self, case: Case, **how: Any) -> str:
        # With models configured, a grader's own calls take the gateway too, and are budgeted.
        caller = case.models if isinstance(case.models, Caller) else None
        with self._sandbox.scratch_folder() as scratch:
            folder = self._folder.working_folder(Path(scratch))
            reach: dict[str, Any] = {"read": [self._folder.top], "write": [Path(scratch)]}
            given: dict[str, Any] = {"task": case.task.row(), "answer": case.answer}
            given |= {name: getattr(case, name) for name in self.needs}
            if workspace := given.get("workspace"):
                copy = shutil.copytree(workspace, Path(scratch, ".workspace"), symlinks=True)
                given["workspace"] = str(copy)
            job = Job(folder, json.dumps(given), self.options.timeout, **reach, **how)
            try:
                done = await self._sandbox.run(
                    job, caller if caller and caller.gateway.providers else None
                )
            except LauncherLost as error:  # The grade is tried again.
                raise GraderError(str(error)) from None
        if done.failure:
            raise GraderError(f"{done.failure}: {self._explain(done.log or done.output)}")
        return done.output

    def _explain(self, log: str) -> str:
        said = clip(log.replace(str(self._folder.top), "").strip(), 1500)
        return f"{said}\n{OWN_FILES_ONLY}" if MISSING.search(said) else said


class Command(Process):
    Options = CommandOptions

    def private_paths(self) -> list[Path]:
        files = [path for path in self._named() if path.is_file() and not _is_program(path)]
        return [*files, *self.options.files]

    def _named(self) -> list[Path]:
        words = command_words(self.options.command)
        named = [self.root / word for word in words]
        named += [self.root / f"{word.replace('.', '/')}.py" for word in words]
        return [path for path in named if os.path.exists(path)]  # noqa: PTH110  (long words)

    def _own_files(self) -> set[Path]:
        """Also the project's folders and programs that the command names, as in `pytest checks`."""
        named = {Path(normpath(path)) for path in self._named()}
        named |= {venv for path in named for venv in path.parents if (venv / "pyvenv.cfg").exists()}
        return super()._own_files() | {path for path in named if self.root in path.parents}

    def _whole_command(self) -> str:
        programs = [str(path) for path in self._named() if path.is_file() and _is_program(path)]
        return f"{self.options.command} {shlex.join(programs)}"

    async def grade(self, case: Case) -> Grade:
        command = self._folder.moved(self.options.command)
        output = (await self._run(case, command=command)).strip()
        for text in (output, output.rpartition("\n")[2]):  # it may have printed other lines first
            try:
                return read_grade(json.loads(text), self.options.threshold)
            except (ValueError, RecursionError):
                continue
        raise GraderError(f"it printed {clip(repr(output), 300)}; expected JSON: {ASKED_FOR}")


class Python(Process):
    Options = PythonOptions

    def __init__(self, options: PythonOptions, root: Path) -> None:
        super().__init__(options, root)
        file, name = root / f"{self._module.replace('.', '/')}.py", options.entry.partition(":")[2]
        self.needs = {*self.needs, *(set(EXTRAS) & _required_parameters(file, name))}

    @property
    def _module(self) -> str:
        return entry_module(self.options.entry)

    @asynccontextmanager
    async def _warmed_up(self, context: GradingContext) -> AsyncIterator[None]:
        entry, home, top = self.options.entry, self._folder.home, self._folder.top
        job = Job(home, "", self.options.timeout, entry=entry, path=[home], read=[top])
        self._preloader = Preloader(self._sandbox, has_gateway=bool(context.config.models))
        try:
            if (done := await self._preloader.start(job, is_trusted=True)).failure:
                cause = f"{done.failure}\n{self._explain(done.log)}"
                raise InputError(f"fitness.entry: {entry} cannot be loaded: {cause}")
            yield
        finally:
            await self._preloader.close()

    def private_paths(self) -> list[Path]:
        module = self.root / self._module.replace(".", "/")
        found = [path for path in (module.with_suffix(".py"), module) if path.exists()]
        return [*found[:1], *self.options.files]

    async def grade(self, case: Case) -> Grade:
        await self._preloader.revive()
        how = {"entry": self.options.entry, "call": "arguments", "path": [self._folder.home]}
        is_forked = self._preloader.first_verdict.is_served
        output = await self._run(case, **how, is_forked=is_forked)
        return read_grade(json.loads(output)[0], self.options.threshold)


def _required_parameters(file: Path, function: str) -> set[str]:
    """Those after the task and the answer. One with a default, like DSPy's `trace`, is not."""
    with suppress(OSError, SyntaxError, ValueError):  # Loading the entry reports it.
        for node in ast.parse(file.read_bytes()).body:
            if isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef) and node.name == function:
                taken = node.args
                plain = [*taken.posonlyargs, *taken.args]
                named = zip(taken.kwonlyargs, taken.kw_defaults, strict=True)
                required = plain[2 : len(plain) - len(taken.defaults)]
                return {a.arg for a in (*required, *(a for a, given in named if not given))}
    return set()


def _is_program(path: Path) -> bool:
    """Whether the file is a program, such as the interpreter, which the agent may need too."""
    return path.parent.name == "bin" and (path.is_symlink() or b"\0" in path.read_bytes()[:512])
