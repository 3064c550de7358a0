"""Scores candidates on tasks, once each, and records it."""

from metaopt.evaluation.agents import Agent, FunctionAgent, open_process_agent
from metaopt.evaluation.evaluator import Evaluator

__all__ = ["Agent", "Evaluator", "FunctionAgent", "open_process_agent"]
