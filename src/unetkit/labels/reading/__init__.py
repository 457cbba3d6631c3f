"""Reading the mask of one case as its files hold it, before the classes of the data set are known."""
