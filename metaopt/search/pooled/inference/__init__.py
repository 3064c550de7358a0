"""What rollouts say about a stack of commits. Pure mathematics: no git, no store, no waiting."""
