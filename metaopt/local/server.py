"""Start and stop the process that serves a local model."""

import json
import secrets
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from importlib.util import find_spec
from pathlib import Path
from typing import NamedTuple

from metaopt.errors import InputError

EXTRA = ("gguf", "huggingface_hub", "safetensors", "xllamacpp")
SLOTS = 1


class LocalServer(NamedTuple):
    base_url: str
    api_key: str
    slots: int  # requests served at once; more wait in line
    context: int  # tokens for one request and its reply


@contextmanager
def serve(name: str, *, context: int | None = None) -> Iterator[LocalServer]:
    """Serve a model on loopback, OpenAI style. Blocks until it answers.

    `name` is a Hugging Face repo, `owner/repo/file.gguf`, or the path of a GGUF file.
    """
    if missing := [module for module in EXTRA if not find_spec(module)]:
        raise InputError(
            f"A local model needs {', '.join(missing)}. "
            'In the folder of metaopt\'s source, run: pip install ".[local]"'
        )
    from metaopt.local.weights import fetch

    path = fetch(name)
    key = secrets.token_urlsafe()
    settings = {"path": str(path), "key": key, "slots": SLOTS, "context": context}
    with (
        tempfile.TemporaryFile("w+", errors="replace") as log,
        subprocess.Popen(
            [sys.executable, "-P", str(Path(__file__).with_name("child.py"))],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=log,
            text=True,
            start_new_session=True,  # Ctrl-C lets a run wind down, which needs the model
        ) as child,
    ):
        assert child.stdin and child.stdout
        try:
            print(json.dumps(settings), file=child.stdin, flush=True)
            if not (ready := child.stdout.readline()):
                log.seek(0)
                reason = "".join(log.readlines()[-12:])
                raise InputError(f"{path}: llama.cpp cannot serve this file. It said:\n{reason}")
            address, window = json.loads(ready)
            yield LocalServer(f"{address}/v1", key, SLOTS, window)
        finally:
            child.kill()
