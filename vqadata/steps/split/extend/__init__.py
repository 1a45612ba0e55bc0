"""`split extend`: new rows for a split dataset, whose own rows stay where they are."""
