"""The one path that every model call takes: pinned, retried, priced, traced and cached."""

from metaopt.gateway.caller import Caller, Client
from metaopt.gateway.core import Gateway, open_gateway

__all__ = ["Caller", "Client", "Gateway", "open_gateway"]
