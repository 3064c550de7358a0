"""The server process: settings in on stdin, its address out on stdout, gone when stdin closes."""

import json
import os
import sys
import threading
from http.client import HTTPConnection
from urllib.parse import urlsplit

import xllamacpp

DEFAULT_CONTEXT = 8192
MAX_THREADS = 8


def threads() -> int:
    """llama.cpp's threads spin on each other: one that has to share a core stalls them all."""
    cores = len(os.sched_getaffinity(0)) if sys.platform == "linux" else os.cpu_count() or 1
    return max(1, min(cores - 1, MAX_THREADS))


def start(path: str, key: str, slots: int, context: int | None) -> xllamacpp.Server:
    params = xllamacpp.CommonParams()
    params.model.path = path
    params.hostnames = ["127.0.0.1"]
    params.port = 0
    params.api_keys = [key]
    params.ui = False
    params.verbosity = 1  # errors only
    params.n_parallel = slots
    params.n_ctx = slots * (context or DEFAULT_CONTEXT)
    params.cache_ram_mib = 1024
    params.cpuparams.n_threads = params.cpuparams_batch.n_threads = threads()
    return xllamacpp.Server(params)


def granted_context(address: str, key: str) -> int:
    """llama.cpp rounds the window, and caps it at what the model was trained on."""
    connection = HTTPConnection(urlsplit(address).netloc)
    connection.request("GET", "/props", headers={"Authorization": f"Bearer {key}"})
    return int(json.load(connection.getresponse())["default_generation_settings"]["n_ctx"])


def exit_with_parent() -> None:
    """Exits when stdin closes, which it does however the parent ends."""
    os.read(sys.stdin.fileno(), 1)
    os._exit(0)


if __name__ == "__main__":
    settings = json.loads(sys.stdin.readline())
    watch = threading.Thread(target=exit_with_parent, daemon=True)
    watch.start()
    with os.fdopen(os.dup(1), "w") as parent:
        os.dup2(2, 1)  # llama.cpp prints on stdout too
        server = start(**settings)
        address = server.listening_address
        print(json.dumps([address, granted_context(address, settings["key"])]), file=parent)
    watch.join()
