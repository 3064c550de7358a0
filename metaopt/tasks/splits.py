"""Dividing tasks into train, val and test, so that nothing leaks from one into another."""

from __future__ import annotations

import logging
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from itertools import pairwise
from pathlib import Path

from metaopt.config import TasksConfig
from metaopt.digests import text_digest
from metaopt.errors import InputError
from metaopt.formatting import count
from metaopt.records import SPLITS, Split, Splits, Task, as_text
from metaopt.tasks.columns import read_tasks
from metaopt.tasks.spellings import same_questions

log = logging.getLogger(__name__)


def load_splits(
    config: TasksConfig, read: Callable[[Path, TasksConfig], list[Task]] = read_tasks
) -> Splits:
    files: dict[Split, Path] = {name: path for name in SPLITS if (path := getattr(config, name))}
    if config.file and not files:
        return split_tasks(read(config.file, config), config)
    if config.file or "train" not in files:
        raise InputError("[tasks]: give either `file`, or `train` with any of `val` and `test`.")
    tasks = []
    for split, path in files.items():
        for task in read(path, config):
            if task.split not in (None, split):
                raise InputError(
                    f"{place(task)}: marked {task.split}, but {path} is the {split} file. "
                    "Move the row, or clear its split."
                )
            tasks.append(replace(task, split=split))
    return split_tasks(tasks, config)


def split_tasks(tasks: Iterable[Task], config: TasksConfig, need_test: bool = True) -> Splits:
    """Each task's split depends on its own family alone, unless a split would be left empty.

    A family is the tasks linked by a group or by the same input. Its members come back with one
    `group`, by which the statistics know that they are not independent.
    """
    if config.val_share + config.test_share >= 1:
        raise InputError("[tasks]: val_share and test_share leave nothing for train. Lower them.")
    families = _families(list(tasks))
    stated = {key: _stated_split(family, config) for key, family in families.items()}
    needed = [split for split in SPLITS if need_test or split != "test"]
    chosen: dict[Split, list[Task]] = {split: [] for split in SPLITS}
    for key, split in _homes(stated, needed, config).items():
        family = families[key]
        if stated[key] not in (None, split):
            family = [replace(task, split=split) for task in family]
        chosen[split] += _as_one_group(family) if len(family) > 1 else family
    _check_filled({split: chosen[split] for split in needed}, config)
    return _with_unique_ids(chosen)


def _homes(
    stated: Mapping[str, Split | None], needed: Sequence[Split], config: TasksConfig
) -> dict[str, Split]:
    """Each family's split. Neither way of filling an empty one depends on the order of rows."""
    homes = {key: split or _hashed_split(key, config) for key, split in stated.items()}
    taken = set(homes.values())
    empty = [split for split in needed if split not in taken]
    movable = [key for key, split in stated.items() if not split]
    train = [key for key, split in stated.items() if split == "train"]
    if empty and not movable and len(train) > len(empty):
        log.info("Drawing %s from train, by a stable hash.", " and ".join(empty))
        homes |= {key: split for key in train if (split := _hashed_split(key, config)) in empty}
        movable = train
    for split in needed if empty else ():
        sizes = Counter(homes.values())
        if not sizes[split] and (spare := [key for key in movable if sizes[homes[key]] > 1]):
            homes[max(spare, key=lambda key: (sizes[homes[key]], _point(key)))] = split
            log.info("So few tasks leave %s empty, so it borrows one. Add tasks.", split)
    return homes


def join_spellings(splits: Splits, earlier: Callable[[], Mapping[str, Split]]) -> Splits:
    """Make one family of those that ask one question in different spellings.

    It goes where one of its tasks is already: where the user or an `earlier` run put it, if they
    did. Between those, train comes before val, and val before test, which must stay unseen.
    `earlier` gives that run's split for the `gist` of each input.
    """
    tasks = [task for part in splits for task in part]
    homes = [split for split, part in zip(SPLITS, splits, strict=True) for _ in part]
    own = [f"id {task.id}" if task.group is None else f"group {task.group}" for task in tasks]
    links = [(own[a], own[b]) for a, b in same_questions(tasks) if own[a] != own[b]]
    if not links:
        return splits
    roots = least_linked([*((key,) for key in own), *links])[: len(tasks)]
    joined = {root for root, key in zip(roots, own, strict=True) if root != key}
    before = earlier()
    families: dict[str, list[int]] = defaultdict(list)
    for position, root in enumerate(roots):
        if root in joined:
            families[root].append(position)

    def precedence(position: int) -> tuple[int, int, float]:
        task, home = tasks[position], homes[position]
        if task.split or before.get(gist(task.question)) == home:
            return (0 if task.split else 1), SPLITS.index(home), 0
        return 2, 0, _point(f"spelling {gist(task.question)}")

    sizes, overruled = Counter(homes), []
    for _, members in sorted(families.items()):
        home = homes[min(members, key=precedence)]
        held = Counter(homes[position] for position in members)
        # A split that the family alone fills would be left empty, so the family goes there.
        if filled := [split for split in held if held[split] == sizes[split]]:
            home = filled[0]
        sizes.subtract(held)
        sizes[home] += len(members)
        grouped = _as_one_group([tasks[position] for position in members])
        for position, task in zip(members, grouped, strict=True):
            overruled += [task] if task.split not in (None, home) else []
            tasks[position], homes[position] = replace(task, split=task.split and home), home
    if empty := [split for split, size in sizes.items() if not size]:
        raise InputError(
            f"The {empty[0]} split is empty, since spellings of one question count as one task."
            " Add tasks that ask something else."
        )
    if overruled:
        log.warning(
            "Moved %s to the split of a task that asks the same in another spelling, since that"
            " would inflate the gain. The first is %s.",
            *(count(len(overruled), "task"), place(overruled[0])),
        )
    placed = sorted(zip(tasks, homes, strict=True), key=lambda pair: _by_id(pair[0]))
    return Splits(*([task for task, home in placed if home == split] for split in SPLITS))


