"""DICOM images and segmentations (SEG). Section numbers in comments refer to the standard's PS3.3."""
