"""The synthetic demo dataset."""
