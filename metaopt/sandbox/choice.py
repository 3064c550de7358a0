"""Which back ends a config allows on this machine, strongest first."""

from __future__ import annotations

from collections.abc import Callable
from pathlib import Path

from metaopt.config import SandboxConfig
from metaopt.sandbox.access import Policy
from metaopt.sandbox.backend import Backend

BackendFactory = Callable[[Policy, Path], Backend]


def backends(config: SandboxConfig) -> list[BackendFactory]:
    """Each is imported only here, since it may need libraries that other systems lack."""
    from metaopt.sandbox.forking import Forking

    return [Forking]
