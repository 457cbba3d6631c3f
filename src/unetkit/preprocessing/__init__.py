"""Turning images and labels into the arrays that a network takes."""
