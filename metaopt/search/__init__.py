"""The search: strategies, the gate that they share, and the final test."""
