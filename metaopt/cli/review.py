from __future__ import annotations

import logging
import sys
import threading
import webbrowser
from contextlib import suppress
from pathlib import Path

import click

from metaopt.cli.common import run_options, show, show_json
from metaopt.report.page.server import ReviewServer
from metaopt.report.views import write_views
from metaopt.store import find_run

log = logging.getLogger("metaopt")


@click.command()
@click.option("--port", type=click.IntRange(0, 65535), default=0, help="[default: any free one]")
@click.option("--no-open", is_flag=True, help="Print the address, and start no browser.")
@click.option("--no-serve", is_flag=True, help="Only write report.html and the other views.")
@run_options
def review(
    port: int, no_open: bool, no_serve: bool, file: Path, run_name: str | None, as_json: bool
) -> None:
    """Review a run in the browser, live or finished."""
    folder = find_run(file.absolute().parent, run_name)
    page = str(write_views(folder))
    if no_serve:
        return show_json({"file": page}) if as_json else show(page)
    config = None if file == Path("metaopt.toml") else file.absolute()
    with ReviewServer(folder, port, config) as server, suppress(KeyboardInterrupt):
        show_json({"url": server.url, "file": page}) if as_json else show(server.url)
        log.info("Serving run %s until Ctrl-C. A copy to keep or mail: %s", folder.name, page)
        if sys.stdout.isatty() and not no_open:
            # A text browser would block until it quits, with nobody to serve it.
            threading.Thread(target=webbrowser.open, args=[server.url], daemon=True).start()
        server.serve_forever()
    return None
