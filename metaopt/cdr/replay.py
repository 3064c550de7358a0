"""Runs a row's steps in other orders and selections, to compare with an answer."""

from __future__ import annotations

import math
from collections.abc import Sequence
from functools import cached_property

from metaopt.cdr.executor import Executor, Step
from metaopt.cdr.metrics import normalize
from metaopt.cdr.operators import OPERATORS, Filter
from metaopt.cdr.operators.patterns import TooCostly
from metaopt.cdr.rows import TaskRow
from metaopt.errors import InputError


class Replay:
    """Steps are named by their index in the row's recipe.

    Released rows give no thresholds, so a filter without them rules as the reference says.
    """

    def __init__(self, row: TaskRow) -> None:
        self._row = row
        self._operators = [OPERATORS[name] for name in row.operator_sequence]
        self._params = [
            operator.check(params or {})
            for operator, (_, params) in zip(self._operators, row.recipe, strict=True)
        ]
        self._executor = Executor()
        self.steps = range(len(self._operators))
        self.filters = [i for i in self.steps if isinstance(self._operators[i], Filter)]

    @classmethod
    def of(cls, row: TaskRow) -> Replay | None:
        """Replay a row, or return None unless metaopt's operators reproduce its reference."""
        if not row.operator_sequence or not OPERATORS.keys() >= set(row.operator_sequence):
            return None
        try:
            replay = cls(row)
        except InputError:  # parameters that these operators do not have
            return None
        reproduced = replay.outcome(replay.steps) == (row.status, normalize(row.reference_text))
        return replay if reproduced else None

    @cached_property
    def stop(self) -> int | None:
        """The filter that rejects the text in the reference."""
        if self._row.status != "DROP":
            return None
        wanted = normalize(self._row.reference_text)
        stops = [i for i in self.filters if self.normalized(self.steps[:i]) == wanted]
        rejecting = (i for i in stops if self._accepts(i, self._text(self.steps[:i])) is False)
        return next(rejecting, stops[0] if stops else None)

    @property
    def executed(self) -> range:
        return self.steps[: self.stop]

    @cached_property
    def effective_mappers(self) -> tuple[int, ...]:
        """The steps that change the text on the way to the reference."""
        return tuple(i for i in self.executed if self._text(range(i + 1)) != self._text(range(i)))

    def outcome(self, order: Sequence[int], ruling: bool = True) -> tuple[str, str]:
        """Status and normalised text. With `ruling`, filters decide as in the reference."""
        for position, index in enumerate(order):
            if index in self.filters:
                accepted = None if ruling else self._accepts(index, self._text(order[:position]))
                if index == self.stop if accepted is None else not accepted:
                    return "DROP", self.normalized(order[:position])
        return "KEEP", self.normalized(order)

    def overruled(self, index: int) -> tuple[str, str] | None:
        """The outcome if this filter alone decided the other way."""
        if index == self.stop:
            return self.outcome([step for step in self.steps if step != index], ruling=False)
        return ("DROP", self.normalized(range(index))) if index in self.executed else None

    def normalized(self, order: Sequence[int]) -> str:
        """The text after these steps, with filters ignored."""
        return normalize(self._text(order))

    def name(self, *indices: int, joiner: str = " and ") -> str:
        return joiner.join(f"step {i + 1} ({self._operators[i].name})" for i in indices)

    def measurement(self, index: int) -> str:
        operator, params = self._operators[index], self._params[index]
        assert isinstance(operator, Filter)
        statistic = self._executor.measure(operator, self._text(range(index)), params)
        if not params:
            return f"measures {statistic:.6g} there"
        low, high = operator.bounds(params)
        upwards = "or more" if high == math.inf else f"to {high:g}"
        return f"measures {statistic:.6g} there and keeps {low:g} {upwards}"

    def _accepts(self, index: int, text: str) -> bool | None:
        if not self._params[index]:
            return None
        return self._executor.run(text, [self._step(index)]).status == "KEEP"

    def _text(self, order: Sequence[int]) -> str:
        mappers = [self._step(index) for index in order if index not in self.filters]
        try:
            return self._executor.run(self._row.input_text, mappers).text
        except TooCostly:  # then it is not what the agent did either
            return self._row.input_text

    def _step(self, index: int) -> Step:
        return self._operators[index].name, self._params[index]
