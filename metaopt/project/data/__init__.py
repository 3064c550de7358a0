"""Making training data with the agent, and rewarding a model that is trained on it."""
