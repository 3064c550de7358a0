import json

import pytest
from search.skills import BASELINE, inline, knows, tasks, teach

import metaopt


@pytest.fixture
def optimize(tmp_path):
    def run(editor=teach, agent=knows, **options):
        defaults = {
            "files": BASELINE,
            "fitness": inline(lambda task, answer: json.loads(answer)),
            "train": tasks("train", 6),
            "val": tasks("val", 3),
            "repeatable": True,
            "budget": {"edits": 30},
            "search": {"workers": 1},
        }
        return metaopt.optimize(
            agent=inline(agent), editor=inline(editor), directory=tmp_path, **defaults | options
        )

    return run
