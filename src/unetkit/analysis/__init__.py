"""Scores and measurements of masks."""
