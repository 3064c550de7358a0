"""Reads a run, live or finished, and presents it in a terminal or a page."""
