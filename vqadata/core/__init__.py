"""The table schemas, the `Dataset` class and its on-disk format."""
