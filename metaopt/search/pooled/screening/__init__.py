"""The commits under screening, and their evidence. It knows nothing of budgets or slots."""
