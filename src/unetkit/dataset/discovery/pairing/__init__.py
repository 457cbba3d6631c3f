"""Telling images from masks, and pairing them by their names."""
