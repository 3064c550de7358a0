"""The command line. Commands are imported on use, so that `--help` is instant."""

from __future__ import annotations

from importlib import import_module
from typing import Any

import click

from metaopt.errors import MetaoptError

# name: (module, summary). The module holds a click command of the same name.
COMMANDS = {
    "init": ("init", "Write a project, from a template or around an existing repo."),
    "check": ("check", "Validate everything, try a few rollouts, forecast cost and time."),
    "run": ("run", "Optimize, or continue the unfinished run."),
    "report": ("report", "Summarize a run."),
    "export": ("export", "Write out the best candidate, or another."),
    "cdr": ("cdr", "Score and build CDR-Bench tasks."),
}


class LazyGroup(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(COMMANDS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in COMMANDS:
            return None
        command: click.Command = getattr(
            import_module(f"metaopt.cli.{COMMANDS[cmd_name][0]}"), cmd_name
        )
        return command

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        with formatter.section("Commands"):
            formatter.write_dl([(name, summary) for name, (_, summary) in COMMANDS.items()])

    def invoke(self, ctx: click.Context) -> Any:
        try:
            return super().invoke(ctx)
        except MetaoptError as error:
            raise click.ClickException(str(error)) from None


@click.group(cls=LazyGroup, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(package_name="metaopt")
def main() -> None:
    """Improve an agent's repo overnight, with evidence that the gain is real."""
