"""Writes a run's candidates out as branches, patches or folders."""
