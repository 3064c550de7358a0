"""The training file: one JSON line an example, with the columns that TRL's trainers read."""

from __future__ import annotations

import json
from collections.abc import Iterable, Mapping
from statistics import fmean
from typing import Any, TextIO

from metaopt.autodata.diversity import Diversity
from metaopt.autodata.example import Example, Reason, example_in
from metaopt.autodata.settings import Mode
from metaopt.autodata.solvers import solver_messages
from metaopt.autodata.tally import Tally, outcome_of
from metaopt.records import Rollout


def write_dataset(
    rollouts: Iterable[tuple[str, Rollout]], file: TextIO, mode: Mode, all_scored: bool
) -> dict[str, Any]:
    """Write the examples of each document's name and rollout, and return the set's figures.

    With `all_scored`, it holds every example that passed the quality filter, accepted or not.
    """
    tally, diversity, written = Tally(all_scored), Diversity(), 0
    for source, rollout in rollouts:
        details = outcome_of(rollout)
        if details.get("strong") and (rollout.passed or all_scored):
            example = example_in(rollout.answers[0], mode)
            if diversity.admit(example):
                file.write(json.dumps(_row(source, example, details)) + "\n")
                written += 1
            else:
                details = {"reason": Reason.DUPLICATE, "rounds": details["rounds"]}
        tally.add(details)
    return {
        "documents": tally.documents,
        "accepted": tally.accepted,
        "written": written,
        **dict.fromkeys(tally.sums),
        **tally.means(),
        "rejections": dict(tally.rejections.most_common()),
        "rejected_rounds": dict(tally.rejected_rounds.most_common()),
        **diversity.figures(),
    }


def _row(source: str, example: Example, details: Mapping[str, Any]) -> dict[str, Any]:
    """An example's row. Each column has one type in every row, as Arrow needs."""
    return {
        "source": source,
        "prompt": solver_messages(example),
        "context": example.context,
        "question": example.question,
        "reference": example.reference,
        "rubric": [item._asdict() for item in example.rubric],
        "weak": fmean(details["weak"]),
        "strong": fmean(details["strong"]),
        "rounds": len(details["rounds"]) or 1,
    }
