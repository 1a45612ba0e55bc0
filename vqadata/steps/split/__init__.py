"""Assign rows to train, validation and test."""
