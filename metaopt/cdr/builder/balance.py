"""Chooses among Order-F groups, so that no fixed status is right much more often than not."""

from __future__ import annotations

from collections import defaultdict, deque
from collections.abc import Iterator
from itertools import islice
from operator import add

from metaopt.cdr.builder.tracks import Unit

_LOOK_AHEAD = 8  # groups that are run for each one that is chosen
_MOST_LOPSIDED = 0.1  # drops less keeps, as a share of the rows: from 45% to 55% are drops
_ALWAYS_GIVEN = 20  # groups, so that documents which allow no balance still give a track

Pattern = tuple[int, ...]  # by slot, 1 for a drop and -1 for a keep


def balanced(groups: Iterator[Unit]) -> Iterator[Unit]:
    """Each next group is one that evens out drops and keeps, in all and in each slot."""
    waiting: dict[Pattern, deque[Unit]] = defaultdict(deque)
    excess: Pattern = (0, 0, 0)
    given = 0

    def after(pattern: Pattern) -> Pattern:
        return tuple(map(add, excess, pattern))

    def is_allowed(pattern: Pattern) -> bool:
        rows = len(pattern) * (given + 1)
        return given < _ALWAYS_GIVEN or abs(sum(after(pattern))) <= max(
            _MOST_LOPSIDED * rows, abs(sum(excess)) - 1
        )

    while True:
        found = list(islice(groups, _LOOK_AHEAD))
        for group in found:
            waiting[tuple(1 if s.status == "DROP" else -1 for s in group.slots)].append(group)
        if allowed := [pattern for pattern in waiting if waiting[pattern] and is_allowed(pattern)]:
            best = min(allowed, key=lambda p: sum(after(p)) ** 2 + sum(n * n for n in after(p)))
            excess, given = after(best), given + 1
            yield waiting[best].popleft()
        elif not found:
            return
