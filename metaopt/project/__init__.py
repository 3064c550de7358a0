"""Puts the layers together: from a config to an open run, and from that to a result."""
