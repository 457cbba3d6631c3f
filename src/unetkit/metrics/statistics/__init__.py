"""Intervals, tests and agreement over many cases."""
