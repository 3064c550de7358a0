from __future__ import annotations

import shlex
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import click

from metaopt.api import projects
from metaopt.cli.common import json_option, show, show_json


@click.command()
@click.argument("folder", metavar="[DIR]", type=click.Path(path_type=Path), default=".")
@click.option("--template", metavar="NAME", help="refiner, assistant, data_scientist or terminal.")
@click.option("--repo", type=click.Path(path_type=Path), help="The agent, if it is not in DIR.")
@json_option
def init(folder: Path, template: str | None, repo: Path | None, as_json: bool) -> None:
    """Write a project in DIR, from a template or around an existing repo.

    With no option, code in DIR is taken as the agent. A folder with no code gets the refiner
    template, which needs no key. No file is overwritten.
    """
    draft = projects.init(folder, template=template, repo=repo)
    show_json(draft) if as_json else show("\n".join(_lines(folder, draft)))


def _lines(folder: Path, draft: dict[str, Any]) -> Iterator[str]:
    tops = sorted({"".join(name.partition("/")[:2]) for name in draft["files"]})
    yield f"Wrote     {', '.join(tops)} in {folder.absolute()}"
    yield from (f"{subject:<10}{guess}" for subject, guess in draft["found"].items())
    yield from (f"To do     {step}".replace("\n", "\n" + " " * 10) for step in draft["to_do"])
    enter = "" if folder.resolve() == Path.cwd().resolve() else f"cd {shlex.quote(str(folder))} && "
    yield f"Next      {enter}{draft['next_command']}"
