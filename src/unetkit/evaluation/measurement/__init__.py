"""Measuring the objects in masks. Each measurement is computed for all objects of a class at once."""
