"""NRRD, the segmentations of 3D Slicer, and MetaImage."""
