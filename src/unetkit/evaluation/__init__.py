"""From masks to numbers: scores, measurements and comparisons."""
