"""Runs commands and Python functions in confined processes that die with the run."""

from metaopt.sandbox.access import Policy, find_python
from metaopt.sandbox.backend import Finished, Job, LauncherLost, Mount
from metaopt.sandbox.sandbox import Sandbox

__all__ = [
    "Finished",
    "Job",
    "LauncherLost",
    "Mount",
    "Policy",
    "Sandbox",
    "find_python",
]
