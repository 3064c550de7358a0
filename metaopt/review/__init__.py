"""Reading a run, live or finished, and exporting from it."""
