"""The paper's table, summed one document at a time."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, field
from statistics import fmean, pstdev
from typing import Any

from metaopt.autodata.example import Reason
from metaopt.autodata.solvers import SolverResults
from metaopt.fitness.several import details_of_kind
from metaopt.records import Rollout

MOST_ROUNDS, MOST_REASONS = 1000, 30
_LABEL = re.compile(r"[a-z_]{1,30}")


def details_of(results: SolverResults, given: Mapping[str, Any] | None) -> dict[str, Any]:
    """The details of a grade. The rounds are the agent's own account, and never affect the pass."""
    return {
        "reason": results.rejection and results.rejection.reason,
        "weak": [attempt.score for attempt in results.weak],
        "strong": [attempt.score for attempt in results.strong],
        "rounds": [reason for _, reason in rounds_in(given)],
    }


def outcome_of(rollout: Rollout) -> Mapping[str, Any]:
    """A rollout's details, with a reason whenever it is no accepted example."""
    if not rollout.graded:
        return {"reason": Reason.UNGRADED}
    details = details_of_kind(rollout.details, "autodata")
    is_explained = rollout.passed or details["reason"]
    return details if is_explained else {**details, "reason": Reason.OTHER_FITNESS}


def rounds_in(given: Mapping[str, Any] | None) -> list[tuple[str, str | None]]:
    """Each round's question, and why it was rejected if it was."""

    def label(reason: object) -> str | None:
        if not reason:
            return None
        return reason if isinstance(reason, str) and _LABEL.fullmatch(reason) else "other"

    rounds = (given or {}).get("rounds")
    listed = rounds[:MOST_ROUNDS] if isinstance(rounds, list) else []
    return [(str(r.get("question", "")), label(r.get("reason"))) for r in listed if type(r) is dict]


@dataclass
class Tally:
    """Scores are of accepted examples or, with `all_scored`, of all that both solvers tried."""

    all_scored: bool = False
    documents: int = 0
    scored: int = 0
    sums: dict[str, float] = field(
        default_factory=lambda: dict.fromkeys(("weak", "strong", "gap", "weak_spread", "rounds"), 0)
    )
    rejections: Counter[str] = field(default_factory=Counter)
    rejected_rounds: Counter[str] = field(default_factory=Counter)

    def add(self, details: Mapping[str, Any]) -> None:
        self.documents += 1
        if reason := details.get("reason"):
            self.rejections[str(reason)] += 1
        rounds = details.get("rounds", [])
        for cause in filter(None, rounds):
            has_room = cause in self.rejected_rounds or len(self.rejected_rounds) < MOST_REASONS
            self.rejected_rounds[cause if has_room else "other"] += 1
        if details.get("strong") and (self.all_scored or not reason):
            weak, strong = fmean(details["weak"]), fmean(details["strong"])
            figures = (weak, strong, strong - weak, pstdev(details["weak"]), len(rounds) or 1)
            self.scored += 1
            for name, figure in zip(self.sums, figures, strict=True):
                self.sums[name] += figure

    @property
    def accepted(self) -> int:
        return self.documents - self.rejections.total()

    def means(self) -> dict[str, float]:
        return {name: total / self.scored for name, total in self.sums.items() if self.scored}

    def tables(self) -> dict[str, dict[str, float]]:
        tables = {
            "Accepted examples": self.means(),
            "Rejected documents": _shares(self.rejections, self.documents),
            "Rejected rounds": _shares(self.rejected_rounds, self.rejected_rounds.total()),
        }
        return {name: table for name, table in tables.items() if table}


def _shares(counts: Counter[str], whole: int) -> dict[str, float]:
    return {name: count / whole for name, count in counts.most_common()}
