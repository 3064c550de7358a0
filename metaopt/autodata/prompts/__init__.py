"""The prompts of the fitness. The agent has its own."""

from pathlib import Path

from metaopt.text import fill


def prompt(name: str, /, **values: object) -> str:
    return fill(Path(__file__).with_name(f"{name}.md"), **values)
