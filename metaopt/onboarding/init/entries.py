"""The ways in which a repo's agent might be started, likeliest first."""

from __future__ import annotations

import re
from collections.abc import Collection
from pathlib import PurePosixPath

from metaopt.onboarding.init.other_starts import other_starts
from metaopt.onboarding.init.python_starts import module_of, python_starts
from metaopt.onboarding.init.start import UNLIKELY_FILE, Start
from metaopt.onboarding.init.survey import PYTHON, Survey

LIKELY_FILE = re.compile("agent|main|app|bot|assistant|index|cli|run|chain|pipeline")
MOST_PARSED = 60  # files


def find_starts(survey: Survey, columns: Collection[str]) -> list[Start]:
    """Ranks the ways to start the agent. A function may take the tasks' `columns` as parameters."""
    reaching = _reaching_a_model(survey)
    file_scores = {
        path: (5 if path in reaching else 0)
        + (2 if LIKELY_FILE.search(PurePosixPath(path).stem) else 0)
        - (4 if UNLIKELY_FILE.search(path) else 0)
        - path.removeprefix("src/").count("/") // 2
        for path in survey.sources
    }
    likeliest = sorted(file_scores, key=lambda path: -file_scores[path])[:MOST_PARSED]
    in_python = [path for path in likeliest if path.endswith(PYTHON)]
    starts = [*python_starts(survey, in_python, columns), *other_starts(survey)]
    ranked = [start._replace(score=start.score + file_scores[start.path]) for start in starts]
    return sorted(ranked, key=lambda start: -start.score)


def _reaching_a_model(survey: Survey) -> set[str]:
    """The callers of a model, and the files that import them, a few steps deep."""
    imported = {path: set(re.findall(r"\w+", lines)) for path, lines in survey.imports.items()}
    reaching = set(survey.callers)
    for _ in range(3):
        names = {module_of(path).rpartition(".")[2] for path in reaching}
        reaching |= {path for path, words in imported.items() if words & names}
    return reaching
