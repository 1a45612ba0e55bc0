"""Locate, decode, compare and process the images of a dataset."""
