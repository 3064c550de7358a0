"""A real Ray cluster on this machine, inside a network that has nothing but loopback."""

import json
import os
import secrets
import socket
import subprocess
import sys
import tempfile
import time
from contextlib import ExitStack, contextmanager
from pathlib import Path

MARK = "METAOPT_OWN_NETWORK"
HEAD = "127.0.0.2:6379"  # given 127.0.0.1, Ray looks for an outside address to use instead
MANY_NODES = "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER"  # without it, Ray seeks no outside address
OWN_PROCESSES = ("--pid", "--fork", "--kill-child", "--mount-proc")
QUIET = {
    "RAY_USAGE_STATS_ENABLED": "0",
    MANY_NODES: "0",
    "RAY_enable_worker_prestart": "0",
    "RAY_prestart_worker_first_driver": "0",
}
# By default, Ray takes 15 s or more to give a node up.
WATCHFUL = {
    "health_check_initial_delay_ms": 0,
    "health_check_period_ms": 500,
    "health_check_failure_threshold": 3,
}


def in_own_network(*command):
    """Everything that `command` starts dies with it."""
    user = ("--user", "--map-current-user", "--keep-caps")
    script = f'ip link set lo up && {MARK}=1 "$@"; exit $?'
    return ["unshare", *user, "--net", *OWN_PROCESSES, "sh", "-c", script, "sh", *command]


def is_isolated():
    return MARK in os.environ and [name for _, name in socket.if_nameindex()] == ["lo"]


def wait_until(condition, seconds=120):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.05)


class Cluster:
    """The head has the driver's files. Other nodes find the folder `unshared` empty."""

    def __init__(self, stack, folder, unshared):
        self._stack = stack
        self.folder = folder
        self._unshared = unshared
        self._addresses = (f"127.0.0.{n}" for n in range(2, 255))

    def start_head(self, cpus):
        options = ["--head", "--include-dashboard=false", f"--system-config={json.dumps(WATCHFUL)}"]
        options.append("--num-gpus=1")  # Ray only counts them
        self._start([], cpus, "head", options, (self.folder / "ray/ray_current_cluster").exists)

    def add_node(self, name, cpus=2):
        """It has `cpus` of the resource `name`. Killing the process kills the whole node."""
        import ray

        script = 'mount -t tmpfs none "$1" && mount -t tmpfs none "$2" && shift 2 && "$@"; exit $?'
        apart = ["unshare", "--user", "--map-root-user", *OWN_PROCESSES, "sh", "-c", script, "sh"]
        apart += [self.folder, self._unshared]
        joining = [f"--address={HEAD}"]
        return self._start(apart, cpus, name, joining, lambda: name in ray.cluster_resources())

    def _start(self, wrapper, cpus, name, options, is_up):
        command = [*wrapper, Path(sys.executable).with_name("ray"), "start", "--block", *options]
        command += [f"--node-ip-address={next(self._addresses)}", f"--num-cpus={cpus}"]
        command += [f"--resources={json.dumps({name: cpus})}", "--object-store-memory=200000000"]
        command += ["--min-worker-port=0", "--max-worker-port=0", "--disable-usage-stats"]
        env = os.environ | ({MANY_NODES: "1"} if wrapper else {})
        process = subprocess.Popen(command, env=env, stdout=subprocess.DEVNULL)
        self._stack.callback(process.wait)
        self._stack.callback(process.kill)
        wait_until(lambda: is_up() or process.poll() is not None)
        assert process.poll() is None, f"the node {name} did not start"
        return process


@contextmanager
def running_cluster(unshared, head_cpus=2):
    """With this process connected to it."""
    assert is_isolated(), "Ray looks for outside addresses: start it through in_own_network"
    with ExitStack() as stack:
        making = tempfile.TemporaryDirectory(prefix="ray", dir="/tmp", ignore_cleanup_errors=True)
        folder = stack.enter_context(making)  # short, since it holds sockets
        os.environ.update(QUIET, RAY_TMPDIR=folder, RAY_AUTH_TOKEN=secrets.token_hex(32))
        import ray

        cluster = Cluster(stack, Path(folder), unshared)
        cluster.start_head(head_cpus)
        ray._private.worker.print_to_stdstream = lambda *_, **__: None  # notices between two runs
        ray.init(HEAD, logging_level="ERROR", log_to_driver=False)
        stack.callback(ray.shutdown)
        yield cluster
