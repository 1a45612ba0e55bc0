"""Remove or correct rows."""
