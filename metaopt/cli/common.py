"""Options and output that the commands share."""

from __future__ import annotations

import json
from collections.abc import Callable
from pathlib import Path
from typing import TypeVar

import click

from metaopt.text import printable

F = TypeVar("F", bound=Callable[..., None])

config_option = click.option(
    "--config",
    "-c",
    "file",
    type=click.Path(path_type=Path),
    default="metaopt.toml",
    callback=lambda _, __, path: path / "metaopt.toml" if path.is_dir() else path,
    help="The project's config, or its folder.  [default: ./metaopt.toml]",
)
json_option = click.option("--json", "as_json", is_flag=True, help="Print JSON.")
run_option = click.option("--run", "run_name", metavar="RUN", help="A run other than the latest.")


def run_options(command: F) -> F:
    """The options of every command that works on one run."""
    return config_option(run_option(json_option(command)))


def show(text: str) -> None:
    click.echo(printable(text))


def show_json(value: object) -> None:
    click.echo(json.dumps(value, indent=2))
