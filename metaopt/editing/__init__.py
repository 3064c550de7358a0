"""The analyzer and the editors: from a parent and its train traces to a mutant."""
