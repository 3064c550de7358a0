"""Counts the openings of a test split by its tasks, over all of a project's runs."""

from __future__ import annotations

import logging
from collections import Counter
from contextlib import closing
from itertools import takewhile

from metaopt.errors import InputError
from metaopt.store import RunFolder, Store, list_runs
from metaopt.tasks.splits import gist

log = logging.getLogger("metaopt")


def open_test(folder: RunFolder, store: Store, tree: str, again: bool = False) -> int:
    """Counts a look at the test split and returns its number. A resumed look counts once."""
    state = store.state
    if again or tree not in state.tested[-1:]:
        elsewhere = looks_elsewhere(folder, store)
        with store.atomic():
            state.tested = [*state.tested, tree]
            state.looks_elsewhere = max(state.looks_elsewhere, elsewhere)
    return state.looks


def looks_elsewhere(folder: RunFolder, store: Store) -> int:
    """The most looks at any of this run's test tasks that its own list of looks lacks."""
    wanted, looks = _test_inputs(store), Counter[str]()
    tested: dict[str, list[str]] = {}
    copied = 0
    for run in list_runs(folder.root):
        if run.name == folder.name:
            copied = _copied_looks(store, tested)
            tested[run.name] = list(store.state.tested)
            continue
        try:
            with closing(Store(run.database, read_only=True)) as other:
                tested[run.name] = list(other.state.tested)
                if own := len(other.state.tested) - _copied_looks(other, tested):
                    looks.update(dict.fromkeys(wanted & _test_inputs(other), own))
        except InputError as error:
            log.warning(
                "The looks of run %s at its test split are not counted: %s", run.name, error
            )
    return max(max(looks.values(), default=0) - copied, 0)


def _test_inputs(store: Store) -> set[str]:
    return {gist(given) for split, given in store.task_inputs() if split == "test"}


def _copied_looks(store: Store, tested: dict[str, list[str]]) -> int:
    """A run that began from another's best starts with a copy of that run's looks."""
    inherited = store.state.inherited
    pairs = zip(
        store.state.tested, tested.get(inherited.run, ()) if inherited else (), strict=False
    )
    return len(list(takewhile(lambda pair: pair[0] == pair[1], pairs)))
