"""The analyses of the audit. Each takes a dataset and returns a typed result."""
