"""Joins a Ray cluster, or starts one on this machine."""

from __future__ import annotations

import logging
import os
import signal
import socket
import sys
import threading
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager, redirect_stdout
from importlib.util import find_spec
from typing import Any

from metaopt.config import SearchConfig
from metaopt.errors import InputError
from metaopt.text import SHORTEST_SECRET, clip

log = logging.getLogger("metaopt")

LOCAL_SETTINGS = {
    "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",  # on Linux too, this keeps Ray to loopback
    "RAY_USAGE_STATS_ENABLED": "0",
}
LOCAL_OBJECT_STORE = 2**29  # bytes; it holds only trees and replies
OWN_OPTIONS = {"CPU": "num_cpus", "GPU": "num_gpus", "memory": "memory"}
CONNECT_TIMEOUT = 10


@contextmanager
def connect(address: str, secrets: Iterable[str]) -> Iterator[None]:
    """Connects to Ray. A program that has called `ray.init` itself keeps its connection."""
    if not find_spec("ray"):
        raise InputError('search.ray: Ray is not installed. In a clone, run: pip install ".[ray]"')
    if os.environ.get("RAY_AUTH_MODE", "").lower() == "disabled":
        raise InputError(
            "search.ray: RAY_AUTH_MODE is disabled, so whoever reaches the cluster could use the"
            " gateway. Unset it, here and on every node, and give them one token."
        )
    if address == "local":
        os.environ.update(LOCAL_SETTINGS)
    elif address != "auto":
        _check_reachable(address)
    with ExitStack() as stack:
        with _withholding(secrets):
            import ray

            # Ray prints the cluster's notices on stdout, where they would spoil the results.
            stack.enter_context(redirect_stdout(sys.stderr))
            if not ray.is_initialized():
                stack.callback(ray.shutdown)
                _initialize(address)
        yield


def reservation(search: SearchConfig) -> dict[str, Any]:
    """Ray's options for what one rollout needs."""
    import ray

    wanted = {name: amount for name, amount in ({"CPU": 1.0} | search.resources).items() if amount}
    nodes = [node["Resources"] for node in ray.nodes() if node["Alive"]]  # type: ignore[no-untyped-call]
    capacities = [
        min((int(node.get(name, 0) / wanted[name]) for name in wanted), default=search.workers)
        for node in nodes
    ]
    needs = ", ".join(f"{name} = {amount:g}" for name, amount in wanted.items())
    if any(capacities):
        log.info(
            "Rollouts that fit on Ray: %d at once (workers = %d).", sum(capacities), search.workers
        )
    elif search.ray == "local":
        raise InputError(f"search.resources: this machine does not have {needs}. Ask for less.")
    else:
        log.warning("search.resources: no Ray node has %s. Waiting for one to join.", needs)
    own = {option: wanted.pop(name, 0) for name, option in OWN_OPTIONS.items()}
    return own | {"resources": wanted}


def _initialize(address: str) -> None:
    import ray

    options: dict[str, Any] = {"logging_level": logging.ERROR, "log_to_driver": False}
    if address == "local":
        options |= {"include_dashboard": False, "object_store_memory": LOCAL_OBJECT_STORE}
    with ExitStack() as restore:
        if threading.current_thread() is threading.main_thread():  # Ray takes SIGTERM for itself
            restore.callback(signal.signal, signal.SIGTERM, signal.getsignal(signal.SIGTERM))
        try:
            ray.init(address, **options)
        except Exception as error:  # Ray has no one class for these
            raise InputError(
                f"search.ray: Ray could not be used at {address!r}: {clip(str(error), 600)}\n"
                "Check that the head is up, and that this machine has joined it with"
                " `ray start --address`, with the same token and versions of Ray and Python."
            ) from None


def _check_reachable(address: str) -> None:
    """Fails at once on a dead address, which Ray itself would try for many minutes."""
    host, _, port = address.removeprefix("ray://").rpartition(":")
    try:
        socket.create_connection((host.strip("[]"), int(port)), CONNECT_TIMEOUT).close()
    except OSError as error:
        raise InputError(f"search.ray: {address}: {error}. Is the Ray head up there?") from None


@contextmanager
def _withholding(secrets: Iterable[str]) -> Iterator[None]:
    """The processes that Ray starts on this machine inherit the environment."""
    keys = [secret for secret in secrets if len(secret) >= SHORTEST_SECRET]
    withheld = {name: text for name, text in os.environ.items() if any(k in text for k in keys)}
    for name in withheld:
        del os.environ[name]
    try:
        yield
    finally:
        os.environ.update(withheld)
