"""Predicting many files into an output folder."""
