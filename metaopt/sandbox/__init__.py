"""Runs commands and Python functions in confined processes that die with the run."""

from metaopt.sandbox.access import Policy, find_python
from metaopt.sandbox.checkouts import Checkouts
from metaopt.sandbox.sandbox import Finished, Job, Sandbox

__all__ = ["Checkouts", "Finished", "Job", "Policy", "Sandbox", "find_python"]
