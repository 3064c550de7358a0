"""How answers are graded: the base classes, the built-in kinds, and what judges share."""
