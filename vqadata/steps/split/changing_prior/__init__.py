"""`split changing-prior`: a flat test split by default, or a shifted one."""
