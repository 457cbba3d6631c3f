"""Biomedical image segmentation with the U-Net family."""
