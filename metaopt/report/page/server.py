"""Serves the page on loopback, to whoever has its address and to no other site."""

from __future__ import annotations

import secrets
from contextlib import suppress
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from urllib.parse import parse_qsl, urlsplit

from metaopt.digests import digest
from metaopt.errors import InputError
from metaopt.git.command import GitError
from metaopt.records import task_of_scope
from metaopt.report import wording
from metaopt.report.model.cases import val_result
from metaopt.report.model.effects import Answers
from metaopt.report.model.record import Record, read_run
from metaopt.report.model.summary import run_status
from metaopt.report.page.render import TEMPLATES, Live, render_page, render_part
from metaopt.store import RunFolder

HEADERS = {
    "Content-Security-Policy": "default-src 'none'; style-src 'unsafe-inline'; script-src 'self';"
    " connect-src 'self'; img-src data:; base-uri 'none'; frame-ancestors 'none'",
    "Cross-Origin-Resource-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
    "Referrer-Policy": "no-referrer",
    "Cache-Control": "no-store",
}
LOOPBACK = ("127.0.0.1", "localhost")


class ReviewServer(ThreadingHTTPServer):
    def __init__(self, folder: RunFolder, port: int, config: Path | None = None) -> None:
        try:
            super().__init__((LOOPBACK[0], port), Handler)
        except OSError as error:
            raise InputError(f"Port {port}: {error.strerror}. Choose another --port.") from None
        self.folder = folder
        self.live = Live(config)
        # The page shows val tasks, which other users and a live run's candidates must not read.
        self.token = secrets.token_urlsafe(16)

    @property
    def url(self) -> str:
        return f"http://{LOOPBACK[0]}:{self.server_port}/{self.token}/"


class Handler(BaseHTTPRequestHandler):
    server: ReviewServer

    def do_GET(self) -> None:
        path, _, query = self.path.partition("?")
        token, slash, name = path.removeprefix("/").partition("/")
        known = secrets.compare_digest(token.encode(), self.server.token.encode())
        if not (known and slash and self._is_from_here()):
            self._send(HTTPStatus.FORBIDDEN, "Open the address that `metaopt review` printed.")
        elif name == "live.js":
            self._send(HTTPStatus.OK, (TEMPLATES / name).read_text(), "javascript")
        elif (view := self._view(name, dict(parse_qsl(query)))) is None:
            self._send(HTTPStatus.NOT_FOUND, "There is no such page.")
        else:
            self._send(HTTPStatus.OK, view, "html")

    def log_message(self, format: str, *args: object) -> None:
        """The page polls, which would flood the terminal."""

    def _is_from_here(self) -> bool:
        """Whether the request names this machine. Any port will do, so that `ssh -L` works."""
        host = self.headers.get("Host", "")
        if host.partition(":")[0] not in LOOPBACK:
            return False
        origin, site = self.headers.get("Origin"), self.headers.get("Sec-Fetch-Site")
        # A link from a notebook is a navigation, whose answer the linking site cannot read.
        navigates = self.headers.get("Sec-Fetch-Dest") == "document"
        own_origin = origin is None or urlsplit(origin).netloc == host
        return own_origin and (navigates or site in (None, "none", "same-origin"))

    def _view(self, name: str, query: dict[str, str]) -> str | None:
        # A lookup fails when the address names nothing in this run.
        with read_run(self.server.folder) as record, suppress(LookupError, ValueError, GitError):
            if name == "version":
                return _version(record)
            if not name:
                oldest = int(query.get("oldest", 0))
                live = self.server.live._replace(version=_version(record), oldest=oldest)
                return render_page(record, live)
            if arguments := _part(record, name, query):
                return render_part(record, self.server.live, name, *arguments)
        return None

    def _send(self, status: HTTPStatus, text: str, kind: str = "plain") -> None:
        body = text.encode()
        self.send_response(status)
        about = {"Content-Type": f"text/{kind}; charset=utf-8", "Content-Length": str(len(body))}
        for name, value in (HEADERS | about).items():
            self.send_header(name, value)
        with suppress(ConnectionError):  # the tab was closed
            self.end_headers()
            self.wfile.write(body)


def _part(record: Record, name: str, query: dict[str, str]) -> tuple[object, ...] | None:
    """The arguments of the macro that renders a part of the page. None is of a test task."""
    store = record.store
    match name:
        case "attempt_body":
            return (store.attempt(int(query["id"])),)
        case "unchanged":
            return query["blob"], int(query["start"]), int(query["end"])
        case "case" if "attempt" in query:
            attempt = store.attempt(int(query["attempt"]))
            found = Answers(record).case(attempt, query["split"], query["task"])
            return found and (found,)
        case "case":
            found = val_result(record, query["tree"], query["task"], query.get("trial", ""))
            return found and (found,)
        case "trace" if task := task_of_scope(query["scope"]):
            from metaopt.editing.calls import describe_calls

            if store.task(task).split != "test":
                return (list(describe_calls(store.calls.trace(query["scope"]))),)
    return None


def _version(record: Record) -> str:
    """It changes whenever the page would."""
    report = run_status(record)
    # The heartbeat is no news, but what is said of it may be.
    activity = wording.state(report), wording.kept_so_far(report["activity"])
    return digest([report | {"activity": activity}, list(record.derived)])
