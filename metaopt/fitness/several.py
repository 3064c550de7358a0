"""Several fitnesses as one, for `[[fitness]]`: a task passes when all of them pass it."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import AsyncIterator, Iterator, Mapping, Sequence
from contextlib import AsyncExitStack, asynccontextmanager
from dataclasses import replace
from pathlib import Path
from statistics import fmean
from typing import Any, NamedTuple, TypeVar

from metaopt.config import Config, FitnessConfig, Grants, TasksConfig
from metaopt.errors import GraderError, InputError
from metaopt.fitness.base import Case
from metaopt.fitness.system import FitnessSetup, FitnessSystem, GradingContext, Service
from metaopt.records import Grade, Rollout, Splits, Task
from metaopt.registry import built_in_kind

T = TypeVar("T")

PARTS = "fitnesses"  # the key in `details`, of each part's `kind` and `grades` by its name


class Part(NamedTuple):
    name: str
    weight: float
    table: FitnessConfig
    fitness: FitnessSystem


class Several(FitnessSystem):
    """One part, the lead, reads the tasks and says what the agent is run on.

    Where that is several inputs for a task, the other parts grade each answer alone.
    """

    def __init__(self, parts: Sequence[Part], root: Path) -> None:
        super().__init__(root=root)
        self.parts = parts
        self.needs = {need for part in parts for need in part.fitness.needs}
        if not any(part.weight for part in parts):
            raise InputError("fitness: every `weight` is 0. Give one a weight above 0.")
        if len({part.name for part in parts}) < len(parts):
            raise InputError("fitness: two have the same `name`. Give each its own.")
        shaping = [part for part in parts if _overrides(part.fitness, "inputs")]
        if len(shaping) > 1:
            raise InputError(
                f"fitness: {shaping[0].name} and {shaping[1].name} each decide what the agent is"
                " given, so they cannot grade one answer. Keep one of them."
            )
        reading = [part for part in parts if _overrides(part.fitness, "read_tasks")]
        self._lead = (shaping or reading or parts)[0].fitness

    def describe(self) -> str:
        rules = [
            f"({part.name}, weight {part.weight:g}) {part.fitness.describe()}"
            for part in self.parts
        ]
        return " ".join(["An answer passes only when it passes each of these checks.", *rules])

    def configure(self, config: Config, splits: Splits) -> FitnessSetup:
        setups = [
            part.fitness.configure(self.config_of(part, config), splits) for part in self.parts
        ]
        private = {role for setup in setups for role in setup.private_models}
        called = {r for setup in setups for r in setup.private_models if r not in setup.idle_models}
        return FitnessSetup(
            private_models=private,
            idle_models=private - called,
            identity=lambda: [
                (part.name, part.weight, setup.identity())
                for part, setup in zip(self.parts, setups, strict=True)
            ],
            hidden=[path for setup in setups for path in setup.hidden],
            grants=_united([setup.grants for setup in setups if setup.grants]),
        )

    def part_of_kind(self, kind: str) -> Part:
        """The first of that kind, for a feature's own commands."""
        return next(part for part in self.parts if part.table.kind == kind)

    def config_of(self, part: Part, config: Config) -> Config:
        """The config as one part sees it, in which no other part's model passes for the agent's."""
        taken = {role for other in self.parts for role in other.fitness.private_models}
        foreign = taken - {*part.fitness.private_models}
        models = {role: model for role, model in config.models.items() if role not in foreign}
        return config.model_copy(update={"fitness": part.table, "models": models})

    @asynccontextmanager
    async def running(self, context: GradingContext) -> AsyncIterator[Mapping[str, Service]]:
        services: dict[str, Service] = {}
        async with AsyncExitStack() as stack:
            for part in self.parts:
                own = replace(context, config=self.config_of(part, context.config), name=part.name)
                offered = await stack.enter_async_context(part.fitness.running(own))
                if twice := services.keys() & offered:
                    raise InputError(f"fitness: two of them offer the service {min(twice)!r}.")
                services |= offered
            yield services

    def private_paths(self) -> list[Path]:
        return [path for part in self.parts for path in part.fitness.private_paths()]

    def default_tasks(self) -> Path | None:
        return self._lead.default_tasks()

    def read_tasks(self, path: Path, config: TasksConfig) -> list[Task]:
        return self._lead.read_tasks(path, config)

    def inputs(self, task: Task) -> list[str]:
        return self._lead.inputs(task)

    def keeps_reasoning(self, task: Task) -> bool:
        return any(part.fitness.keeps_reasoning(task) for part in self.parts)

    def score_stands(self, task: Task, rollout: Rollout, version: int) -> bool:
        return all(
            part.fitness.score_stands(own, graded, version)
            for part in self.parts
            for own, graded in zip(
                self._tasks_of(part, task), _as_graded_by(part.name, rollout), strict=True
            )
        )

    def check_task(self, task: Task) -> None:
        for part in self.parts:
            for own in self._tasks_of(part, task):
                part.fitness.check_task(own)

    def worked_example(self, task: Task) -> tuple[str, str] | None:
        """An expected value that one part would not pass, such as a pattern, is no example."""
        offers = (part.fitness.worked_example(self._tasks_of(part, task)[0]) for part in self.parts)
        return self._lead.worked_example(task) if all(offers) else None

    async def grade(self, case: Case) -> Grade:
        grades = [await self._grades(part, case) for part in self.parts]
        graded = list(zip(self.parts, grades, strict=True))
        scores = [fmean(grade.score for grade in own) for own in grades]
        failed_first = sorted(graded, key=lambda pair: _all_pass(pair[1]))
        return Grade(
            all(map(_all_pass, grades)),
            min(fmean(scores, [part.weight for part in self.parts]), 1.0),
            "\n".join(_feedback(part.name, own) for part, own in failed_first),
            {PARTS: dict(_entry(part, own) for part, own in graded)},
            score_only=all(grade.score_only for own in grades for grade in own),
        )

    def details_without_answer(self, task: Task) -> Mapping[str, Any]:
        def unanswered(part: Part) -> Iterator[Grade]:
            for own in self._tasks_of(part, task):
                yield Grade(False, 0.0, details=part.fitness.details_without_answer(own))

        return {PARTS: dict(_entry(part, list(unanswered(part))) for part in self.parts)}

    def audit(
        self,
        before: Sequence[Rollout],
        after: Sequence[Rollout],
        groups: Sequence[str | None],
        look: int,
    ) -> dict[str, dict[str, Any]]:
        found = {}
        for part in self.parts:
            old, new = ([_as_graded_by(part.name, r) for r in side] for side in (before, after))
            # The answers to one task are not independent, so they make a group.
            own_groups = [
                group or (each[0].task if len(each) > 1 else None)
                for group, each in zip(groups, old, strict=True)
                for _ in each
            ]
            flat = ([rollout for each in side for rollout in each] for side in (old, new))
            found[part.name] = part.fitness.audit(next(flat), next(flat), own_groups, look)
        return {
            title: audit | {"summary": f"{name}: {audit['summary']}"}
            for name, title, audit in _side_by_side(found)
        }

    @classmethod
    def breakdown(cls, details: Sequence[Mapping[str, Any]]) -> dict[str, dict[str, float]]:
        entries = defaultdict(list)
        for detail in details:
            for name, entry in detail.get(PARTS, {}).items():
                entries[name].append(entry)
        passes, scores, own_tables = {}, {}, {}
        for name, found in entries.items():
            grades = [entry["grades"] for entry in found]
            passes[name] = fmean(all(grade["passed"] for grade in each) for each in grades)
            scores[name] = fmean(fmean(grade["score"] for grade in each) for each in grades)
            own = [grade["details"] for each in grades for grade in each]
            if any(own) and (kind := built_in_kind(found[0]["kind"])):
                own_tables[name] = kind.breakdown(own)
        tables = {"Pass rate by fitness": passes, "Score by fitness": scores} if entries else {}
        return tables | {title: rows for _, title, rows in _side_by_side(own_tables)}

    def _tasks_of(self, part: Part, task: Task) -> list[Task]:
        """The task, or for a part that knows nothing of its several inputs, a task for each."""
        if part.fitness is self._lead or len(inputs := self.inputs(task)) == 1:
            return [task]
        is_listed = isinstance(task.expected, list) and len(task.expected) == len(inputs)
        expected = task.expected if is_listed else [task.expected] * len(inputs)
        return [replace(task, input=i, expected=e) for i, e in zip(inputs, expected, strict=True)]

    async def _grades(self, part: Part, case: Case) -> list[Grade]:
        tasks = self._tasks_of(part, case.task)
        replies, grades = case.replies or case.answers, []
        for at, task in enumerate(tasks):
            own = replies if len(tasks) == 1 else replies[at : at + 1] or [""]
            answers = [answer.text for answer in part.fitness.answers_in(task, own)]
            try:
                graded = replace(case, task=task, answers=answers, replies=own)
                grades.append(await part.fitness.grade(graded))
            except GraderError as error:
                raise GraderError(f"{part.name}: {error}") from None
        return grades


