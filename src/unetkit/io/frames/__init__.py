"""Time series as sequences of frames. Each frame is an `Image`, which has no time axis."""
