"""Rollouts that work in a folder of their own, and are judged by what they leave there."""
