"""The cases of a data set: their files, patients and parts."""
