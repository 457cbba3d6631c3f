"""Predicting an image block by block, when it is too large for one pass."""
