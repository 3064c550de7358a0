"""Tells an outside editor that fails now and then from one that cannot work at all."""

from __future__ import annotations

from dataclasses import dataclass

from metaopt.editing.brief import NoEdit
from metaopt.errors import MetaoptError
from metaopt.records import ReasonCode

FAILURES_IN_A_ROW = 5


@dataclass
class FailureCount:
    in_a_row: int = 0

    def error(self, cause: str) -> Exception:
        """One failure costs a round, and too many stop the run."""
        self.in_a_row += 1
        if self.in_a_row >= FAILURES_IN_A_ROW:
            return MetaoptError(f"The editor failed {self.in_a_row} times in a row: {cause}")
        return NoEdit(f"The editor failed: {cause}", ReasonCode.EDITOR_FAILED)
