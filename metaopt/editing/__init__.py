"""The analyzer and the editors: from a parent and its train results to a series of commits."""
