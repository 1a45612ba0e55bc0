"""The step `enrich embeddings`."""
