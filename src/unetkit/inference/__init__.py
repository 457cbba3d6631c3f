"""The model file and everything between an image and its mask."""
