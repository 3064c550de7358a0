"""An agent that passes the skills that its prompt names, and editors for it."""

import inspect

from metaopt.git import CandidateRepo
from metaopt.store import Store

SKILLS = ("add", "sort", "spell", "rhyme")
BASELINE = {"prompt": "You are careful. Know add.\n"}


def tasks(split, each):
    return [
        {"id": f"{split}-{skill}-{n}", "input": f"{skill} {split}{n}"}
        for skill in SKILLS
        for n in range(each)
    ]


def knows(files, text):
    return f"Know {text.split()[0]}." in "".join(files.values())


def skill_of(brief):
    return brief.failures[0].task.input.split()[0]


def append(files, sentence):
    """To the one line that every other edit appends to."""
    return {**files, "prompt": f"{files['prompt'].rstrip()} {sentence}\n"}


def teach(files, brief):
    return append(files, f"Know {skill_of(brief)}.")


def inline(function):
    """As a coroutine, it runs on no thread, so that many workers still take turns in one order."""

    async def call(*args):
        result = function(*args)
        return await result if inspect.isawaitable(result) else result

    return call


def teach_all(files, brief):
    """One commit for each skill that fails."""
    for skill in sorted({trace.task.input.split()[0] for trace in brief.failures}):
        yield (files := append(files, f"Know {skill}."))


def attempts(result, **filters):
    return Store(result.path / "run.db").attempts(**filters)


def commits(result):
    return [
        text
        for _, text in CandidateRepo(result.path / "git").lineage(result.report["best"]["id"])[1:]
    ]
