"""Code that runs in the agent's own interpreter, on the standard library of Python 3.9 alone.

The launcher is a process that forks, confines and reaps jobs. It never runs candidate code itself
and never sees a job's input, so no fork inherits either.
"""
