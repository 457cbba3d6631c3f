"""One module reads and writes each file format."""
