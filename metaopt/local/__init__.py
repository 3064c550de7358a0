"""A small model that metaopt downloads and serves itself. Needs the `local` extra."""

from metaopt.local.server import LocalServer, serve

__all__ = ["LocalServer", "serve"]
