"""The command line. Commands are imported on use, so that `--help` is instant."""

from __future__ import annotations

import atexit
import logging
import sys
from gc import freeze, set_threshold
from importlib import import_module
from typing import Any

import click

from metaopt.errors import MetaoptError, UsageError
from metaopt.registry import FEATURES
from metaopt.text import printable

COMMANDS = {
    "init": "Write a project, from a template or around an existing repo.",
    "check": "Validate everything, try a few rollouts, forecast cost and time.",
    "run": "Optimize, or continue the unfinished run.",
    "status": "Where a run stands.",
    "report": "Summarize a run.",
    "review": "Review a run in the browser.",
    "log": "The lineage of candidates.",
    "show": "One candidate or attempt.",
    "diff": "What a candidate changed.",
    "runs": "List and compare runs.",
    "eval": "Score a candidate on a split or another task file.",
    "prune": "Remove edits whose absence costs nothing.",
    "export": "Write out the best candidate, or another.",
    "gc": "Free the disk that old traces take.",
    **{feature.command: feature.summary for feature in FEATURES.values()},
}
# A command is defined under its own name, and unless listed here, in the module of that name.
MODULES = {
    **dict.fromkeys(("status", "report", "log", "show", "diff", "runs"), "metaopt.cli.reading"),
    **dict.fromkeys(("eval", "prune", "export"), "metaopt.cli.candidates"),
    **{feature.command: f"metaopt.{name}.cli" for name, feature in FEATURES.items()},
}


class LazyGroup(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(COMMANDS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in COMMANDS:
            return None
        module = MODULES.get(cmd_name, f"metaopt.cli.{cmd_name}")
        command: click.Command = getattr(import_module(module), cmd_name)
        return command

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        with formatter.section("Commands"):
            formatter.write_dl(list(COMMANDS.items()))

    def invoke(self, ctx: click.Context) -> Any:
        try:
            return super().invoke(ctx)
        except UsageError as error:
            raise click.UsageError(str(error)) from None
        except MetaoptError as error:
            raise click.ClickException(printable(str(error))) from None
        except KeyboardInterrupt as stop:
            click.echo(
                "Stopped. Everything so far is saved; the same command carries on.", err=True
            )
            ctx.exit(128 + getattr(stop, "signal", 2))


class Notices(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        label = "Warning: " if record.levelno >= logging.WARNING else ""
        # Looked up each time, since a live display swaps the stream to print above itself.
        print(label + printable(record.getMessage()), file=sys.stderr, flush=True)


@click.group(cls=LazyGroup, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(package_name="metaopt")
def main() -> None:
    """Improve an agent's repo overnight, with evidence that the gain is real."""
    log = logging.getLogger("metaopt")
    log.handlers, log.propagate = [Notices()], False
    log.setLevel(logging.INFO)
    # Modules and tasks are many objects and no garbage, so the search for cycles is mostly wasted.
    set_threshold(20_000)
    atexit.register(freeze)
