"""Autodata: training examples that a strong model solves and a weak one does not."""

from __future__ import annotations

from pathlib import Path
from typing import Any


def generate(
    config: str | Path, corpus: str | Path, output: str | Path = "data.jsonl", **options: Any
) -> dict[str, Any]:
    """Turn documents into training examples, with the options of `metaopt data generate`."""
    from metaopt.api.runs import config_file
    from metaopt.autodata.generation import generate_data

    return generate_data(config_file(config), {"corpus": corpus, "output": output, **options})
