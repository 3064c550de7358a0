"""A scripted OpenAI-compatible provider, served over real HTTP on loopback."""

import json
import threading
from contextlib import suppress
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from itertools import count
from time import sleep

CALL_IDS = count()


@dataclass
class Raw:
    """A reply exactly as given. With no status, the connection is dropped."""

    status: int | None
    body: object = ""
    headers: dict = field(default_factory=dict)
    seconds_per_byte: float = 0


def completion(message, finish_reason="stop", tokens=(100, 10)):
    if isinstance(message, str):
        message = {"content": message}
    choice = {
        "index": 0,
        "message": {"role": "assistant", **message},
        "finish_reason": finish_reason,
    }
    usage = {
        "prompt_tokens": tokens[0],
        "completion_tokens": tokens[1],
        "total_tokens": sum(tokens),
    }
    head = {"id": "c", "object": "chat.completion", "created": 0, "model": "scripted"}
    return {**head, "choices": [choice], "usage": usage}


def call(name, **arguments):
    function = {"name": name, "arguments": json.dumps(arguments)}
    return {"id": f"call{next(CALL_IDS)}", "type": "function", "function": function}


def calls(*tool_calls):
    return completion({"content": None, "tool_calls": list(tool_calls)}, "tool_calls")


def error(status, message="", **fields):
    return Raw(status, {"error": {"message": message, **fields}})


def text_of(request):
    return "\n".join(str(message.get("content") or "") for message in request.get("messages", []))


class Provider(ThreadingHTTPServer):
    """`script(request)` returns the reply's text, a whole body, or a Raw.

    The request also holds its `path` and its `key`.
    """

    request_queue_size = 256

    def __init__(self, script=lambda request: "ok"):
        super().__init__(("127.0.0.1", 0), Handler)
        self.script = script
        self.requests = []
        self.url = f"http://127.0.0.1:{self.server_port}/v1"

    def __enter__(self):
        threading.Thread(target=self.serve_forever, args=[0.01], daemon=True).start()
        return self

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def handle(self):
        with suppress(ConnectionError, json.JSONDecodeError):  # the caller was killed
            super().handle()

    def do_POST(self):
        request = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        request |= {"path": self.path, "key": self.headers.get("Authorization")}
        self.server.requests.append(request)
        reply = self.server.script(request)
        if not isinstance(reply, Raw):
            reply = Raw(200, completion(reply) if isinstance(reply, str) else reply)
        if reply.status is None:
            self.close_connection = True
            return
        body = (reply.body if isinstance(reply.body, str) else json.dumps(reply.body)).encode()
        self.send_response(reply.status)
        for name, value in {"Content-Length": len(body), **reply.headers}.items():
            self.send_header(name, value)
        self.end_headers()
        step = 1 if reply.seconds_per_byte else len(body) or 1
        for start in range(0, len(body), step):
            self.wfile.write(body[start : start + step])
            sleep(reply.seconds_per_byte)

    def log_message(self, *_):
        pass
