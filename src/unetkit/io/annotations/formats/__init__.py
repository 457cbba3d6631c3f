"""One module for each annotation format. A reader gives `Outlines`, and a writer takes a `TracedMask`."""
