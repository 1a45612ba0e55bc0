"""Steps: typed functions from a dataset to a dataset."""
