"""The one path that every model call takes: pinned, retried, priced, traced and cached."""

from metaopt.gateway.caller import Caller
from metaopt.gateway.core import Gateway, open_gateway
from metaopt.gateway.server import Server

__all__ = ["Caller", "Gateway", "Server", "open_gateway"]
