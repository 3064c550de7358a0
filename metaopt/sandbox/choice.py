"""Which back ends a config allows on this machine, strongest first."""

from __future__ import annotations

import sys
from collections.abc import Callable
from pathlib import Path

from metaopt.config import SandboxConfig
from metaopt.sandbox.access import Policy
from metaopt.sandbox.backend import Backend

BackendFactory = Callable[[Policy, Path], Backend]


def backends(config: SandboxConfig) -> list[BackendFactory]:
    """Each is imported only here, since it may need libraries that other systems lack."""
    if config.backend:
        from metaopt.sandbox.containers.backend import Containers

        return [Containers]
    if config.isolation == "off":
        from metaopt.sandbox.forking import Forking

        return [Forking]
    if sys.platform == "darwin":
        from metaopt.sandbox.seatbelt import Seatbelt

        return [] if config.isolation == "full" else [Seatbelt]
    from metaopt.sandbox.landlock import Landlock
    from metaopt.sandbox.namespaces import Namespaces

    by_isolation: dict[str | None, list[BackendFactory]] = {
        "full": [Namespaces],
        "files": [Landlock],
    }
    return by_isolation.get(config.isolation, [Namespaces, Landlock])
