"""The data set record, dataset.yaml: which files form each case, and what they mean."""
