"""metaopt from Python. The commands of the same names call the same code."""
