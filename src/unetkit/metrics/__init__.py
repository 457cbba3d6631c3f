"""Scores of masks, as mathematics on arrays. NaN means undefined."""
