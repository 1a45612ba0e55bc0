"""Detection of identical, resized and recompressed images. `detection` is the entry point."""
