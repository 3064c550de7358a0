"""A warm process that forks, confines and reaps jobs.

It runs in the agent's own interpreter, so it uses the standard library of Python 3.9 alone.
It never runs candidate code itself and never sees a job's input, so no fork inherits either.
"""
