"""Improve an LLM agent's repo overnight, with evidence that the gain is real."""

from __future__ import annotations

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from metaopt.api import Result, optimize
    from metaopt.errors import MetaoptError

__all__ = ["MetaoptError", "Result", "optimize"]


def __getattr__(name: str) -> Any:
    """Imports on use, so that the command line starts at once."""
    if name in ("cdr", "coeval"):
        return import_module(f"metaopt.{name}")
    if name in __all__:
        return getattr(import_module("metaopt.errors" if "Error" in name else "metaopt.api"), name)
    raise AttributeError(f"module 'metaopt' has no attribute {name!r}")
