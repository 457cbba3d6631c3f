"""Estimating the memory of a prediction, and keeping it within a limit."""