def details_of_kind(details: Mapping[str, Any], kind: str) -> Mapping[str, Any]:
    """The details that the lead of this kind gave, whether or not it graded alone."""
    entries = (entry for entry in details.get(PARTS, {}).values() if entry["kind"] == kind)
    return next((entry["grades"][0]["details"] for entry in entries), details)


def _overrides(fitness: FitnessSystem, hook: str) -> bool:
    return getattr(fitness, hook).__func__ is not getattr(FitnessSystem, hook)


def _all_pass(grades: Sequence[Grade]) -> bool:
    return all(grade.passed for grade in grades)


def _feedback(name: str, grades: Sequence[Grade]) -> str:
    worst = min(grades, key=lambda grade: (grade.passed, grade.score))
    which = f" on answer {grades.index(worst) + 1}" if len(grades) > 1 and not worst.passed else ""
    return f"[{name}: {'pass' if worst.passed else 'fail'}{which}] {worst.feedback}".strip()


def _entry(part: Part, grades: Sequence[Grade]) -> tuple[str, dict[str, Any]]:
    kept = [{"passed": g.passed, "score": g.score, "details": dict(g.details)} for g in grades]
    return part.name, {"kind": part.table.kind, "grades": kept}


def _as_graded_by(name: str, rollout: Rollout) -> list[Rollout]:
    """The rollout as if one part alone had graded it, or one for each answer that it graded."""
    grades = rollout.details[PARTS][name]["grades"]
    return [
        replace(
            rollout,
            answers=rollout.answers[at : at + 1] if len(grades) > 1 else rollout.answers,
            **grade,
        )
        for at, grade in enumerate(grades)
    ]


def _side_by_side(found: Mapping[str, Mapping[str, T]]) -> Iterator[tuple[str, str, T]]:
    """Each part's name with its titled values. A title that two parts use gains their names."""
    uses = Counter(title for titled in found.values() for title in titled)
    for name, titled in found.items():
        for title, value in titled.items():
            yield name, f"{title} ({name})" if uses[title] > 1 else title, value


def _united(grants: Sequence[Grants]) -> Grants | None:
    """All that the graders are granted, for the project to check. Each still gets only its own."""
    lists = {
        key: [item for each in grants for item in getattr(each, key)]
        for key in ("read", "write", "env")
    }
    return Grants(**lists, network=any(each.network for each in grants)) if grants else None
