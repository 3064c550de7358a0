# Sourced, so it has no #! line.
