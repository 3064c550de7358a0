"""The flags that move a project to another model."""

from __future__ import annotations

import click

from metaopt.cli.common import F


def model_options(command: F) -> F:
    for flag, metavar, text in (
        ("--api-key-env", "NAME", "With --model: the variable that holds its key."),
        ("--base-url", "URL", "With --model: its address, if not its vendor's."),
        ("--model", "NAME", "Use this model for the agent, the analyzer and the editor."),
    ):
        command = click.option(flag, metavar=metavar, help=text)(command)
    return command


def model_table(flags: dict[str, str | None]) -> dict[str, str]:
    table = {"name" if flag == "model" else flag: value for flag, value in flags.items() if value}
    if table and "name" not in table:
        raise click.UsageError("--base-url and --api-key-env go with --model.")
    return table
