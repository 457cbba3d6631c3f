"""Results as HTML and pictures."""
