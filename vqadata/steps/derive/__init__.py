"""Derive new rows from existing ones."""
