"""The `numeric` kind."""

from __future__ import annotations

from decimal import Decimal
from fractions import Fraction
from typing import Any, Literal

from pydantic import NonNegativeFloat

from metaopt.fitness.matching import PASS, Matching, MatchOptions, fail
from metaopt.fitness.quoting import quote
from metaopt.fitness.reading.marks import Unsure
from metaopt.fitness.reading.numbers import Number
from metaopt.fitness.reading.results import expected_number, result_in
from metaopt.fitness.reading.units import units_clash
from metaopt.records import Grade, Task, as_text


class NumericOptions(MatchOptions, frozen=True):
    tolerance: NonNegativeFloat = 0.0
    relative_tolerance: NonNegativeFloat = 0.0
    decimal: Literal[".", ","] = "."


class Numeric(Matching):
    """The answer passes when its result is the expected number, and not an expression. A reply
    with working should end with its result, or mark it as in `Answer: 42`."""

    Options = NumericOptions

    def target(self, expected: Any, task: Task) -> Number:
        decimal = self.options.decimal if isinstance(expected, str) else "."
        if number := expected_number(as_text(expected), decimal):
            return number
        fix = 'Write it as 1234.5, or as 1234,5 with decimal = "," under [fitness].'
        raise ValueError(f"{quote(as_text(expected))} is not a number. {fix}")

    def compare(self, answer: str, target: Number) -> Grade:
        try:
            number = result_in(answer, self.options.decimal)
        except Unsure as doubt:
            return fail(f"Expected {target.text}, but the answer {doubt}: {quote(answer)}")
        if units_clash(number.unit, target.unit):
            return fail(f"Expected {target.text} {target.unit}, got {number.text} {number.unit}.")
        assert number.value is not None and target.value is not None
        error, size = abs(number.value - target.value), abs(target.value)
        absolute = Fraction(str(self.options.tolerance))
        relative = Fraction(str(self.options.relative_tolerance)) * size
        float_noise = min(size / 10**12, Fraction(1, 10**6))
        if error <= max(absolute, relative) + float_noise or number.unrounded == target.value:
            return PASS
        side = "high" if number.value > target.value else "low"
        by = Decimal(error.numerator) / error.denominator
        return fail(f"Expected {target.text}, got {number.text:.40}, which is {by:.6g} too {side}.")
