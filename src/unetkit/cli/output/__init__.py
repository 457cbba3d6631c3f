"""Showing results, notes and progress in the terminal."""