def place(task: Task) -> str:
    where = f"{task.where}, " if task.where else ""
    return f"task {task.id} ({where}{as_text(task.input)[:50]!r})"


def gist(value: object) -> str:
    """The value without its case, its spacing and the order of its keys."""
    if isinstance(value, dict):
        return "\0".join(sorted(f"{gist(key)}\0{gist(item)}" for key, item in value.items()))
    if isinstance(value, list):
        return f"[{','.join(map(gist, value))}]"
    return " ".join(unicodedata.normalize("NFC", as_text(value)).casefold().split())


def least_linked(things: Sequence[Sequence[str]]) -> list[str]:
    """Things that share a key are linked. For each, the least key among all that it reaches."""
    parents: dict[str, str] = {}

    def root(key: str) -> str:
        while (parent := parents.get(key)) is not None:
            parents[key] = grandparent = parents.get(parent, parent)
            key = grandparent
        return key

    for first, *others in things:
        for key in others:
            least, other = sorted((root(first), root(key)))
            if least != other:
                parents[other] = least
    return [root(keys[0]) for keys in things]


def _families(tasks: Sequence[Task]) -> dict[str, list[Task]]:
    """Group linked tasks under the least of their keys, which is a group's if they have one."""

    def keys(task: Task) -> tuple[str, ...]:
        same_input = f"input {gist(task.question)}"
        return (same_input,) if task.group is None else (same_input, f"group {gist(task.group)}")

    families = defaultdict(list)
    for key, task in zip(least_linked(list(map(keys, tasks))), tasks, strict=True):
        families[key].append(task)
    return families


def _stated_split(family: Sequence[Task], config: TasksConfig) -> Split | None:
    stated = [task for task in family if task.split]
    for task in stated:
        if task.split != stated[0].split:
            raise _leak(stated[0], task, config)
    return stated[0].split if stated else None


def _leak(one: Task, other: Task, config: TasksConfig) -> InputError:
    def home(task: Task) -> str:
        path = config.file or getattr(config, str(task.split))
        return f"{task.split} ({path})" if path else str(task.split)

    if gist(one.question) == gist(other.question):
        link = "have the same input, up to case and spacing"
    elif one.group is not None and gist(one.group) == gist(other.group):
        link = f"are both in the group {one.group!r:.60}"
    else:
        link = "are linked through a group that holds a copy of one's input"
    return InputError(
        f"{place(one)} is in {home(one)} and {place(other)} is in {home(other)}, but they {link}. "
        "That would inflate the gain. Put them in one split, or remove one."
    )


def _point(key: str) -> float:
    return int(text_digest(key, 8), 16) / 2**64


def _hashed_split(key: str, config: TasksConfig) -> Split:
    point = _point(key)
    if point < config.test_share:  # first, so that a new val_share leaves the test split sealed
        return "test"
    return "val" if point < config.test_share + config.val_share else "train"


def _as_one_group(family: Sequence[Task]) -> list[Task]:
    groups = [task.group for task in family if task.group is not None]
    group = min(groups) if groups else f"same input as {min(task.id for task in family)}"
    return [task if task.group == group else replace(task, group=group) for task in family]


def _check_filled(chosen: dict[Split, list[Task]], config: TasksConfig) -> None:
    empty = [split for split, tasks in chosen.items() if not tasks]
    if not empty:
        return
    sizes = ", ".join(f"{len(tasks):,} {split}" for split, tasks in chosen.items())
    if all(task.split for tasks in chosen.values() for task in tasks):
        fix = f"Give some tasks the split {empty[0]}."
    else:
        fix = "Add tasks: a group, or copies of one input, count as one."
    source = ", ".join(map(str, config.paths)) or "tasks"
    raise InputError(f"{source}: the {empty[0]} split is empty ({sizes}). {fix}")


def _by_id(task: Task) -> tuple[int, str]:
    return len(task.id), task.id


def _with_unique_ids(chosen: dict[Split, list[Task]]) -> Splits:
    """Sort by id. Where splits reuse ids, as in files that each count from 1, all get a prefix."""
    for tasks in chosen.values():
        tasks.sort(key=_by_id)
        for one, other in pairwise(tasks):
            if one.id == other.id:
                raise InputError(f"{place(one)} and {place(other)} have one id. Change either.")
    ids = [task.id for tasks in chosen.values() for task in tasks]
    if len(set(ids)) == len(ids):
        return Splits(*chosen.values())
    return Splits(*([replace(t, id=f"{s}-{t.id}") for t in tasks] for s, tasks in chosen.items()))
