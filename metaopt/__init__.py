"""Improve an LLM agent's repo overnight, with evidence that the gain is real."""

from __future__ import annotations

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from metaopt.api import Result, optimize
    from metaopt.errors import MetaoptError
    from metaopt.project.data.rewards import rubric_reward

__all__ = ["MetaoptError", "Result", "optimize", "rubric_reward"]
_HOMES = {
    "MetaoptError": "errors",
    "Result": "api",
    "optimize": "api",
    "rubric_reward": "project.data.rewards",
}


def __getattr__(name: str) -> Any:
    """Imports on use, so that the command line starts at once."""
    if name in ("cdr", "coeval"):
        return import_module(f"metaopt.{name}")
    if name in _HOMES:
        return getattr(import_module(f"metaopt.{_HOMES[name]}"), name)
    raise AttributeError(f"module 'metaopt' has no attribute {name!r}")
