"""The `Image` type, and operations on its grid: orientation, alignment, boxes and resampling."""
