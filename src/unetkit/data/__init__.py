"""Find cases, decode labels, split, preprocess, sample and augment."""
