"""`view`: a local web page for browsing a dataset and writing corrections."""
