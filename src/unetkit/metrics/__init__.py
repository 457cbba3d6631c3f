"""The mathematics of scores, with no knowledge of files."""
