"""Runs jobs in containers, through podman or docker."""
