"""What the values in masks mean: classes, instances and areas that are not annotated."""
