"""The generic question table, and the base of published formats that are a single table."""
