"""Autodata: training examples that a strong model solves and a weak one does not."""
