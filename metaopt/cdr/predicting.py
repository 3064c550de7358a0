"""Runs an agent or a bare model over task rows, and writes predictions in the official format."""

from __future__ import annotations

import logging
import random
import time
from collections.abc import Mapping, Sequence
from contextlib import closing
from pathlib import Path
from typing import Any, NamedTuple

from pydantic import NonNegativeInt, PositiveInt

from metaopt.cdr.agent_tasks import agent_input
from metaopt.cdr.answers import parse_answer
from metaopt.cdr.instances import grouped
from metaopt.cdr.modes import BareModel, Mode
from metaopt.cdr.rows import PromptedRow
from metaopt.cdr.scoring import Scores
from metaopt.cdr.task_files import in_tracks, read_task_rows
from metaopt.concurrency import map_limited
from metaopt.config import BudgetConfig, Config, Section, parse, read_config
from metaopt.digests import digest
from metaopt.errors import InputError, RequestRejected, UsageError
from metaopt.fitness.loading import make_parts
from metaopt.gateway.prices import find_price
from metaopt.reasoning import has_reasoning_tag, without_reasoning
from metaopt.records import Splits, Task
from metaopt.run.answering import JobProject, Ungraded, run_versions
from metaopt.run.interrupts import run_to_end
from metaopt.run.jobs import ModelJob, run_job, within_budget
from metaopt.store import RunFolder, Store
from metaopt.tasks import write_rows
from metaopt.text import clip, scrub

log = logging.getLogger("metaopt")

PROGRESS_EVERY = 10  # seconds
NO_STATUS = "NONE"  # It matches no reference, so a missing answer is a wrong one.


class PredictOptions(Section, frozen=True, strict=False, allow_inf_nan=True):
    """The options of `metaopt cdr predict`."""

    tasks: Path
    output: Path
    agent: Path | None = None
    mode: Mode | None = None
    model: str | None = None  # a [models] table, or a model's name
    base_url: str | None = None
    api_key_env: str | None = None
    tracks: list[str] = []
    k: NonNegativeInt = 3
    seed: NonNegativeInt = 0
    limit: PositiveInt | None = None
    dollars: float | None = None
    force: bool = False


class Question(NamedTuple):
    """One wording of one row."""

    position: int
    row: PromptedRow
    variant: int

    @property
    def name(self) -> str:
        return f"{self.row.source_track or self.row.track}/{self.row.instance_id}#{self.variant}"


class Answer(NamedTuple):
    reply: str
    failure: str = ""  # why there is none


def predict(file: Path, given: Mapping[str, Any]) -> dict[str, Any]:
    """Write the predictions, and return their scores with what they cost."""
    options = parse(PredictOptions, given, Path("predict"))
    if options.agent and options.mode:
        raise UsageError("--mode is for a bare model, and an --agent has prompts of its own.")
    if options.output.resolve() == options.tasks.resolve():
        raise InputError(f"{options.output} is the task file. Write the predictions elsewhere.")
    if options.output.is_file() and options.output.stat().st_size and not options.force:
        raise InputError(f"{options.output} exists. Choose another file, or pass --force.")
    config, rows = _config(file, options), _chosen_rows(options)
    repo = options.agent or (None if options.mode or options.model else config.agent.repo)
    questions = [
        Question(position, row, variant)
        for position, (_, row) in enumerate(rows)
        for variant in row.sample(range(len(row.variants)), options.k, options.seed)
    ]
    model = config.models.get("default")
    mode = options.mode or "direct"
    labels = {"request_model": model and model.name, "prompt_mode": "agent" if repo else mode}
    # Calls are replayed by their content, so the tasks need be no part of the record's name.
    who = [labels, model and model.base_url, repo and repo.resolve(), options.tasks.resolve()]
    folder = RunFolder(file.absolute().parent, f"cdr-predict-{digest(who)}")
    log.info(
        "Asking %s for %s answers.",
        repo or f"{labels['request_model']} ({mode})",
        f"{len(questions):,}",
    )
    if repo:
        answers = _ask_agent(file, config, options, repo, folder, questions)
    else:
        answers = _ask_model(config, mode, folder, questions)
    by_row = grouped(zip(questions, answers, strict=True), lambda pair: pair[0].position)
    predictions = (
        {**values, **labels, "variant_predictions": [_prediction(*p) for p in by_row[position]]}
        for position, (values, _) in enumerate(rows)
    )
    write_rows(predictions, options.output)
    if failures := [answer.failure for answer in answers if answer.failure]:
        log.warning(
            "%d answers are missing, and count as wrong. One: %s", len(failures), failures[0]
        )
    with closing(Store(folder.database, read_only=True)) as store:
        spent = store.spent().dollars
    scores = Scores.of_files(options.output, k=options.k, seed=options.seed).summary
    written = {"file": str(options.output), "answers": len(answers), "missing": len(failures)}
    is_priced = model is None or find_price(model) is not None
    return {**written, **labels, "spent_dollars": spent if is_priced else None, "scores": scores}


