"""Metrics, and the scoring of predictions against a dataset."""
