"""A run's life: its project, baseline and identity, its start and its stop."""
