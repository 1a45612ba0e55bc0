"""Draw a subset."""
