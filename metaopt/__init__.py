"""Improve an LLM agent's repo overnight, with evidence that the gain is real."""
