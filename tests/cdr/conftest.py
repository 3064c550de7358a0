import json
import random

import pytest

from metaopt.cdr import OPERATORS
from metaopt.cdr.builder import Plan, build_tasks, read_documents

NAMES = ["ana", "bo", "cy", "dara", "eli", "fay", "gus", "hana"]
THINGS = ["invoice", "router", "badge", "printer", "ticket", "parcel"]


def short_document(rng):
    name, thing = rng.choice(NAMES), rng.choice(THINGS)
    sentences = [
        f"Write to {name}{rng.randint(1, 99)}@example.org about the {thing}.",
        f"Call 415-555-0{rng.randint(100, 199)} after six.",
        f"See https://example.com/{thing}/{rng.randint(1, 999)} today.",
        f'<a href="/{name}">The {thing}</a> is ready.',
        f"● {name.title()} has the {thing}.",
    ]
    return rng.choice([" ", "\n"]).join(rng.sample(sentences, rng.randint(2, 3)))


@pytest.fixture(scope="session")
def documents(tmp_path_factory):
    path, rng = tmp_path_factory.mktemp("cdr") / "documents.jsonl", random.Random(0)
    path.write_text("".join(json.dumps({"text": short_document(rng)}) + "\n" for _ in range(200)))
    return path


@pytest.fixture(scope="session")
def built(documents):
    return build_tasks(read_documents(documents), Plan(tasks=400))


@pytest.fixture
def own_operators():
    built_in = dict(OPERATORS)
    yield
    OPERATORS.clear()
    OPERATORS.update(built_in)
