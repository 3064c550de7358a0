"""Autodata: training examples that a strong model solves and a weak one does not."""

from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from metaopt.autodata.rewards import rubric_reward

__all__ = ["generate", "rubric_reward"]


def generate(
    config: str | Path,
    corpus: str | Path,
    output: str | Path = "data.jsonl",
    *,
    column: str | None = None,
    candidate: str | None = None,
    run: str | None = None,
    cot: bool = False,
    limit: int | None = None,
    dollars: float | None = None,
    batch: int | None = None,
    lessons: str | Path | None = None,
    force: bool = False,
) -> dict[str, Any]:
    """Turn documents into training examples, as `metaopt data generate` does."""
    from metaopt.api.runs import config_file
    from metaopt.autodata.generation import generate_data
    from metaopt.autodata.job import DataRequest

    request = DataRequest(
        Path(corpus),
        Path(output),
        column=column,
        candidate=candidate,
        run=run,
        cot=cot,
        limit=limit,
        dollars=dollars,
        batch=batch,
        lessons=Path(lessons) if lessons else None,
        force=force,
    )
    return generate_data(config_file(config), request)


def __getattr__(name: str) -> Any:
    """Import the reward when it is used, so that `metaopt data --help` starts at once."""
    if name == "rubric_reward":
        from metaopt.autodata.rewards import rubric_reward

        return rubric_reward
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
