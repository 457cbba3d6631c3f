"""TIFF, OME-TIFF, ImageJ stacks and Aperio slides."""
