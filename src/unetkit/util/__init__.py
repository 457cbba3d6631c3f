"""Small tools that know nothing of segmentation: threads, tables, names and the hardware."""
