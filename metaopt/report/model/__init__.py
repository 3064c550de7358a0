"""What a run's record says, as values. It knows nothing of the terminal or the page."""