def _config(file: Path, options: PredictOptions) -> Config:
    """The config with the chosen model as `default`. A bare model needs no file."""
    if not (file.exists() or options.model):
        raise InputError(f"{file}: no such file. Pass --model, or --config with a project's.")
    values = read_config(file) if options.agent or file.exists() else {}
    models = values.setdefault("models", {})
    place = options.model_dump(include={"base_url", "api_key_env"}, exclude_none=True)
    if place and not options.model:
        raise UsageError("--base-url and --api-key-env go with --model.")
    if options.model in models:
        models["default"] = models[options.model] | place
    elif options.model:
        if "base_url" in models.get("default", {}) and not options.base_url:
            raise InputError(
                f"--model names no [models] table, and models.default has a `base_url` in {file}."
                " Add --base-url, so that your tasks go only where you mean them to."
            )
        models["default"] = {"name": options.model, **place}
    config = parse(Config, values, file)
    # The other limits of [budget] are those of a search.
    dollars = config.budget.dollars if options.dollars is None else options.dollars
    budget = parse(BudgetConfig, {"dollars": dollars}, Path("--dollars"))
    return config.model_copy(update={"budget": budget})


def _chosen_rows(options: PredictOptions) -> list[tuple[Mapping[str, Any], PromptedRow]]:
    """Each row's columns, and the row as parsed. A limit takes order groups whole."""
    rows = [(raw.values, row) for raw, row in read_task_rows(options.tasks)]
    is_wanted = in_tracks([row for _, row in rows], options.tracks, options.tasks)
    wanted = [at for at, (_, row) in enumerate(rows) if is_wanted(row)]
    units = list(grouped(wanted, lambda at: rows[at][1].order_group_instance_id or at).values())
    random.Random(options.seed).shuffle(units)
    chosen: list[int] = []
    while units and len(chosen) < (options.limit or len(rows)):
        chosen += units.pop()
    return [rows[at] for at in sorted(chosen)]


def _ask_model(
    config: Config, mode: Mode, folder: RunFolder, questions: Sequence[Question]
) -> list[Answer]:
    model, done, told_at = BareModel(mode), 0, time.monotonic()

    async def work(job: ModelJob) -> list[Answer]:
        async def ask(question: Question) -> Answer:
            nonlocal done, told_at
            try:
                models = job.models(f"predict:{question.name}")
                answer = Answer(await model.ask(models, question.row, question.variant))
            except RequestRejected as error:
                answer = Answer("", scrub(clip(str(error), 300), job.store.secrets))
            done += 1
            if time.monotonic() - told_at > PROGRESS_EVERY:
                told_at = time.monotonic()
                log.info("%d/%d answered.", done, len(questions))
            return answer

        return await map_limited(ask, questions, job.workers)

    if "default" not in config.models:
        raise InputError("There is no model to ask. Pass --model, or add [models.default].")
    answers = run_job(work, config, folder.root, folder.name, ["default"])
    if all(answer.failure for answer in answers):
        raise InputError(f"The model refused every request: {answers[0].failure}")
    return answers


def _ask_agent(
    file: Path,
    config: Config,
    options: PredictOptions,
    repo: Path,
    folder: RunFolder,
    questions: Sequence[Question],
) -> list[Answer]:
    if not repo.is_dir():
        raise InputError(f"{repo} is no folder. `metaopt export --dir DIR` writes an agent to one.")
    agent = config.agent.model_copy(update={"repo": repo.absolute()})
    config = config.model_copy(update={"agent": agent})
    fitness = Ungraded(make_parts(config.fitness, file), folder.root)
    apart = (options.tasks.resolve(), options.output.resolve())  # Both hold the references.
    project = JobProject(file, config, fitness, Splits([], [], []), apart=apart)
    inputs = [agent_input(question.row, question.variant) for question in questions]
    tasks = [Task(f"{q.name} {digest(i)}", i) for q, i in zip(questions, inputs, strict=True)]
    with within_budget():
        (by_task,) = run_to_end(run_versions(project, folder, [repo], {"test": tasks}))
    rollouts = (by_task[task.id] for task in tasks)
    return [Answer("", r.feedback) if r.crashed else Answer(r.answers[0]) for r in rollouts]


def _prediction(question: Question, answer: Answer) -> dict[str, Any]:
    """A failure stays valid. The official scorer would leave it out, and so reward it."""
    row, variant = question.row, question.row.variants[question.variant]
    reply = answer.reply if has_reasoning_tag(row.input_text) else without_reasoning(answer.reply)
    status, text = parse_answer(reply, row.output_format)
    return {
        "prompt_variant_index": question.variant,
        "prompt_style_id": variant.style_id,
        "predicted_status": NO_STATUS if answer.failure else status,
        "predicted_clean_text": text,
        "raw_response": answer.reply,
        "prediction_error": None,
        "valid_prediction": True,
        **({"failure": answer.failure} if answer.failure else {}),
    }
