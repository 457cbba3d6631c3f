"""Encoders. Each maps an image to one feature map for each level, finest first."""
